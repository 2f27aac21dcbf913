from argparse import ArgumentParser
from typing import Any

from cluster_admin.management.base import RaftCommand
from raftstore.node.lifecycle import founding
from raftstore.project.management import node_options


class Command(RaftCommand):
    help = "Add a new node to a running cluster. Put the cluster secret in RAFTSTORE_SECRET first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("through", metavar="HOST:PORT", help="the peer address of any running member")
        node_options.add_new_node(parser)

    def handle(self, **options: Any) -> None:
        identity, path = node_options.identity_from(options), options["data_dir"]
        cluster = founding.join(path, identity, node_options.required_secret(), options["through"])
        self.stdout.write(f"{identity.name} is a member of cluster {cluster.cluster_id}.")
        self.stdout.write(f"Start it with: {node_options.serve_line(path)}")
