"""Locks in situations that are set up by hand."""

import pytest

from raftstore.model.errors import Conflict
from raftstore.state.locks import LEASES, ExtendLock, FreeLock
from tests.simulation.locking import NAME, acquire
from tests.simulation.test_stories import FORGETFUL, Story


def ask(story, machine, holder, **options):
    answers = []
    acquire(story.cluster, machine.process, holder, answers.append, **options)
    return answers


def holder_of(story):
    lease = story.cluster.ledger.state[LEASES].get(NAME)
    return lease and lease.claimant.holder


@pytest.fixture
def story():
    story = Story(tuning=FORGETFUL)
    answers = ask(story, story.leader, "first", ttl_ms=1500)
    story.until(lambda: answers)
    return story


def elect_another(story):
    story.leader.process.pause(2500)
    story.until(lambda: story.cluster.leader is not story.leader)
    story.world.run_for(50)


def test_a_stalled_former_leader_ends_no_live_lease(story):
    elect_another(story)

    for _ in range(8):
        assert isinstance(story.ask(ExtendLock(NAME, "first")), int)
        story.world.run_for(500)

    assert holder_of(story) == "first"


def test_a_stalled_former_leader_acknowledges_no_renewal_of_a_lease_that_has_ended(story):
    elect_another(story)
    story.until(lambda: not holder_of(story))

    assert not isinstance(story.ask(ExtendLock(NAME, "first"), through=story.leader), int)


def test_an_election_does_not_start_a_lease_again(story):
    granted_ms = story.world.now_ms
    story.world.run_for(700)
    story.leader.crash(loses_power=False, down_ms=5000)

    story.until(lambda: not holder_of(story))

    assert 1500 <= story.world.now_ms - granted_ms < 1700


def test_a_waiter_keeps_its_place_through_an_election_and_is_woken_at_once(story):
    answers = ask(story, story.followers[0], "second", ttl_ms=1000, wait_ms=4000)
    story.world.run_for(50)
    story.leader.crash(loses_power=False, down_ms=5000)
    story.until(lambda: story.cluster.leader)
    story.world.run_for(200)

    story.ask(FreeLock(NAME, "first"))
    story.world.run_for(10)

    assert answers == [2]


def test_the_place_of_a_waiter_whose_node_has_died_lapses(story):
    ask(story, story.followers[0], "dead", ttl_ms=9000, wait_ms=100)
    story.world.run_for(20)
    answers = ask(story, story.leader, "alive", ttl_ms=1000, wait_ms=4000)
    story.followers[0].crash(loses_power=True, down_ms=5000)

    story.until(lambda: answers)

    assert holder_of(story) == "alive"
    assert isinstance(story.ask(ExtendLock(NAME, "dead")), Conflict)
