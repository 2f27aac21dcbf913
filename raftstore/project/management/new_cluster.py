"""Makes a cluster with its first administrator."""

import secrets
from pathlib import Path

from msgspec import Struct

from raftstore.model.rights import EVERYTHING
from raftstore.node.lifecycle import founding
from raftstore.node.vault import ClusterSecret, new_secret
from raftstore.operations.accounts import token_account, user_account
from raftstore.storage.directory import NodeIdentity

ADMIN = "admin"


class Founded(Struct):
    cluster_id: str
    secret: str
    token: str
    username: str
    password: str


def found_cluster(homes: dict[Path, NodeIdentity], label: str, secret: str = "", token: str = "") -> Founded:
    secret, token, password = secret or new_secret("rss"), token or new_secret("rst"), secrets.token_hex(10)
    accounts = {
        f"token:{ADMIN}": token_account(token, EVERYTHING),
        f"user:{ADMIN}": user_account(ADMIN, password, EVERYTHING),
    }
    summary = founding.init(homes, ClusterSecret(secret), label, accounts)
    return Founded(summary.cluster_id, secret, token, ADMIN, password)
