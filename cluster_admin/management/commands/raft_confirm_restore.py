from argparse import ArgumentParser
from typing import Any

from cluster_admin.management.base import RaftCommand
from cluster_admin.management.connection import add_url, connect


class Command(RaftCommand):
    help = (
        "Accept the backup that the cluster has restored by itself. Applications that still hold later "
        "values then switch to the cluster's."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_url(parser)

    def handle(self, **options: Any) -> None:
        with connect(options) as client:
            client.confirm_restore()
        self.out.line(
            "Confirmed the restore. Scheduled changes and webhooks stay paused until you resume each."
        )
