"""`/metrics`, in Prometheus's text format."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest
from prometheus_client.process_collector import PROCESS_COLLECTOR

from raftstore import __version__
from raftstore.node.status import cluster_status
from raftstore.operations.core.dispatcher import Dispatcher
from raftstore.state.webhooks import webhook_warnings

ROLES = ("leader", "follower", "candidate", "learner")


async def render(dispatcher: Dispatcher) -> bytes:
    node, peers, registry = dispatcher.node, dispatcher.peers, CollectorRegistry()
    status = await cluster_status(node, peers, dispatcher.quota)
    view, state, space = node.view, node.state, peers.space
    role = Gauge("raftstore_role", "1 for this node's role", ["role"], registry=registry)
    for name in ROLES:
        role.labels(name).set(view.role == name)
    release = Gauge("raftstore_release_info", "This node's release", ["release"], registry=registry)
    release.labels(__version__).set(1)
    commit_index = max([view.commit_index, *(report.commit_index for report in peers.last_reports.values())])
    applied_index, backup_s = view.applied_index, state.summary.last_backup_ms / 1000
    backups = status.backups
    is_backup_troubled = bool(backups and (backups.error or backups.is_overdue))
    for name, meaning, value in (
        ("term", "The current term", view.term),
        ("has_leader", "1 if this node knows a leader", view.leader_id is not None),
        ("healthy", "1 if the cluster has a quorum and is not degraded", status.health == "ok"),
        ("failures_tolerated", "Further failures that the cluster survives", status.failures_tolerated),
        ("last_backup_timestamp_seconds", "When the last backup was made, or 0", backup_s),
        ("backup_troubled", "1 if automatic backups fail or are overdue", is_backup_troubled),
        ("backup_window_seconds", "How soon a change is backed up", backups.window_s if backups else 0),
        ("backup_behind_seconds", "The oldest change's wait so far", backups.behind_s if backups else 0),
        ("restore_unconfirmed", "1 until an automatic restore is confirmed", bool(status.restored_backup_at)),
        ("lag_entries", "Entries committed but not applied here", max(commit_index - applied_index, 0)),
        ("applied_index", "The last log index applied", applied_index),
        ("cluster_version", "The version of the cluster's formats", state.summary.version),
        ("revision", "The revision applied", state.summary.revision),
        ("keys", "Number of keys", len(state.keys.records)),
        ("watchers", "Open watches", len(node.watches.watchers)),
        ("webhooks_troubled", "Webhooks that are off or keep failing", len(webhook_warnings(state))),
        ("live_bytes", "Size of the current keys and values", state.live_bytes),
        ("live_quota_bytes", "The quota for live_bytes", dispatcher.quota.live_bytes),
        ("wal_bytes", "Size of the WAL", space.wal_bytes),
        ("database_bytes", "Size of the checkpoint with its history", space.database_bytes),
        ("history_quota_bytes", "The quota for database_bytes", dispatcher.quota.history_bytes),
        ("disk_free_bytes", "Free space for the data directory", space.free_bytes),
    ):
        Gauge(f"raftstore_{name}", meaning, registry=registry).set(value)
    return generate_latest(registry) + generate_latest(node.metrics) + generate_latest(PROCESS_COLLECTOR)
