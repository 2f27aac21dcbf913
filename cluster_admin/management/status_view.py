"""The cluster's status as a terminal shows it."""

from rich import box
from rich.console import Group, RenderableType
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from cluster_admin.management.terminal import plain
from raftstore.model.status import ClusterStatus, NodeStatus

HEALTH_STYLES = {"ok": "bold green", "degraded": "bold yellow", "no_quorum": "bold red"}
ROLE_STYLES = {"leader": "bold cyan", "candidate": "yellow", "learner": "yellow"}


def status_view(status: ClusterStatus) -> RenderableType:
    facts = (
        f"Cluster {status.label or status.cluster_id}, as {status.node} sees it: term {status.term:,}, "
        f"revision {status.revision:,}, {status.keys:,} {'key' if status.keys == 1 else 'keys'}."
    )
    numbers = (Column(name, justify="right") for name in ("Lag", "Disk free"))
    nodes = table("Node", "Role", "State", *numbers, "Safe to stop", "URL")
    for node in status.nodes:
        nodes.add_row(
            plain(node.name, "bold"),
            *_role_and_state(node),
            f"{node.lag:,}" if node.lag is not None else "-",
            decimal(node.free_bytes) if node.free_bytes is not None else "-",
            _safe_to_stop(node),
            plain(node.url),
        )
    warnings = (Text.assemble(("! ", "bold yellow"), plain(warning)) for warning in status.warnings)
    summary = plain(status.summary, HEALTH_STYLES[status.health])
    return Group(summary, plain(facts, "dim"), "", nodes, "", _advice(status), *warnings)


def members_view(status: ClusterStatus) -> RenderableType:
    nodes = table("Node", "Role", "State", "URL", "Peer address")
    for node in status.nodes:
        nodes.add_row(plain(node.name, "bold"), *_role_and_state(node), plain(node.url), plain(node.peer))
    return nodes


def table(*headers: str | Column) -> Table:
    """In a narrow terminal a cell folds, since a name or an address that is cut short is of no use."""
    made = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in made.columns:
        column.overflow = "fold"
    return made


def _role_and_state(node: NodeStatus) -> tuple[Text, Text]:
    if node.reachable:
        return plain(node.role, ROLE_STYLES.get(node.role, "")), plain("up", "green")
    return plain(node.role, "dim"), plain("failed" if node.fault else "down", "bold red")


def _safe_to_stop(node: NodeStatus) -> Text:
    if not node.reachable:
        return plain("-")
    return plain("yes", "green") if node.safe_to_stop else plain("no", "red")


def _advice(status: ClusterStatus) -> Text:
    if status.health == "no_quorum":
        return plain("Start the missing nodes. If a majority is lost for good, see raft_recover --help.")
    if safe := [node.name for node in status.nodes if node.reachable and node.safe_to_stop]:
        return plain(f"Safe to stop, one at a time: {', '.join(safe)}.")
    return plain("No node is safe to stop: without any one of them, the cluster takes no writes.")
