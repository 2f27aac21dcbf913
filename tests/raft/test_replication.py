import pytest

from raftstore.raft.core import LogRolledBack
from raftstore.raft.leader import MAX_APPEND_BYTES, MAX_IN_FLIGHT_BYTES
from raftstore.raft.log import Entry, Position
from raftstore.raft.messages import Append, Appended, Rejected
from tests.raft.script import Script, core, led, membership, said, save, terms, time_out

START = Position(0, 0)
FIGURE_7 = {
    "l": [1, 1, 1, 4, 4, 5, 5, 6, 6, 6],
    "a": [1, 1, 1, 4, 4, 5, 5, 6, 6],
    "b": [1, 1, 1, 4],
    "c": [1, 1, 1, 4, 4, 5, 5, 6, 6, 6, 6],
    "d": [1, 1, 1, 4, 4, 5, 5, 6, 6, 6, 7, 7],
    "e": [1, 1, 1, 4, 4, 4, 4],
    "f": [1, 1, 1, 2, 2, 2, 3, 3, 3, 3, 3],
}


def test_figure_7_the_leader_makes_every_log_like_its_own():
    script = Script("labcdef", logs=FIGURE_7, term=7)
    script.campaign(script.nodes["l"])

    for node in script:
        assert (terms(node), node.commit_index) == ([*FIGURE_7["l"], 8], 11)


@pytest.mark.parametrize("name", FIGURE_7)
def test_figure_7_only_a_log_as_good_as_a_majority_can_win(name):
    script = Script("labcdef", logs=FIGURE_7, term=7)
    script.campaign(script.nodes[name])

    assert [node.me for node in script.leaders] == ([name] if name in "lacd" else [])


@pytest.fixture
def figure_8():
    """Part (c): a leads term 4, and has its entry of term 2 on a majority. e holds one of term 3."""
    script = Script("abcde", logs={"a": [1, 2], "b": [1, 2], "c": [1], "d": [1], "e": [1, 3]}, term=3)
    a, b, c, _, _ = script
    script.split("abc")
    script.campaign(a, until=lambda: a.role_name == "leader")
    save(a)
    for follower in (b, c):
        follower.step("a", Append(4, Position(1, 1), [Entry(2)], 0, round=1))
        a.step(follower.me, said(follower)[-1])
    assert [terms(node)[1] for node in (a, b, c)] == [2, 2, 2]
    return script


def test_figure_8_an_earlier_terms_entry_on_a_majority_can_still_be_lost(figure_8):
    a, b, _, _, e = figure_8
    assert a.commit_index == 0

    figure_8.split("bcde")
    figure_8.campaign(e)
    figure_8.campaign(e)

    assert terms(b) == [1, 3, 5]


def test_figure_8_it_commits_under_an_entry_of_the_leaders_term(figure_8):
    a, _, _, _, e = figure_8
    figure_8.heartbeat(a)
    assert a.commit_index == 3

    figure_8.split("bcde")
    figure_8.campaign(e)
    figure_8.campaign(e)

    assert e.role_name != "leader"


def test_a_late_append_cuts_nothing_and_lowers_no_commit():
    node = core("b", membership("abc"))
    node.step("a", Append(1, START, [Entry(1)] * 3, 2))
    node.step("a", Append(1, START, [Entry(1)], 0))

    assert (terms(node), node.commit_index) == ([1, 1, 1], 2)


def test_a_follower_commits_no_further_than_it_has_verified():
    node = core("b", membership("abc"), [1, 1, 1])
    node.step("a", Append(2, Position(1, 1), [], 3))

    assert node.commit_index == 1


def test_a_late_reply_does_not_move_the_match_back():
    script, a, _, _ = led()
    script.propose(a)
    a.step("b", Appended(1, 1, 1))
    a.step("b", Rejected(1, 1, START))

    assert a.role.progress["b"].match_index == 2


def test_a_reply_from_an_earlier_term_commits_nothing():
    script = Script(term=1)
    a = script.nodes["a"]
    script.campaign(a, until=lambda: script.leaders)
    save(a)
    a.step("b", Appended(1, 1, 1))

    assert a.commit_index == 0


@pytest.mark.parametrize("voters", ["a", "ab"])
def test_the_leader_sends_during_its_fsync_but_counts_itself_only_after(voters):
    script, a, *followers = led(voters)
    script.slow_disks.add(a)
    script.propose(a)
    assert all(node.log.durable_index == 2 for node in followers)
    assert a.commit_index == 1

    save(a)
    assert a.commit_index == 2


def test_an_fsync_does_not_count_for_entries_that_were_overwritten_meanwhile():
    node = core("c", membership("abc"), term=1)
    node.step("a", Append(1, START, [Entry(1)], 0))
    overtaken = node.take_batch()
    node.step("b", Append(2, START, [Entry(2)], 1))
    node.persisted(overtaken)

    assert node.applicable_index == 0
    assert [reply.durable_index for reply in said(node)] == [0, 1]


def test_all_that_arrives_during_an_fsync_shares_the_next():
    _, a = led("a")
    a.propose([Entry(1)])
    first = a.take_batch()
    for _ in range(50):
        a.propose([Entry(1)])
        assert a.take_batch() is None
    a.persisted(first)

    assert len(a.take_batch().entries) == 50


@pytest.mark.parametrize("behind", [[1], [1] + [2] * 500 + [3] * 900], ids=["far behind", "diverged"])
def test_a_follower_is_repaired_in_a_few_round_trips(behind):
    ahead = [1] + [4] * 1000
    script = Script(logs={"a": ahead, "b": ahead, "c": behind})
    a, _, c = script
    script.campaign(a)

    assert terms(c) == terms(a)
    assert sum(to == "c" for _, to, _ in script.delivered) < 10


def test_a_silent_follower_is_sent_a_bounded_window_and_still_gets_heartbeats():
    _, a, _ = led("ab")
    entry = Entry(1, bytes(100_000))
    a.propose([entry] * 200)
    sizes = [len(append.entries) * len(entry.data) for append in said(a)]
    assert len(sizes) > 1
    assert max(sizes) <= MAX_APPEND_BYTES
    assert sum(sizes) <= MAX_IN_FLIGHT_BYTES + MAX_APPEND_BYTES

    time_out(a)
    assert [append.entries for append in said(a)] == [[]]


def test_a_follower_does_not_stand_while_a_long_message_is_arriving():
    _, _, b, _ = led()
    for _ in range(100):
        b.now_ms += 20
        b.still_receiving("a")
        b.tick()

    assert b.leader == "a"
    assert {type(message) for message in said(b)} == {Appended}


def test_a_follower_behind_the_trimmed_log_gets_a_snapshot_and_then_entries():
    script, a, _, c = led()
    script.split("ab")
    for _ in range(3):
        script.propose(a)
    a.log.trim_through(3)
    script.heal()
    script.heartbeat(a)
    assert a.role.progress["c"].needs_snapshot

    c.restore(Position(1, 3), a.log.members)
    script.heartbeat(a)
    assert (c.log.last, c.commit_index) == (Position(1, 4), 4)


def test_a_log_shorter_than_it_acknowledged_stops_the_node():
    script, a, _, _ = led()
    script.nodes["c"] = core("c", a.log.members)

    with pytest.raises(LogRolledBack, match="ends at 0, but it acknowledged 1"):
        script.heartbeat(a)
