from types import SimpleNamespace

import pytest

from raftstore.model.errors import Conflict, Overloaded, QuotaExceeded
from raftstore.node.lifecycle.origin import REVISION_JUMP, Origin
from raftstore.operations import locks as operations
from raftstore.raft.membership import Membership
from raftstore.state import locks
from raftstore.state.locks import CLAIMS, LEASES, WAITERS, Claimant, ExpireLocks, ExtendLock, TakeLock
from raftstore.state.once import MAX_SKEW_MS, PERIODS, TakePeriod
from raftstore.state.timers import FireTimers
from tests.state.applying import Applying


def take(holder, name="a", patience_ms=0, author="token:t"):
    return TakeLock(name, Claimant(holder, hash(holder) % 1000 + 1, 5000, author), patience_ms)


def test_a_restore_keeps_a_lock_back_for_one_more_lease_and_moves_its_tokens_on():
    log = Applying()
    old = log.do(take("old"))
    log.do(take("waiter", patience_ms=1000))

    Origin("next", Membership(), log.time_ms).restore(log.state)

    assert not log.state[WAITERS]
    assert isinstance(log.do(ExtendLock("a", "old")), Conflict)
    assert isinstance(log.put("k", b"1", lock_checks=(("a", old),)), Conflict)
    assert isinstance(log.put("k", b"1", lock_checks=(("a", 0),)), Conflict)
    assert isinstance(log.do(take("new")), Conflict)
    assert log.state[LEASES]["a"].claimant.ttl_ms == 5000
    log.do(ExpireLocks({"a": log.state[LEASES]["a"].renewal}))
    assert log.do(take("new")) > old + REVISION_JUMP


def test_nothing_is_left_of_a_lapsed_waiter_or_a_past_period():
    log = Applying()
    log.do(take("holder"))
    log.do(take("waiter", patience_ms=1000))
    log.do(TakePeriod("job", 60_000))

    log.time_ms += 60_000 + MAX_SKEW_MS
    log.do(FireTimers())
    log.do(locks.FreeLock("a", "holder"))

    assert not any(log.state[table] for table in (LEASES, WAITERS, locks.LINES, PERIODS, CLAIMS))


def test_a_worker_whose_clock_is_behind_does_not_run_an_earlier_period_again():
    log = Applying()
    log.time_ms = 600_000

    outcomes = [log.do(TakePeriod("job", 60_000, period)) for period in (9, 9, 10, 9, 10)]

    assert [isinstance(outcome, int) for outcome in outcomes] == [True, False, True, False, False]


def test_locks_waiters_and_periods_are_bounded(monkeypatch):
    def check(author, name, holder, waits=False):
        node, principal = SimpleNamespace(state=log.state), SimpleNamespace(author=author)
        operations._check_lock_room(
            SimpleNamespace(node=node, principal=principal), name, holder, waits=waits
        )

    for limit, number in {"CLAIMS_PER_ACCOUNT": 3, "CLAIMS": 4, "WAITERS": 1}.items():
        monkeypatch.setattr(operations, f"MAX_LOCK_{limit}", number)
    log = Applying()
    for action in (take("holder"), take("waiter", patience_ms=1000), take("other", "b")):
        log.do(action)

    check("token:t", "a", "holder")
    check("token:t", "a", "waiter", waits=True)
    check("token:u", "c", "new")
    with pytest.raises(QuotaExceeded, match="token:t has reached"):
        check("token:t", "c", "new")
    with pytest.raises(Overloaded):
        check("token:u", "a", "new", waits=True)
    log.do(TakePeriod("job", 60_000))
    with pytest.raises(QuotaExceeded, match="The cluster"):
        check("token:u", "c", "new")
