"""`/metrics`, in Prometheus's text format."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.process_collector import PROCESS_COLLECTOR
from prometheus_client.registry import Collector

from raftstore.operations.dispatcher import Dispatcher

ROLES = ("leader", "follower", "candidate", "learner")


def render(dispatcher: Dispatcher) -> bytes:
    own = generate_latest(_Gauges(dispatcher)) + generate_latest(dispatcher.node.metrics)
    return own + generate_latest(PROCESS_COLLECTOR)


@dataclass
class _Gauges(Collector):
    dispatcher: Dispatcher

    def collect(self) -> Iterator[Metric]:
        node, peers = self.dispatcher.node, self.dispatcher.peers
        view, state, space = node.view, node.state, peers.space
        role = GaugeMetricFamily("raftstore_role", "1 for this node's role", labels=["role"])
        for name in ROLES:
            role.add_metric([name], view.role == name)
        yield role
        commit_index = max(
            [view.commit_index, *(report.commit_index for report in peers.last_reports.values())]
        )
        applied_index = view.applied_index
        for name, meaning, value in (
            ("term", "The current term", view.term),
            ("has_leader", "1 if this node knows a leader", view.leader_id is not None),
            ("lag_entries", "Entries committed but not applied here", max(commit_index - applied_index, 0)),
            ("applied_index", "The last log index applied", applied_index),
            ("cluster_version", "The version of the cluster's formats", state.summary.version),
            ("revision", "The revision applied", state.summary.revision),
            ("keys", "Keys present", len(state.keys.records)),
            ("watchers", "Open watches", len(node.watches.watchers)),
            ("live_bytes", "Size of the present keys and values", state.live_bytes),
            ("wal_bytes", "Size of the WAL", space.wal_bytes),
            ("database_bytes", "Size of the checkpoint with its history", space.database_bytes),
            ("disk_free_bytes", "Free space for the data directory", space.free_bytes),
        ):
            yield GaugeMetricFamily(f"raftstore_{name}", meaning, value)
