"""A long-running management command, which reports once for each line of its input."""

import json
import sys

from counting import report
from django.core.management import BaseCommand

from raftstore.config import pinned


class Command(BaseCommand):
    def handle(self, **_):
        for _ in sys.stdin:
            with pinned():
                print(json.dumps(report()), flush=True)


Command().run_from_argv(["manage.py", "report"])
