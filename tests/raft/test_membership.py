import pytest

from raftstore.model.errors import Conflict
from raftstore.raft.invariants import BrokenInvariant
from raftstore.raft.log import Entry
from raftstore.raft.membership import Member
from raftstore.state.members import ChangeMember, changed, next_voter
from tests.raft.script import Script, led, membership


def change(leader, voters, learners=""):
    leader.propose_members(Entry(leader.term, members=membership(voters, learners)))


def test_a_change_waits_for_the_leaders_first_commit_and_for_the_change_before():
    script = Script("abc", "d")
    a = script.nodes["a"]
    script.campaign(a, until=lambda: script.leaders)
    assert not a.can_change_members()

    script.settle()
    change(a, "abcd")
    with pytest.raises(BrokenInvariant, match="waits"):
        change(a, "abc")

    script.settle()
    assert a.can_change_members()


def test_a_change_is_undone_when_its_entry_is_cut():
    script, a, b, _, _ = led("abc", "d")
    script.split("bcd")
    change(a, "abcd")
    assert a.log.members == membership("abcd")

    script.campaign(b)
    script.heal()
    script.heartbeat(b)
    assert a.log.members == membership("abc", "d")


def test_a_learner_gets_the_log_but_commits_nothing_and_never_stands():
    script, a, _, _, d = led("abc", "d")
    script.split("ad")
    script.propose(a)
    assert (d.log.last.index, a.commit_index) == (2, 1)

    script.split("bcd")
    script.campaign(d)
    assert (d.role_name, d.term) == ("learner", 1)


def test_a_new_member_is_a_learner_until_it_has_caught_up():
    members = changed(membership("abc"), ChangeMember("add", Member("d", "d", voter=True)), "abc", ())

    assert members == membership("abc", "d")
    assert next_voter(members, "abc") is None
    assert next_voter(members, "abcd").id == "d"


def test_a_lone_voter_waits_for_two_learners():
    assert next_voter(membership("a", "bc"), "ab") is None
    assert next_voter(membership("a", "bc"), "abc").id == "b"


def test_a_promoted_learner_votes_before_it_has_heard_so():
    script, a, b, c, d = led("abc", "d")
    script.split("abc")
    change(a, "abcd")
    script.settle()
    assert d.role_name == "learner"

    script.split("bcd")
    script.campaign(b)
    assert (c.leader, d.leader) == ("b", "b")


def cut_off_promotion():
    """Only a holds d's promotion. Then b is elected, and only d gets its first entry."""
    script, a, b, c, d = led("abc", "d")
    script.split("bcd")
    change(a, "abcd")
    script.campaign(b, until=lambda: b in script.leaders)
    script.split("bd")
    script.heartbeat(b)
    assert c.log.last < a.log.last < d.log.last
    return script, a, b, c, d


def test_a_learner_with_the_newest_log_blocks_no_election():
    script, a, _, _, d = cut_off_promotion()
    script.split("acd")
    script.run(2000)

    assert a.role_name == "leader"
    assert (d.role_name, d.commit_index) == ("follower", a.log.last.index)


def test_a_learners_vote_elects_nobody_who_lacks_a_committed_entry():
    script, a, b, _, _ = cut_off_promotion()
    script.split("bcd")
    script.heartbeat(b)
    committed = b.log.position(b.commit_index)
    assert not a.log.holds(committed)
    script.split("acd")
    script.run(2000)

    assert a.role_name == "follower"
    assert a.log.holds(committed)


def test_a_removal_that_would_cost_the_quorum_is_refused():
    with pytest.raises(Conflict, match="Cannot remove b: c is down"):
        changed(membership("abc"), ChangeMember("remove", Member("b", "b")), "ab", ())


@pytest.mark.parametrize(("voters", "rule"), [("bc", "hands over"), ("abcde", "majorities overlap")])
def test_the_core_takes_no_change_that_drops_the_leader_or_adds_two_voters(voters, rule):
    _, a, *_ = led("abc", "de")

    with pytest.raises(BrokenInvariant, match=rule):
        change(a, voters)


def test_the_core_demotes_no_voter():
    """b holds the only other copy of the entry, and as a learner would vote for c without comparing logs."""
    script, a, _, _ = led()
    script.split("ab")
    script.propose(a)

    with pytest.raises(BrokenInvariant, match="never demoted"):
        change(a, "ac", "b")


def test_the_core_takes_no_id_back_that_its_log_or_the_checkpoint_has_seen_removed():
    script, a, _, _ = led()
    change(a, "ac")
    script.settle()

    with pytest.raises(BrokenInvariant, match="never used again"):
        change(a, "ac", "b")
    with pytest.raises(BrokenInvariant, match="never used again"):
        a.propose_members(Entry(a.term, members=membership("ac", "z")), removed=["z"])
