"""The leader spares itself and its followers the messages that nobody waits for."""

import pytest

from raftstore.raft.leader import MAX_APPEND_BYTES
from raftstore.raft.messages import Appended
from tests.raft.script import TIMING, led


def unwatched(voters="abc"):
    """No client waits on any follower. The leader has just heard from all of them."""
    script, leader, *followers = led(voters)
    for follower in followers:
        follower.awaits_commit = False
    leader.now_ms += TIMING.idle_reply_ms
    script.heartbeat(leader)
    return script, leader, followers


def behind(leader, followers):
    return [follower for follower in followers if follower.log.last != leader.log.last]


@pytest.mark.parametrize(("voters", "spare"), [("ab", 0), ("abc", 1), ("abcd", 1), ("abcde", 2)])
def test_a_majority_commits_at_once_and_the_others_follow_shortly(voters, spare):
    script, leader, followers = unwatched(voters)

    script.propose(leader)
    script.propose(leader)

    assert (leader.commit_index, len(behind(leader, followers))) == (leader.log.last.index, spare)
    assert leader.next_tick_ms - leader.now_ms == TIMING.heartbeat_ms
    script.heartbeat(leader)
    assert behind(leader, followers) == []


def test_a_quick_follower_that_stops_delays_one_write_and_no_more():
    script, leader, followers = unwatched()
    script.propose(leader)
    [spare] = behind(leader, followers)
    script.split([leader.me, spare.me])

    script.propose(leader)
    assert leader.commit_index < leader.log.last.index
    script.run(TIMING.spare_ms)
    assert leader.commit_index == leader.log.last.index
    script.propose(leader)
    assert leader.commit_index == leader.log.last.index


def test_a_pause_between_writes_is_not_taken_for_a_slow_follower():
    script, leader, followers = unwatched()
    script.propose(leader)
    [spare] = behind(leader, followers)

    script.run(2 * TIMING.spare_ms)
    script.propose(leader)

    assert (leader.commit_index, behind(leader, followers)) == (leader.log.last.index, [spare])


def test_a_write_after_a_quiet_time_goes_to_every_follower():
    script, leader, followers = unwatched()

    script.run(TIMING.heartbeat_ms + TIMING.spare_ms)
    script.propose(leader)

    assert behind(leader, followers) == []


def test_a_read_on_the_leader_needs_no_spare_follower():
    script, leader, _ = unwatched()
    script.delivered.clear()

    leader.read(7)
    script.settle()

    assert (leader.confirmed_reads, len(script.delivered)) == ([(7, leader.commit_index)], 2)


def test_a_read_on_a_spare_follower_gets_its_entries_at_once():
    script, leader, followers = unwatched()
    script.propose(leader)
    [spare] = behind(leader, followers)

    spare.awaits_commit = True
    spare.read(7)
    script.settle()

    assert spare.confirmed_reads == [(7, leader.commit_index)]
    assert spare.applicable_index == leader.commit_index


def test_a_handover_does_not_wait_for_a_spare_follower():
    script, leader, followers = unwatched()
    script.propose(leader)
    [spare] = behind(leader, followers)

    leader.hand_over(spare.me)
    script.settle()

    assert script.leaders == [spare]


def test_an_idle_leader_asks_for_few_replies_and_stays():
    script, leader, _ = unwatched()
    script.delivered.clear()

    script.run(3000)

    replies = [message for *_, message in script.delivered if isinstance(message, Appended)]
    assert (script.leaders, len(script.delivered), len(replies)) == ([leader], 160, 40)


def test_a_spare_follower_is_never_a_full_message_behind():
    script, leader, followers = unwatched()

    script.propose(leader, bytes(MAX_APPEND_BYTES))

    assert behind(leader, followers) == []
