import os
import shutil
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError
from rich.console import Console

from cluster_admin.management.arguments import add_switch
from cluster_admin.management.base import RaftCommand
from raftstore.node.backups.location import Location
from raftstore.node.lifecycle import founding
from raftstore.project.management import node_options


class Command(RaftCommand):
    help = "Create a one-node cluster from a backup. Put the backup's cluster secret in RAFTSTORE_SECRET."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="a file from raft_backup, or - for standard input")
        add_switch(parser, "--check", "only verify the backup, and the secret if it is set")
        parser.add_argument(
            "--backup-to",
            metavar="URL",
            default=os.environ.get("RAFTSTORE_BACKUP_TO", "").strip(),
            help="the old cluster's backup location, which knows of later revocations",
        )
        node_options.add_new_node(parser, required=False)

    def handle(self, **options: Any) -> None:
        if str(options["file"]) != "-":
            self._restore(options["file"], options)
            return
        with tempfile.NamedTemporaryFile(prefix="standard-input-") as copy:
            shutil.copyfileobj(sys.stdin.buffer, copy)
            copy.flush()
            self._restore(Path(copy.name), options)

    def _restore(self, file: Path, options: dict[str, Any]) -> None:
        path = options["data_dir"]
        if options["check"]:
            with Console(stderr=True).status("Checking the backup"):
                state = founding.check_backup(file, node_options.secret_from_environment())
            self.stdout.write(
                f"{file} is intact: {len(state.keys.records):,} keys at revision {state.summary.revision}, "
                f"from cluster {state.summary.cluster_id}."
            )
            return
        if not all(options[name] for name in ("data_dir", "name", "listen", "peer_listen")):
            raise CommandError(
                "To restore, give --data-dir, --name, --listen and --peer-listen. To verify, give --check."
            )
        identity, secret = node_options.identity_from(options), node_options.required_secret()
        location = Location(options["backup_to"]) if options["backup_to"] else None
        with Console(stderr=True).status("Checking and restoring the backup"):
            summary = founding.restore(file, path, identity, secret, location)
        self.stdout.write(node_options.next_steps("Restored", summary, path))
