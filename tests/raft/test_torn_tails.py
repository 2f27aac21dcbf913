"""A node that has cut a torn tail may have lost entries that it acknowledged."""

import pytest

from raftstore.raft.core import LogRolledBack
from raftstore.raft.log import Tear
from tests.raft.script import Script, core, led, terms


def restart_torn(script, name, lost=1, reach=1):
    """Its last `lost` entries are gone, and the torn batch had room for `reach`."""
    old = script.nodes[name]
    kept = terms(old)[: old.log.last.index - lost]
    tear = Tear(old.term, len(kept) + reach)
    script.nodes[name] = core(name, old.log.members, kept, old.term, old.vote, tear)
    return script.nodes[name]


@pytest.mark.parametrize(("voters", "holders"), [("abc", "ab"), ("abcde", "abc")])
def test_one_damaged_batch_and_an_unreachable_leader_lose_no_acknowledged_write(voters, holders):
    script, a, *_ = led(voters)
    script.split(holders)
    script.propose(a)
    written = a.log.position(a.commit_index)
    restart_torn(script, "b")

    script.split({*voters} - {*holders} | {"b"})
    script.run(3000)
    assert not script.leaders

    script.heal()
    script.run(1000)
    assert all(node.log.holds(written) and node.commit_index > written.index for node in script)


@pytest.mark.parametrize("voters", ["a", "ab", "abc", "abcd", "abcde"])
def test_a_cluster_in_which_every_tail_is_torn_elects_a_leader_and_is_repaired(voters):
    script, *_ = led(voters)
    for name in voters:
        restart_torn(script, name, lost=0)
    script.run(1000)

    assert len(script.leaders) == 1
    assert not any(node.torn_term for node in script)


def test_four_of_five_torn_nodes_are_enough():
    script, *_ = led("abcde")
    for name in "abcd":
        restart_torn(script, name, lost=0)
    script.split("abcd")
    script.run(1000)

    assert script.leaders


def test_a_former_leader_holds_all_that_a_follower_can_have_lost_so_it_needs_no_third_vote():
    script, a, _, _ = led()
    script.split("ab")
    script.propose(a)
    script.split()
    script.run(1000)
    restart_torn(script, "b")

    script.split("ab")
    script.run(1000)
    assert script.leaders == [a]


def test_a_log_that_ends_in_a_later_term_than_the_tear_needs_no_third_vote():
    script = Script(logs={"a": [1, 2], "b": [1]})
    restart_torn(script, "b", lost=0)
    script.split("ab")
    script.run(1000)

    assert script.leaders == [script.nodes["a"]]


def test_a_vote_counts_in_full_again_once_the_repair_is_on_disk():
    script, a, _, _ = led()
    script.propose(a)
    b = restart_torn(script, "b")
    script.slow_disks.add(b)
    script.run(200)
    assert (b.log.last, b.torn_term) == (a.log.last, 1)

    script.slow_disks.clear()
    script.run(200)
    script.split("bc")
    script.run(2000)
    assert [node.me for node in script.leaders] in (["b"], ["c"])


def test_a_torn_batch_that_had_overwritten_entries_is_repaired():
    script = Script(logs={"a": [1, 2], "b": [1, 1, 1, 1], "c": [1, 2]})
    script.campaign(a := script.nodes["a"])
    script.nodes["b"] = b = core("b", a.log.members, [1, 1, 1, 1], a.term, tear=Tear(a.term, 6))
    script.run(200)

    assert terms(b) == terms(a) == [1, 2, 3]


def test_a_torn_tail_does_not_excuse_a_loss_deeper_than_its_batch():
    script, a, _, _ = led()
    for _ in range(500):
        script.propose(a)
    restart_torn(script, "b", lost=500, reach=10)

    with pytest.raises(LogRolledBack, match="ends at 1, but it acknowledged 501"):
        script.heartbeat(a)


def test_a_torn_tail_does_not_excuse_a_forgotten_term():
    script = Script(logs={name: [1] for name in "abc"})
    script.campaign(a := script.nodes["a"])
    script.nodes["b"] = core("b", a.log.members, [1], tear=Tear(1, 10))

    with pytest.raises(LogRolledBack):
        script.heartbeat(a)
