"""The leader's verdicts, with the time in the test's hands."""

from random import Random

import pytest

from raftstore.model.api.canaries import CanaryOptions
from raftstore.model.api.reports import CanaryReport, SendReport
from raftstore.model.canary_log import CanaryLog
from raftstore.model.canary_statistics import VISITORS, has_doubtful_excess
from raftstore.model.facts import describe
from raftstore.model.limits import MAX_RUNNING_CANARIES
from raftstore.model.rights import Rights
from raftstore.node.driver.canaries.judge import REPORTS_PER_S, Judge
from raftstore.state.accounts import AccountRecord, SetAccount
from raftstore.state.canaries import CANARIES
from raftstore.state.canary_actions import StartCanary
from raftstore.state.documents import KeyOp
from raftstore.state.protections import ProtectionRecord, SetProtection
from raftstore.state.timers import FireTimers
from tests.state.applying import Applying

OLD = 2**47  # visitors from here on have the old value


class Court(Applying):
    def __init__(self):
        super().__init__()
        self.id, self.judge, self.number = self.start("a"), Judge(0, lambda _: []), 0

    def start(self, key):
        return self.do(StartCanary(KeyOp(key, b"2"), 0, 10, 1000, 100))

    def elect(self):
        self.judge = Judge(self.state.summary.position.index + 1, lambda _: [])

    def report(self, worker, report=None, may_vanish=False, author="token:app", **fields):
        self.number += 1
        report = report or CanaryReport(key="a", id=self.id, **fields)
        sent = SendReport(worker, self.number, [report], may_vanish=may_vanish)
        return self.judge.take(self.state, author, sent, self.time_ms)

    def after(self, seconds):
        self.time_ms += seconds * 1000
        self.do(FireTimers())
        if verdict := self.judge.plan_verdict(self.state, self.time_ms, None):
            self.do(verdict)
        return self.state[CANARIES]["a"].state


@pytest.fixture
def court():
    return Court()


def test_a_visitor_counts_once_in_the_whole_fleet_and_their_failures_are_no_evidence_of_health(court):
    for worker in "abcde":
        court.report(worker, requests=(0, 100), failures=(0, 100), failed=[7], failed_total=1, is_last=True)

    assert court.after(1) == "inconclusive"
    assert court.state[CANARIES]["a"].counts.new.failed_visitors == 1


@pytest.mark.parametrize("requests", [(0, 0), (9, 1)])
def test_a_canary_that_no_request_met_points_to_the_middleware(court, requests):
    court.report("a", requests=requests, is_last=True)

    assert court.after(1) == "inconclusive"
    assert ("ConfigMiddleware" in describe(court.state[CANARIES]["a"].reason)) == (requests == (0, 0))


def test_a_suspicion_too_weak_for_a_rollback_keeps_the_old_value(court):
    court.report("a", requests=(900, 110), failures=(0, 2), failed=[1, 2], failed_total=2, is_last=True)

    assert (court.after(1), court.values) == ("inconclusive", {})


@pytest.mark.parametrize(("new", "verdict"), [(28, "promoted"), (33, "inconclusive")])
def test_the_last_look_notices_a_small_rise_in_frequent_failures(court, new, verdict):
    failed = [*range(new), *range(OLD, OLD + 200 - new)]
    court.report("a", requests=(3600, 400), failed=failed, failed_total=200, is_last=True)

    assert court.after(1) == verdict


def test_the_last_look_allows_for_visitors_who_fail_in_every_step():
    random = Random(0)
    trials = ([(random.randrange(VISITORS), [40, 50, 60]) for _ in range(20)] for _ in range(2000))

    assert 0 < sum(map(has_doubtful_excess, trials)) <= 20


@pytest.mark.parametrize(("may_vanish", "verdict"), [(False, "inconclusive"), (True, "promoted")])
def test_a_silent_worker_holds_a_promotion_up_unless_it_is_a_task_queues_child(court, may_vanish, verdict):
    court.report("good", requests=(900, 100), is_last=True)
    court.report("gone", may_vanish=may_vanish)

    assert [court.after(1), court.after(5)] == ["running", verdict]


def test_a_new_leader_gets_every_failure_again_before_it_counts_the_successes(court):
    log = CanaryLog("a", court.id)

    def exchange():
        reply = court.report("w", log.report(court.time_ms / 1000))
        log.take(reply.canaries[0], reply.pause_s, 0, 0)

    exchange()
    for request, visitor in enumerate([*range(OLD, OLD + 300), *range(100)]):
        visit = log.begin(request, visitor, 0)
        log.end(request, 0)
        if visitor >= OLD:
            log.fail(visit)
    exchange()
    exchange()
    court.elect()
    assert court.after(1) == "running"
    for _ in range(2):
        exchange()
        assert court.after(3) == "running"

    exchange()

    assert court.after(1) == "promoted"
    assert court.state[CANARIES]["a"].counts.old.failed_visitors == 300


def test_a_new_leader_misses_the_workers_that_crashed_under_the_last(court):
    court.report("crashed")
    fleet = court.report("survivor").canaries[0].fleet
    court.elect()

    court.report("survivor", requests=(900, 100), fleet=fleet, is_last=True)

    assert [court.after(1), court.after(5)] == ["running", "inconclusive"]


def test_a_large_fleet_reports_less_often_and_failed_visitors_are_bounded(court):
    for number in range(2000):
        court.report(str(number), failed=list(range(OLD + number * 20, OLD + number * 20 + 20)))
    court.after(0)

    assert court.report("0").pause_s == 2000 / REPORTS_PER_S
    assert court.judge.counts()[court.id].old.failed_visitors == pytest.approx(40_000, rel=0.05)
    assert court.report("0").canaries[0].sampling == 32


def test_only_so_many_run_at_once_but_one_can_always_be_replaced(court):
    outcomes = [court.start(f"k{number}") for number in range(MAX_RUNNING_CANARIES)]

    assert "At most 50" in outcomes[-1].detail
    assert isinstance(court.start("a"), int)


def test_a_canary_forgets_its_value_once_the_key_is_deleted_or_encrypted(court):
    court.put("a", b"1")
    assert court.state[CANARIES]["a"].op.value == b"2"

    court.put("a", b"\0sealed", secret=True)

    assert court.state[CANARIES]["a"].op.value is None


def require_rollout(court):
    court.do(SetAccount("token:web", AccountRecord("", Rights(report=("a",))), 0, "create"))
    court.do(SetProtection("a", ProtectionRecord(rollout=CanaryOptions(10, 1, 100))))


@pytest.mark.parametrize(("author", "verdict"), [("token:web", "promoted"), ("token:app", "inconclusive")])
def test_only_a_token_that_may_report_promotes_a_required_rollout(court, author, verdict):
    require_rollout(court)
    court.report("a", author=author, requests=(900, 100), is_last=True)

    assert court.after(1) == verdict
    ended = court.state[CANARIES]["a"]
    assert ("report permission" in describe(ended.reason)) == (verdict == "inconclusive")
    assert ("came from token:web." in describe(ended.reason)) == (verdict == "promoted")
    assert ended.counts.new.requests == 100


@pytest.mark.parametrize(("harmed", "other"), [("token:web", "token:app"), ("token:app", "token:web")])
def test_any_token_rolls_a_required_rollout_back_and_none_can_hide_the_harm(court, harmed, other):
    require_rollout(court)
    court.report("a", author=other, requests=(900, 100), failed=list(range(OLD, OLD + 99)), failed_total=99)
    court.report("b", author=harmed, requests=(90, 10), failed=list(range(10)), failed_total=10)

    assert court.after(0) == "rolled_back"


def test_a_required_rollout_says_while_it_runs_that_no_token_may_report(court):
    def waits_for(author):
        court.report("a", author=author)
        court.after(1)
        return court.judge.counts()[court.id].waits_for

    require_rollout(court)

    assert "report permission" in waits_for("token:app")
    assert not waits_for("token:web")


def test_a_verdict_from_before_the_rollout_was_required_does_not_promote_it(court):
    court.report("a", requests=(900, 100), is_last=True)
    court.time_ms += 1000
    court.do(FireTimers())
    verdict = court.judge.plan_verdict(court.state, court.time_ms, None)
    assert verdict.verdict == "promoted"

    require_rollout(court)
    court.do(verdict)

    assert [court.after(0), court.after(10), court.values] == ["running", "inconclusive", {}]


def test_long_requests_that_come_and_go_are_no_evidence_against_a_harmless_value():
    def verdict(seed):
        court, random = Court(), Random(seed)
        for _ in range(300):
            court.report("a", hanging=[random.randrange(VISITORS) for _ in range(3)])
            if court.after(1) != "running":
                break
        return court.after(0)

    assert {verdict(seed) for seed in range(10)} == {"running"}


@pytest.mark.parametrize(("harm", "other"), [("failed", "hanging"), ("hanging", "failed")])
def test_failures_and_hanging_requests_do_not_hide_each_other(court, harm, other):
    everyone = list(range(0, VISITORS, VISITORS // 190))
    court.report("a", **{harm: [1, 2, 3, 4], other: everyone})

    assert court.after(0) == "rolled_back"


def test_a_worker_that_asks_a_new_leader_for_the_values_again_is_no_newcomer(court):
    court.elect()
    court.after(1)

    court.report("stays", requests=(900, 100), fleet=2, pause_s=0.4, is_last=True)
    court.report("asks again", wants_value=True, fleet=2, pause_s=0.4, is_last=True)

    assert court.after(5) == "promoted"
