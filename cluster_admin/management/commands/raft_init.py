import json
import os
import secrets
from argparse import ArgumentParser
from typing import Any

from cluster_admin.management import node_options
from cluster_admin.management.base import RaftCommand
from raftstore.api.operations.accounts import token_account, user_account
from raftstore.model.names import check_name
from raftstore.model.rights import EVERYTHING
from raftstore.node import founding
from raftstore.node.vault import ClusterSecret, check_strength, new_secret

USERNAME = "admin"


class Command(RaftCommand):
    help = "Makes a new one-node cluster in an empty directory, and shows its credentials once."

    def add_arguments(self, parser: ArgumentParser) -> None:
        node_options.add_new_node(parser)
        parser.add_argument("--label", default="", help="names the cluster in the admin, such as production")
        parser.add_argument("--json", action="store_true", help="print the credentials as JSON")

    def handle(self, **options: Any) -> None:
        identity, label = (
            node_options.identity_from(options),
            options["label"] and check_name(options["label"]),
        )
        secret, token = _given_or_new("RAFTSTORE_SECRET", "rss"), _given_or_new("RAFTSTORE_INIT_TOKEN", "rst")
        password = secrets.token_hex(10)
        accounts = {
            "token:admin": token_account(token, EVERYTHING),
            f"user:{USERNAME}": user_account(password, EVERYTHING),
        }
        summary = founding.init(options["data_dir"], identity, ClusterSecret(secret), label, accounts)
        shown = {
            "cluster_id": summary.cluster_id,
            "secret": secret,
            "token": token,
            "username": USERNAME,
            "password": password,
        }
        if options["json"]:
            self.stdout.write(json.dumps(shown))
            return
        self.stdout.write(
            "Made a new cluster. Keep these safe: the token and password are shown only now.\n\n"
        )
        for name, value in shown.items():
            self.stdout.write(f"  {name:<11} {value}")
        self.stdout.write(f"\nStart it with: raft_serve --data-dir {options['data_dir']}")


def _given_or_new(variable: str, prefix: str) -> str:
    given = os.environ.get(variable, "").strip()
    return check_strength(variable, given) if given else new_secret(prefix)
