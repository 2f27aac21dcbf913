"""The cluster's status, from what each member says when asked."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import cast

from raftstore import __version__
from raftstore.model.api.cluster import BackupStatus, ClusterStatus, Health, NodeStatus, Role
from raftstore.model.clock import to_datetime
from raftstore.model.times import show_duration
from raftstore.node.limits.quota import Quota
from raftstore.node.node import Node
from raftstore.node.peers.wire import AskReport
from raftstore.node.questions import NodeReport, Peers
from raftstore.node.thread import NodeView
from raftstore.raft.membership import Member, NodeId
from raftstore.state.backups import RESTORES
from raftstore.state.state import State
from raftstore.state.webhooks import webhook_warnings

MAX_CLOCK_SKEW_MS = 1000


class _Quorum:
    """Which members the cluster can rely on, by their reports."""

    def __init__(self, node: Node, reports: Mapping[NodeId, NodeReport], quota: Quota) -> None:
        self.members = members = node.view.members
        self._ready = ready = {node_id: report for node_id, report in reports.items() if report.is_ready}
        latest = max(ready.values(), key=lambda each: (each.term, each.leader is not None), default=None)
        self.leader = members.get(latest.leader) if latest else None
        self.term = max(node.view.term, latest.term if latest else 0)
        # A change of membership may be lost until it commits. Only a ready node knows whether it has.
        self._committed = node.state.summary.members if node.identity.id in ready else members
        # A member that is short of disk space may stop at any time, so writes do not rely on it.
        self._short = {id_ for id_, each in reports.items() if each.space.free_bytes < quota.reserve_bytes}
        self._sound = sound = ready.keys() - self._short
        self.spare = max(min(len(sound & {*it.voters}) - it.quorum for it in (members, self._committed)), 0)

    def can_spare(self, member: Member) -> bool:
        counted = self._sound if self.members.is_quorum(self._sound) else self._ready
        return self.leader is not None and (self.spare > 0 or not (member.voter and member.id in counted))

    def troubles(self, nodes: list[NodeStatus]) -> Iterator[str]:
        members, has_quorum = self.members.members, self.leader is not None
        for member, status in zip(members, nodes, strict=True):
            if trouble := _trouble(member, status, is_ready=member.id in self._ready, has_quorum=has_quorum):
                yield trouble
        yield from (f"{each.name} is short of disk space." for each in members if each.id in self._short)
        if self.members != self._committed:
            yield "A change of membership is waiting for a majority to store it."
        if len(self.members.voters) == 2:
            yield "With two voters, the cluster cannot survive a failure. Add a third with raft_join."


async def cluster_status(
    node: Node, peers: Peers, quota: Quota, *, activity: bool = False, names_webhooks: bool = True
) -> ClusterStatus:
    reports = await peers.reports(AskReport(probe=True, activity=activity))
    state, quorum = node.state, _Quorum(node, reports, quota)
    members, leader = quorum.members, quorum.leader
    commit_index = max((report.commit_index for report in reports.values()), default=0)
    nodes = [
        _node_status(member, reports.get(member.id), peers, commit_index, is_spare=quorum.can_spare(member))
        for member in members.members
    ]
    troubles = [*quorum.troubles(nodes), *_unconfirmed_restores(state)]
    restored_ms = max((restore.backup_ms for restore in state[RESTORES].copy().values()), default=0)
    by_node = {member.name: reports[member.id].backups for member in members.members if member.id in reports}
    backups = by_node.get(leader.name) if leader else None
    if leader and backups:
        troubles += _backup_troubles(backups, leader.name)
    health: Health = "no_quorum" if leader is None else "degraded" if troubles else "ok"
    backup_ms = state.summary.last_backup_ms
    if (webhooks := webhook_warnings(state)) and not names_webhooks:
        webhooks = ["A webhook is not delivering its events. An administrator can see which one."]
    return ClusterStatus(
        cluster_id=state.summary.cluster_id,
        label=state.summary.label,
        ancestors=state.summary.ancestors,
        cluster_version=state.summary.version,
        node=node.identity.name,
        leader=leader.name if leader else None,
        term=quorum.term,
        revision=state.summary.revision,
        oldest_revision=state.summary.oldest_revision,
        keys=len(state.keys.records),
        live_bytes=state.live_bytes,
        health=health,
        failures_tolerated=quorum.spare,
        last_backup_at=to_datetime(backup_ms) if backup_ms else None,
        backups=backups,
        restored_backup_at=to_datetime(restored_ms) if restored_ms else None,
        summary=_summary(health, quorum.spare, len(reports.keys() & members.voters), len(members.voters)),
        warnings=[
            *troubles,
            *_pending_upgrade(node.view),
            *_skewed_clocks(nodes, node.identity.name),
            *quota.warnings(state, peers),
            *_backup_warnings(by_node, backups),
            *webhooks,
        ],
        nodes=nodes,
    )


def _node_status(
    member: Member, report: NodeReport | None, peers: Peers, commit_index: int, *, is_spare: bool
) -> NodeStatus:
    """A member that does not answer keeps the figures of its last report."""
    status = NodeStatus(
        id=str(member.id),
        name=member.name,
        url=member.url,
        peer=member.peer,
        role=_role(member, report),
        reachable=report is not None,
        lag=None,
        safe_to_stop=report is None or is_spare,
        fault=peers.faults.get(member.id),
        activity=report.activity if report else None,
    )
    if last := peers.last_reports.get(member.id):
        status.lag = max(commit_index - last.applied_index, 0)
        status.term, status.clock_offset_ms = last.term, last.clock_offset_ms
        status.applied_index, status.commit_index = last.applied_index, last.commit_index
        status.last_index, status.release = last.last_index, last.release
        status.wal_bytes, status.database_bytes = last.space.wal_bytes, last.space.database_bytes
        status.free_bytes = last.space.free_bytes
    return status


def _role(member: Member, report: NodeReport | None) -> Role:
    if not member.voter:
        return "learner"
    return cast(Role, report.role) if report and report.role != "learner" else "follower"


def _trouble(member: Member, status: NodeStatus, *, is_ready: bool, has_quorum: bool) -> str | None:
    name = member.name
    if status.fault:
        return f"{name} has stopped because {status.fault}. Its log says what to do."
    if not (status.reachable or has_quorum):
        return f"{name} does not answer. Start it. If most nodes are permanently lost, use raft_recover."
    if not status.reachable:
        return (
            f"{name} does not answer. Start it, or if it is permanently lost, run raft_member remove {name}."
        )
    if has_quorum and not is_ready:
        return f"{name} is catching up, or cannot reach the leader."
    if not member.voter:
        return f"{name} is a learner. It votes once it has caught up and the cluster has three members."
    return None


def _pending_upgrade(view: NodeView) -> Iterator[str]:
    if view.holdouts:
        yield (
            f"The features of {__version__} become available once every member runs it. The cluster is "
            f"waiting for {', '.join(view.holdouts)}."
        )


def _skewed_clocks(nodes: list[NodeStatus], own_name: str) -> Iterator[str]:
    for status in nodes:
        if status.reachable and abs(offset_ms := status.clock_offset_ms or 0) > MAX_CLOCK_SKEW_MS:
            yield (
                f"The clock of {status.name} is {abs(offset_ms) / 1000:.1f} s "
                f"{'ahead of' if offset_ms > 0 else 'behind'} that of {own_name}. "
                "Check NTP on both."
            )


def _summary(health: Health, spare: int, answering: int, voters: int) -> str:
    if health == "no_quorum":
        return (
            f"The cluster has no quorum: {answering} of {voters} voters answer, so it cannot accept writes."
        )
    survives = {0: "no more failures", 1: "1 more failure"}.get(spare, f"{spare} more failures")
    return f"The cluster is {'healthy' if health == 'ok' else 'degraded'} and survives {survives}."


def _backup_troubles(status: BackupStatus, leader: str) -> Iterator[str]:
    if status.error:
        yield f"Backups are failing on {leader}. {status.error}"
    if status.is_overdue:
        waited = show_duration(timedelta(seconds=round(status.behind_s)))
        yield f"A backup is overdue: the changes of the last {waited} are in none."


def _backup_warnings(
    by_node: Mapping[str, BackupStatus | None], status: BackupStatus | None
) -> Iterator[str]:
    """`by_node` has the report of each node that answers, and `status` is the leader's."""
    if len({each and each.location for each in by_node.values()}) > 1:
        places = (f"{name} has {each.location if each else 'none'}" for name, each in by_node.items())
        yield f"Only the leader makes backups, so give every node the same --backup-to: {', '.join(places)}."
    if status and status.other_clusters:
        yield (
            f"{status.location} also holds the backups of cluster {', '.join(status.other_clusters)}, so "
            "this cluster would not restore itself from there. Give each cluster a location of its own."
        )


def _unconfirmed_restores(state: State) -> Iterator[str]:
    for restore in sorted(state[RESTORES].copy().values(), key=lambda each: each.backup_ms):
        made_at = to_datetime(restore.backup_ms)
        yield (
            f"The cluster restored itself from the backup of {made_at:%Y-%m-%d %H:%M:%S} UTC, and later "
            "changes are lost. Applications that hold such changes keep their values, and take no new ones. "
            "Check the data, then run raft_confirm_restore."
        )
