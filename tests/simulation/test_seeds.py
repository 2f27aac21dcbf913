import gc
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.mutants import MUTANTS, hunt
from tests.simulation.run import UNCOMMON, simulate
from tests.simulation.world import World


def run_module(*args, **variables):
    command = [sys.executable, "-m", "tests.simulation", *args]
    root, env = Path(__file__).parents[2], os.environ | variables
    return subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, check=True).stdout


def test_three_hundred_seeds_break_no_promise_and_reach_the_uncommon_situations():
    results = [simulate(seed) for seed in range(300)]
    reached = sum((result.reached for result in results), Counter())

    assert [str(result) for result in results if result.failure] == []
    assert [situation for situation in UNCOMMON if not reached[situation]] == []


@pytest.mark.parametrize("seed", [287977336, 288020963])
def test_a_removal_may_commit_in_the_turn_that_proposes_a_promotion(seed):
    assert not simulate(seed).failure


def test_a_failed_snapshot_is_made_again_soon_when_the_quorum_needs_it():
    assert not simulate(784430012).failure


def test_a_snapshot_whose_chunks_overtake_each_other_arrives_soon():
    assert not simulate(696603974).failure


def test_the_way_out_of_a_torn_tail_works_when_a_wiped_nodes_promotion_is_not_committed():
    assert not simulate(197700345).failure


def test_repeated_withdrawals_do_not_keep_a_slow_node_behind():
    assert not simulate(716648336).failure


def test_a_handover_to_a_frozen_node_is_given_up_once_the_round_trips_are_short_again():
    assert not simulate(422543413).failure


@pytest.mark.parametrize("seed", [19857, 30132])
def test_a_leader_with_a_fast_clock_still_waits_for_a_canarys_hanging_requests(seed):
    assert not simulate(seed).failure


@pytest.mark.parametrize("seed", [119772560, 119788451])
def test_a_node_that_owes_many_withdrawals_still_catches_up(seed):
    assert not simulate(seed).failure


def test_a_lapsed_waiter_is_passed_over_by_an_entry_that_sets_the_time_back():
    assert not simulate(119740247).failure


def test_finished_seeds_are_freed():
    def worlds():
        gc.collect()
        return sum(type(each) is World for each in gc.get_objects())

    before = worlds()
    for seed in range(10):
        simulate(seed)

    assert worlds() <= before


def test_a_seed_replays_exactly_whatever_the_hash_seed():
    seed = next(seed for seed in range(300) if simulate(seed).reached["node replaced"])
    first, second = (run_module("--seed", str(seed), PYTHONHASHSEED=number) for number in "12")

    assert first == second
    assert " is leader in term " in first
    assert simulate(seed, trace=lambda _: None) == simulate(seed)


def test_a_timed_run_prints_its_count_of_seeds():
    assert " seeds, 0 failed." in run_module("--minutes", "0.005", "--jobs", "1", "--first-seed", "0")


@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutant_still_fits_the_code(name):
    function = MUTANTS[name].function
    original = function.__code__
    with MUTANTS[name].planted():
        assert function.__code__ is not original
    assert function.__code__ is original


@pytest.mark.parametrize("name", ["the WAL is not synced", "a repeated forward is appended again"])
def test_a_planted_bug_is_reported_with_its_seed(name):
    found = hunt(name, max_seeds=300)

    assert f"--seed {found.seed}" in str(found)
