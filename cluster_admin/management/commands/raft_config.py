from argparse import ArgumentParser, Namespace
from typing import Any

from cluster_admin.management.base import RaftCommand
from cluster_admin.management.config import check, files, past, reading, schemas, timers, undoing, writing
from cluster_admin.management.connection import connect
from cluster_admin.management.subcommands import Subcommands, add_common

MODULES = (reading, writing, past, undoing, files, schemas, timers, check)


class Command(RaftCommand):
    help = "Read and change configuration."
    ways_out = {
        "type": "To store another type, use set with --type text or --type json.",
        "batches": "--batches uses several revisions.",
        "force": "--force overwrites them.",
        "format": "Give it with --format.",
        "prefix": "Give it with --prefix.",
    }

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_common(parser)
        subcommands = Subcommands(parser)
        for module in MODULES:
            module.add_to(subcommands)

    def handle(self, *args: Any, **options: Any) -> None:
        with connect(options) as store:
            options["run"](store, Namespace(**options), self.out)
