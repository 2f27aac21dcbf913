import os
import tempfile
from argparse import ArgumentParser
from pathlib import Path
from typing import IO, Any

from rich import progress
from rich.filesize import decimal

from cluster_admin.management.base import RaftCommand
from cluster_admin.management.connection import add_url, connect
from raftstore.client import Client, Invalid, Unavailable
from raftstore.model.backups import is_whole
from raftstore.model.flushing import flush, flush_path


class Command(RaftCommand):
    help = "Saves a consistent backup of a running cluster. Restoring it needs the cluster secret."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE", help="a new file, or an earlier backup")
        add_url(parser)

    def handle(self, **options: Any) -> None:
        target: Path = options["file"].resolve()
        _check_target(target)
        # The target changes only once the new backup is durable and verified. A temporary file is 0600.
        descriptor, name = tempfile.mkstemp(prefix=".raft_backup-", suffix=".partial", dir=target.parent)
        partial = Path(name)
        try:
            with open(descriptor, "wb") as file, connect(options) as client:
                self._download(client, file)
            if not is_whole(partial):
                raise Unavailable("The backup arrived damaged, and was not saved. Try again.")
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        flush_path(target.parent)
        self.out.line(
            f"Saved and verified {options['file']} ({decimal(target.stat().st_size)}). "
            "To restore it you need the present cluster secret, which it does not hold."
        )

    def _download(self, client: Client, file: IO[bytes]) -> None:
        console = self.out.console(stderr=True)
        columns = (*progress.Progress.get_default_columns(), progress.DownloadColumn())
        with progress.Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        ) as bar:
            task = bar.add_task("Backing up", total=None)
            with client.backup() as (size_bytes, chunks):
                for chunk in chunks:
                    bar.update(task, total=size_bytes, advance=file.write(chunk))
            file.flush()
            flush(file.fileno())


def _check_target(target: Path) -> None:
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise Invalid(f"{target.parent} is not a directory that you may write to. Choose another place.")
    if target.exists() and not (target.is_file() and (target.stat().st_size == 0 or is_whole(target))):
        raise Invalid(f"{target} exists and is not a whole backup, so it is left alone. Choose another name.")
