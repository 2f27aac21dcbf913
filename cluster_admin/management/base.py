"""What every `raft_*` command shares: a failure is a message and an exit code, never a traceback."""

import sqlite3
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from cluster_admin.management.terminal import printable
from raftstore.model.errors import StoreError


class RaftCommand(BaseCommand):
    requires_system_checks = []
    suppressed_base_arguments = {"--version", "--verbosity", "--settings", "--pythonpath", "--traceback"}

    def execute(self, *args: Any, **options: Any) -> str | None:
        try:
            return super().execute(*args, **options)
        except (StoreError, OSError, sqlite3.Error) as error:
            raise CommandError(printable(str(error))) from error
