"""What `raft_dev` leaves in the working directory, so that commands and applications find its cluster."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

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
    token: str
    username: str
    password: str
    nodes: list[DevNode]


def read_dev_cluster(directory: Path, name: str = DEV_FILE) -> DevCluster | None:
    try:
        return msgspec.json.decode((directory / name).read_bytes(), type=DevCluster)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise Invalid(f"{directory / name} cannot be read: {error}.") from None


def local_clusters() -> Iterator[DevCluster]:
    """That of `raft_dev`, then that of a node's `runserver`."""
    return filter(None, map(read_dev_cluster, (DEV_DIR, RUNSERVER_DIR)))
