import pytest

from raftstore.raft.log import Position
from raftstore.raft.messages import Append, AskPreVote, AskVote, PreVote, Vote
from tests.raft.script import TIMING, Script, core, led, membership, said, save, terms, time_out

START = Position(0, 0)
QUORUMS = [(1, 1), (2, 2), (3, 2), (4, 3), (5, 3), (6, 4), (7, 4)]


def candidate(voters, learners=""):
    node = core("a", membership(voters, learners), term=1)
    time_out(node)
    for voter in voters[1:]:
        node.step(voter, PreVote(2, granted=True))
    assert (node.role_name, node.term) == ("candidate", 2)
    return node


@pytest.mark.parametrize(("size", "quorum"), QUORUMS)
def test_a_majority_elects_and_commits_and_one_fewer_cannot(size, quorum):
    names = "abcdefg"[:size]
    script = Script(names)
    a = script.nodes["a"]
    if quorum > 1:
        script.split(names[: quorum - 1])
        script.campaign(a)
        assert script.leaders == []

    script.split(names[:quorum])
    script.campaign(a)
    assert script.leaders == [a]
    assert a.commit_index == 1

    if quorum > 1:
        script.split(names[: quorum - 1])
        script.propose(a)
        assert a.commit_index == 1


@pytest.mark.parametrize("size", range(1, 8))
def test_a_cluster_left_to_itself_elects_one_leader(size):
    script = Script("abcdefg"[:size])
    script.run(1000)

    [leader] = script.leaders
    assert {(node.leader, node.commit_index) for node in script} == {(leader.me, 1)}


def test_a_vote_is_not_sent_until_it_is_durable():
    node = core("a", membership("abc"))
    node.step("b", AskVote(1, START))
    batch = node.take_batch()
    assert (batch.term, batch.vote) == (1, "b")
    assert node.take_messages() == []

    node.persisted(batch)
    assert node.take_messages() == [("b", Vote(1, granted=True))]


def test_a_restarted_node_keeps_to_its_vote():
    node = core("a", membership("abc"), term=1, vote="b")
    node.step("c", AskVote(1, START))
    node.step("b", AskVote(1, START))

    assert said(node) == [Vote(1, granted=False), Vote(1, granted=True)]


def test_repeated_votes_old_votes_and_learners_do_not_count():
    node = candidate("abcde", learners="x")
    save(node)
    for voter, term in [("b", 2), ("b", 2), ("c", 1), ("x", 2)]:
        node.step(voter, Vote(term, granted=True))
    assert node.role_name == "candidate"

    node.step("c", Vote(2, granted=True))
    assert node.role_name == "leader"


@pytest.mark.parametrize(
    ("last", "granted"),
    [(Position(1, 9), False), (Position(2, 2), False), (Position(2, 3), True), (Position(3, 1), True)],
)
def test_a_later_term_beats_a_longer_log(last, granted):
    node = core("a", membership("abc"), [1, 2, 2])
    node.step("b", AskVote(4, last))

    assert said(node) == [Vote(4, granted)]


def test_a_refused_request_does_not_put_off_the_election():
    node = core("a", membership("abc"), [1])
    due_ms, node.now_ms = node.next_tick_ms, 100
    node.step("b", AskVote(2, START))

    assert node.next_tick_ms == due_ms


def test_each_election_timeout_is_drawn_anew():
    node, waits = core("a", membership("abc")), set()
    for _ in range(20):
        time_out(node)
        waits.add(round(node.next_tick_ms - node.now_ms, 3))

    assert len(waits) == 20
    assert 150 <= min(waits) < max(waits) <= 300


def test_a_candidate_follows_a_leader_of_its_own_term():
    node = candidate("abc")
    node.step("b", Append(2, START, [], 0))

    assert (node.role_name, node.leader) == ("follower", "b")


@pytest.mark.parametrize("groups", [["ab"], ["ab", "bc"]], ids=["cut off", "one link down"])
def test_a_follower_that_misses_the_leader_does_not_depose_it(groups):
    script, a, _, c = led()
    script.split(*groups)
    script.run(3000)
    script.heal()
    script.run(500)

    assert script.leaders == [a]
    assert (a.term, c.term, c.leader) == (1, 1, "a")


def test_a_node_with_a_live_leader_ignores_a_call_to_vote():
    _, a, b, _ = led()
    for node in (a, b):
        node.step("removed", AskVote(9, Position(8, 8)))

    assert (a.role_name, a.term, b.term) == ("leader", 1, 1)


def test_a_node_with_an_old_term_learns_the_present_one_from_a_pre_vote():
    node = core("a", membership("abc"), term=5)
    node.step("b", AskPreVote(2, START))

    assert said(node) == [PreVote(5, granted=False)]


def test_a_node_with_a_later_term_and_a_shorter_log_is_brought_back():
    script, a, _, _ = led()
    script.nodes["c"] = c = core("c", a.log.members, term=7)
    script.run(2000)

    [leader] = script.leaders
    assert leader is not c
    assert (c.leader, terms(c)) == (leader.me, terms(leader))


def test_a_leader_that_can_send_but_not_receive_makes_way():
    script, a, _, _ = led()
    script.cut = {("b", "a"), ("c", "a")}
    script.run(2000)

    [leader] = script.leaders
    assert leader is not a


def test_a_leader_whose_disk_stalls_makes_way():
    script, a, _, _ = led()
    script.slow_disks.add(a)
    script.propose(a)
    a.take_batch()
    script.run(1500)
    assert script.leaders == [a]

    script.run(1500)
    [leader] = script.leaders
    assert leader is not a


def test_a_candidate_whose_fsync_outlasts_the_timeout_still_wins():
    node = core("a", membership("a"))
    time_out(node)
    batch = node.take_batch()
    time_out(node)
    node.persisted(batch)

    assert node.role_name == "leader"


def hear(node, leader, gaps_ms):
    """Returns how long the node then waits for its leader."""
    for gap_ms in gaps_ms:
        node.now_ms += gap_ms
        node.step(leader, Append(node.term, START, [], 0, 0, 0))
    return node.next_tick_ms - node.now_ms


def test_a_follower_waits_longer_for_a_leader_that_was_late_until_it_is_punctual_again():
    node, beat_ms = core("a", membership("abc"), term=1), TIMING.heartbeat_ms

    assert hear(node, "b", [beat_ms] * 100) <= 2 * TIMING.election_ms
    assert hear(node, "b", [beat_ms + 70, *[beat_ms] * 20]) > 400
    assert hear(node, "b", [beat_ms] * 10_000) < 2 * TIMING.election_ms + 1


def test_patience_is_bounded_and_a_new_leader_inherits_none():
    node = core("a", membership("abc"), term=1)

    assert TIMING.silence_ms <= hear(node, "b", [0, 60_000]) <= TIMING.silence_ms + TIMING.election_ms
    node.term += 1
    assert hear(node, "c", [1000]) <= 2 * TIMING.election_ms


def test_a_long_stall_does_not_keep_a_node_from_standing_afterwards():
    node = core("a", membership("abc"))
    node.step("b", AskVote(1, START))
    batch = node.take_batch()
    while node.now_ms < 60_000:
        time_out(node)
    node.persisted(batch)

    assert node.next_tick_ms - node.now_ms <= TIMING.disk_stall_ms + 2 * TIMING.election_ms


def test_followers_whose_link_closes_do_not_wait_for_the_timeout():
    script, _, b, c = led()
    script.split("bc")
    b.link_closed("a")
    c.link_closed("a")
    script.run(30)

    assert (b.role_name, c.leader) == ("leader", "b")


def test_a_follower_with_a_newer_log_does_not_wait_for_its_turn():
    script, a, b, c = led()
    script.split("ac")
    script.propose(a)
    script.split("bc")
    b.link_closed("a")
    c.link_closed("a")

    b.tick()
    script.settle()
    c.tick()
    script.settle()

    assert (c.role_name, b.leader) == ("leader", "c")


def test_a_leader_brings_its_successor_up_to_date_and_hands_over():
    script, a, _, c = led()
    script.split("ab")
    script.propose(a)
    script.heal()

    assert a.hand_over("c")
    script.heartbeat(a)

    assert script.leaders == [c]
    assert terms(c) == [1, 1, 2]


def test_a_handover_that_nobody_takes_is_given_up():
    script, a, _, _ = led()
    script.split("ab")
    a.hand_over("c")
    assert not a.can_change_members()

    script.run(1000)
    assert a.can_change_members()
