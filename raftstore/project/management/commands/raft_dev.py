from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from cluster_admin.management.base import RaftCommand
from raftstore.config.local_cluster import DEV_DIR
from raftstore.project.management.dev_cluster import Foreground
from raftstore.project.management.dev_directory import DEFAULT_NODES, DEFAULT_PORT, DevDirectory


class Command(RaftCommand):
    help = "Runs a local cluster in the foreground. Creates it, or resumes it as it was."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--nodes", type=int, metavar="N", help=f"how many ({DEFAULT_NODES})")
        parser.add_argument("--dir", type=Path, default=DEV_DIR, help=f"where their data is ({DEV_DIR})")
        parser.add_argument("--port", type=int, help=f"of the first node; the others follow ({DEFAULT_PORT})")

    def handle(self, **options: Any) -> None:
        Foreground(DevDirectory(options["dir"]), self.out).run(options["nodes"], options["port"])
