"""What `createsuperuser` and `changepassword` share: the way to the cluster, and asking for a password."""

import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from getpass import getpass
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from cluster_admin.management.connection import add_url, connect
from raftstore.config.options import secret
from raftstore.model.store import Store
from raftstore.node.peers.operator import OperatorStore


def add_cluster_options(parser: ArgumentParser) -> None:
    add_url(parser)
    parser.add_argument("--data-dir", type=Path, help="of a running node on this host; it needs no token")


@contextmanager
def open_store(options: dict[str, Any]) -> Iterator[Store]:
    if options["data_dir"]:
        yield OperatorStore(options["data_dir"])
    else:
        with connect(options) as client:
            yield client


def ask_password() -> str:
    """`DJANGO_SUPERUSER_PASSWORD`, else twice from the terminal, else a line of standard input."""
    if password := secret("DJANGO_SUPERUSER_PASSWORD"):
        return password
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    try:
        password, again = getpass(), getpass("Password (again): ")
    except (EOFError, KeyboardInterrupt):
        raise CommandError("Cancelled. Nothing was changed.") from None
    if password != again:
        raise CommandError("The two passwords differ. Nothing was changed.")
    return password
