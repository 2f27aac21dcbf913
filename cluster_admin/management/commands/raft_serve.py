import os
import sys
from argparse import ArgumentParser

from django.core.management.base import BaseCommand


class Command(BaseCommand):
    """In a host project. A node runs raftstore's own project, whose command of this name takes over."""

    help = "Runs a node until SIGTERM. For its options, see raft_serve --help."

    def run_from_argv(self, argv: list[str]) -> None:
        # With the host's settings, the new process would find this command again, and so on for ever.
        hosts = ArgumentParser(add_help=False, allow_abbrev=False)
        hosts.add_argument("--settings")
        hosts.add_argument("--pythonpath")
        os.execv(
            sys.executable, [sys.executable, "-P", "-m", "raftstore", *hosts.parse_known_args(argv[1:])[1]]
        )
