"""How a command finds its cluster."""

from argparse import ArgumentParser
from typing import Any

from raftstore.client import Client
from raftstore.config.connection import find_cluster


def add_url(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--url", help="the URL of a node, or several separated by commas (default: RAFTSTORE_URL)"
    )


def connect(options: dict[str, Any], *, timeout_s: float = 10) -> Client:
    return find_cluster(options["url"], is_command=True).connect(timeout_s)
