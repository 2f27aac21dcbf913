"""How a command finds its cluster."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from raftstore.client import Client
from raftstore.config.options import option
from raftstore.model.errors import Invalid

DEV_DIR = Path(".raftstore")
RUNSERVER_DIR = DEV_DIR / "runserver"
DEV_FILE = "cluster.json"


class DevNode(Struct):
    name: str
    url: str
    data_dir: str
    pid: int


class DevCluster(Struct):
    """What `raft_dev` leaves in its directory."""

    token: str
    username: str
    password: str
    nodes: list[DevNode]


def add_url(parser: ArgumentParser) -> None:
    parser.add_argument("--url", help="one or several nodes, with commas (default: RAFTSTORE_URL)")


def read_dev_cluster(directory: Path, name: str = DEV_FILE) -> DevCluster | None:
    try:
        return msgspec.json.decode((directory / name).read_bytes(), type=DevCluster)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise Invalid(f"{directory / name} cannot be read: {error}.") from None


def connect(options: dict[str, Any], *, timeout_s: float = 10) -> Client:
    """The token of the local cluster is only ever sent to that cluster's own nodes."""
    urls, token = options["url"] or option("RAFTSTORE_URL"), option("RAFTSTORE_TOKEN")
    for directory in (DEV_DIR, RUNSERVER_DIR):
        if not (urls and token) and (dev := read_dev_cluster(directory)):
            dev_urls = [node.url for node in dev.nodes]
            urls = urls or dev_urls
            named = {url.replace("//localhost:", "//127.0.0.1:") for url in Client(urls, dev.token).urls}
            if not token and named <= set(dev_urls):
                token = dev.token
    if not urls:
        raise Invalid(
            "No cluster is named. Give --url or set RAFTSTORE_URL, or start one here with raft_dev."
        )
    if not token:
        raise Invalid("No token is set. Put one in RAFTSTORE_TOKEN.")
    return Client(urls, token, timeout=timeout_s, ca_file=option("RAFTSTORE_CA_FILE"))
