from argparse import ArgumentParser, Namespace
from typing import Any

from cluster_admin.management.base import RaftCommand
from cluster_admin.management.config import (
    approvals,
    canaries,
    check,
    files,
    locks,
    past,
    reading,
    running,
    schemas,
    timers,
    undoing,
    writing,
)
from cluster_admin.management.connection import connect
from cluster_admin.management.subcommands import Subcommands, add_common

MODULES = (
    reading,
    writing,
    past,
    undoing,
    files,
    schemas,
    timers,
    canaries,
    approvals,
    locks,
    running,
    check,
)
CHECK_FAILED = 3


class Command(RaftCommand):
    help = "Read and change configuration."
    _is_import_check = False
    ways_out = {
        "type": "To store another type, use set with --type text or --type json.",
        "batches": "--batches uses several revisions.",
        "propose": "--propose does that.",
        "force": "--force overwrites them.",
        "format": "Give it with --format.",
        "prefix": "Give it with --prefix.",
    }

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_common(parser)
        subcommands = Subcommands(parser)
        for module in MODULES:
            module.add_to(subcommands)

    def exit_code(self, error: Exception) -> int:
        """Under `import --check`, 1 means a difference and nothing else."""
        return CHECK_FAILED if self._is_import_check else 1

    def handle(self, *args: Any, **options: Any) -> None:
        self._is_import_check = bool(options.get("check"))
        given = Namespace(**options)
        with connect(options) as client:
            try:
                given.run(approvals.store_for(client, given), given, self.out)
            except approvals.Proposed as proposed:
                proposed.show(self.out)
