import os
import sys

from django.core.management.base import BaseCommand


class Command(BaseCommand):
    """In a host project. A node runs raftstore's own project, whose command of this name takes over."""

    def run_from_argv(self, argv: list[str]) -> None:
        os.execv(sys.executable, [sys.executable, "-P", "-m", "raftstore", *argv[1:]])
