import asyncio
from unittest import mock

import pytest

from raftstore.model.api.cluster import BackupStatus
from raftstore.node.questions import NodeReport
from raftstore.node.status import cluster_status
from tests.raft.script import membership
from tests.state.applying import Applying


def status_of(committed, backups=None):
    report = mock.Mock(NodeReport, role="follower", term=1, leader="a", is_ready=True, commit_index=1)
    report.space = mock.Mock(free_bytes=1)
    node, peers = mock.MagicMock(), mock.Mock(faults={}, last_reports={})
    node.identity.id, node.view.term, report.backups = "a", 1, backups
    node.state = Applying().state
    node.view.members, node.state.summary.members = membership("abc"), committed
    peers.reports = mock.AsyncMock(return_value=dict.fromkeys("abc", report))

    return asyncio.run(cluster_status(node, peers, mock.MagicMock(reserve_bytes=0)))


@pytest.mark.parametrize(
    ("committed", "health", "spare"),
    [(membership("ab", "c"), "degraded", 0), (membership("abc"), "ok", 1)],
    ids=["appended", "committed"],
)
def test_a_promotion_counts_only_once_it_has_committed(committed, health, spare):
    status = status_of(committed)

    assert (status.health, status.failures_tolerated) == (health, spare)
    assert [member.safe_to_stop for member in status.nodes] == [bool(spare)] * 3


@pytest.mark.parametrize(
    ("error", "is_overdue", "health"),
    [(None, False, "ok"), ("No room.", False, "degraded"), (None, True, "degraded")],
)
def test_a_cluster_whose_backups_fail_or_are_overdue_is_degraded(error, is_overdue, health):
    backups = BackupStatus(
        location="/backups", window_s=5, behind_s=60, is_overdue=is_overdue, error=error, other_clusters=[]
    )

    status = status_of(membership("abc"), backups)

    assert (status.health, status.failures_tolerated) == (health, 1)
