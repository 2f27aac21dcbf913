"""What every `raft_*` command shares: a failure is a message and an exit code, never a traceback."""

import os
import sqlite3
from typing import IO, Any, cast

import msgspec
from django.core.management.base import BaseCommand, CommandError
from rich.console import Console, RenderableType

from cluster_admin.management.terminal import printable
from raftstore.model.errors import StoreError

# What a shell reports for a program that SIGINT, or SIGPIPE, ended.
INTERRUPTED, PIPE_CLOSED = 130, 141


class RaftCommand(BaseCommand):
    requires_system_checks = []
    suppressed_base_arguments = {"--version", "--verbosity", "--settings", "--pythonpath", "--traceback"}

    def execute(self, *args: Any, **options: Any) -> str | None:
        self._colours = {
            "no_color": options.get("no_color") or None,
            "force_terminal": options.get("force_color") or None,
        }
        try:
            return super().execute(*args, **options)
        except BrokenPipeError:
            # Python flushes once more as it exits, and would complain then.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stdout.fileno())
            raise SystemExit(PIPE_CLOSED) from None
        except (StoreError, OSError, sqlite3.Error) as error:
            raise CommandError(printable(str(error)), returncode=self.exit_code(error)) from error
        except KeyboardInterrupt:
            raise CommandError("Interrupted.", returncode=INTERRUPTED) from None

    def exit_code(self, error: Exception) -> int:
        return 1

    def show(self, reply: object, view: RenderableType, *, as_json: bool) -> None:
        if as_json:
            self.stdout.write(msgspec.json.encode(reply).decode())
            self.stdout.flush()
        else:
            self.terminal().print(view)

    def terminal(self, *, stderr: bool = False) -> Console:
        """A rich console on the command's output. It breaks no line, so that what it prints can be pasted."""
        stream = cast(IO[str], (self.stderr if stderr else self.stdout)._out)
        console = Console(file=stream, soft_wrap=True, highlight=False, **self._colours)  # type: ignore[arg-type]
        if not console.is_terminal:
            console.width = 1000
        return console
