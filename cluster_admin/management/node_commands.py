"""A node runs only raftstore's own project, so in any other project its commands hand over to that one."""

import os
import sys
from argparse import ArgumentParser
from importlib.util import find_spec
from typing import NoReturn

from django.core.management.base import BaseCommand


class NodeCommand(BaseCommand):
    help = "Makes or runs a node. It needs the full raftstore distribution."

    def run_from_argv(self, argv: list[str]) -> None:
        hand_over(argv[1:])


def hand_over(args: list[str]) -> NoReturn:
    """Replaces this process with `raftstore ARGS`."""
    if find_spec("raftstore.project") is None:
        sys.exit(f"{args[0]} needs the full distribution. Install raftstore in place of raftstore-client.")
    # With the host's settings, the new process would find this command again, and so on for ever.
    hosts = ArgumentParser(add_help=False, allow_abbrev=False)
    hosts.add_argument("--settings")
    hosts.add_argument("--pythonpath")
    os.execv(sys.executable, [sys.executable, "-P", "-m", "raftstore", *hosts.parse_known_args(args)[1]])
