"""After a restore, no counter goes backwards, and nothing goes on that may have been stopped."""

import random

import pytest

from raftstore.model.api.reports import CanaryCounts
from raftstore.model.errors import Conflict
from raftstore.node.lifecycle.origin import CLOCK_EPOCH_MS, REVISION_JUMP, Origin
from raftstore.raft.membership import Membership
from raftstore.state.approvals import PROPOSALS
from raftstore.state.canaries import CANARIES
from raftstore.state.canary_actions import JudgeCanary, StartCanary
from raftstore.state.documents import KeyOp
from raftstore.state.schedules import SCHEDULED, ResumeScheduled, Schedule
from raftstore.state.state import State
from raftstore.state.timers import FireTimers
from tests.state.applying import Applying
from tests.state.test_pairs import approve, propose

NOW_MS = CLOCK_EPOCH_MS + 400 * 86_400_000


def counters(summary):
    return summary.revision, summary.lock_token, summary.position.index


def restored(backup, time_ms):
    state = State(backup.take_delta()[0])
    Origin(f"at {time_ms}", Membership(), time_ms).restore(state)
    return state


@pytest.mark.parametrize("seed", range(20))
def test_each_restore_starts_past_every_earlier_one(seed):
    choose, backups, time_ms = random.Random(seed).choice, [Applying().state], NOW_MS
    for _ in range(10):
        time_ms += choose([1, 1000, 3_600_000])
        state = restored(choose(backups), time_ms)

        assert all(
            new > old for new, old in zip(counters(state.summary), counters(backups[-1].summary), strict=True)
        )
        backups.append(state)


def test_a_restore_on_a_host_whose_clock_is_behind_still_jumps_ahead():
    first = restored(Applying().state, NOW_MS)

    second = restored(first, NOW_MS - 86_400_000)

    assert second.summary.revision >= first.summary.revision + REVISION_JUMP


def restore(log):
    Origin("restored", Membership(), log.time_ms).restore(log.state)


def test_a_rollout_ends_and_cannot_be_promoted():
    log = Applying()
    name = str(log.do(StartCanary(KeyOp("a", b"1"), 0, 10, 1000, 1, later_steps=(50,)), is_proposal=True))
    approve(log, name)

    restore(log)
    log.do(JudgeCanary("a", log.state[CANARIES]["a"].id, "promoted", "", CanaryCounts()))

    canary = log.state[CANARIES]["a"]
    assert (canary.state, canary.reason.code, log.values) == ("inconclusive", "cluster.restored", {})
    assert log.state[PROPOSALS][name].outcome == "rolled_back"


def test_a_scheduled_change_waits_to_be_resumed_but_a_temporary_one_ends():
    log = Applying()
    name = str(log.do(Schedule(KeyOp("a", b"1"), 0, 2000)))
    log.put("b", b"1", ttl_ms=500)

    restore(log)
    log.time_ms = 3000
    log.do(FireTimers())

    assert (log.values, log.state[SCHEDULED][name].refusal.code) == ({}, "cluster.restored")
    log.do(ResumeScheduled(name))
    log.do(FireTimers())
    assert log.values == {"a": b"1"}


def test_an_open_proposal_cannot_be_approved():
    log = Applying()
    name = propose(log, "a", b"1")

    restore(log)

    assert isinstance(approve(log, name), Conflict)
    assert (log.state[PROPOSALS][name].reason.code, log.values) == ("cluster.restored", {})


def test_a_change_that_depends_on_another_also_says_that_the_restore_paused_it():
    log = Applying()
    log.do(Schedule(KeyOp("high", b"20"), 0, 2000))
    log.do(Schedule(KeyOp("low", b"15"), 0, 3000, seen=("high",)))

    restore(log)

    assert [each.refusal.code for each in log.state[SCHEDULED].values()] == ["cluster.restored"] * 2
