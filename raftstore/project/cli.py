"""`manage.py` in a checkout, and `raftstore` once installed."""

import os

from django.core.management import execute_from_command_line


def main() -> None:
    # A shell that is set up for another Django project must not turn that project into a node.
    os.environ["DJANGO_SETTINGS_MODULE"] = "raftstore.project.settings"
    execute_from_command_line()
