"""Features in pairs, where the result depends on the log's time or on a compaction."""

import pytest

from raftstore.model.api.reports import CanaryCounts
from raftstore.model.errors import TooLarge
from raftstore.node.lifecycle.origin import Origin
from raftstore.raft.membership import Membership
from raftstore.state.approvals import PROPOSALS, CloseProposal
from raftstore.state.canaries import CANARIES
from raftstore.state.canary_actions import JudgeCanary, StartCanary
from raftstore.state.commands import decode_action
from raftstore.state.documents import ENCRYPTED, Expiry, KeyOp, Signature
from raftstore.state.history import CompactHistory
from raftstore.state.keys import WriteKeys
from raftstore.state.protections import ProtectionRecord, SetProtection
from raftstore.state.revisions import TEMPORARIES
from raftstore.state.timers import FireTimers
from tests.state.applying import Applying

ANN = Signature("user:ann")


def propose(log, key, value, **options):
    return str(log.do(WriteKeys([KeyOp(key, value)], 0, **options), is_proposal=True))


def approve(log, name):
    proposal = log.state[PROPOSALS][name]
    return log.do(decode_action(proposal.template).filled(proposal.ops, 0), ANN, approves=name)


def test_a_compaction_takes_a_value_in_clear_out_of_the_proposals_too():
    log = Applying()
    log.do(CloseProposal(propose(log, "password", b'"rejected"')))
    propose(log, "password", b'"outdated"')
    approve(log, propose(log, "password", b'"applied"'))
    waiting = propose(log, "other", b"1")
    log.put("password", ENCRYPTED + b"x", secret=True)
    oldest = approve(log, recent := propose(log, "more", b"1"))

    log.do(CompactHistory(oldest))

    assert log.state[PROPOSALS].keys() == {waiting, recent}
    approve(log, waiting)
    assert log.values["other"] == b"1"


def test_proposed_deletes_cannot_grow_without_bound_although_the_quota_lets_them_pass(monkeypatch):
    monkeypatch.setattr("raftstore.state.approvals.MAX_OPEN_PROPOSAL_BYTES", 10_000)
    log, delete_all = Applying(), WriteKeys([], 0, clear=("a",))
    log.do(WriteKeys([KeyOp(f"a/{number}", b"1") for number in range(100)], 0))
    first = log.do(delete_all, is_proposal=True)

    assert isinstance(log.do(delete_all, is_proposal=True), TooLarge)
    log.do(CloseProposal(str(first)))
    assert isinstance(log.do(delete_all, is_proposal=True), int)


def test_a_restored_cluster_does_not_give_a_lost_proposals_id_to_another():
    lost, restored = Applying(), Applying()
    lost_ids = [int(propose(lost, "a", b"1")) for _ in range(5)]

    Origin("restored", Membership(), restored.time_ms).restore(restored.state)

    assert int(propose(restored, "b", b"1")) > max(lost_ids)


def test_a_proposal_stays_outdated_across_a_restore():
    log = Applying()
    name = propose(log, "a", b"1")
    log.put("a", b"2")
    log.put("a", None)

    Origin("restored", Membership(), log.time_ms).restore(log.state)

    proposal = log.state[PROPOSALS][name]
    assert (proposal.state, proposal.reason.code) == ("outdated", "cluster.restored")


@pytest.mark.parametrize("before", [b'"off"', None])
def test_an_undo_that_is_approved_late_writes_nothing_that_its_reviewers_did_not_see(before):
    log = Applying()
    log.put("a", b'"typo"')
    name = propose(log, "a", b'"on"', expiries=(Expiry(2000, KeyOp("a", before)),))
    log.time_ms = 2000

    approve(log, name)

    assert (log.values["a"], log.state[TEMPORARIES]) == (b'"typo"', {})
    assert (log.state[PROPOSALS][name].state, log.state.delta.audit[-1][0]) == (
        "outdated",
        "proposal.outdate",
    )


def test_an_approved_temporary_change_starts_its_time_then_and_ends_without_approval():
    log = Applying()
    log.put("a", b"1")
    log.do(SetProtection("", ProtectionRecord(1)))
    name = propose(log, "a", b"2", ttl_ms=500)
    log.time_ms = 5000
    approve(log, name)

    for log.time_ms, value in ((5499, b"2"), (5500, b"1")):
        log.do(FireTimers())
        assert log.values == {"a": value}


@pytest.mark.parametrize(("approvals", "outcome"), [(0, "promoted"), (1, "rolled_back")])
def test_a_protection_that_needs_approvals_ends_a_running_canary(approvals, outcome):
    log = Applying()
    canary = log.do(StartCanary(KeyOp("a", b"1"), 0, 10, 1000, 1))
    log.do(SetProtection("a", ProtectionRecord(approvals)))

    log.do(JudgeCanary("a", canary, "promoted", "", CanaryCounts()))

    assert log.state[CANARIES]["a"].state == outcome
