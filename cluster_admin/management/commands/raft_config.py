from argparse import ArgumentParser, Namespace
from typing import Any

from cluster_admin.management.base import RaftCommand
from cluster_admin.management.config import reading
from cluster_admin.management.config.output import Output
from cluster_admin.management.config.subcommands import Subcommands, add_common
from cluster_admin.management.connection import connect

MODULES = (reading,)


class Command(RaftCommand):
    help = "Read and change configuration."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_common(parser)
        subcommands = Subcommands(parser)
        for module in MODULES:
            module.add_to(subcommands)

    def handle(self, *args: Any, **options: Any) -> None:
        with connect(options) as store:
            options["run"](store, Namespace(**options), Output(self.stdout, self.stderr, options))
