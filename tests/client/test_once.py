"""`once`, offline and on a cluster."""

# ruff: noqa: F811

import asyncio
import os
import signal
import subprocess
import sys
import unittest
from datetime import UTC, date, datetime, time, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from celery import Celery
from django.test import override_settings

from raftstore.client import Conflict, Invalid
from raftstore.client.periods import period_at
from raftstore.config import jobs, once
from raftstore.state.once import TakePeriod, TakeRun
from tests.client.test_locks import FOR_YEARS, application, store  # noqa: F401
from tests.cluster.harness import ROOT, environment, wait_until
from tests.state.applying import Applying

DAY = timedelta(days=1)
ZONES = ["UTC", "Europe/London", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe"]


def ticks(zone, half_hour):
    at = time(half_hour // 2, half_hour % 2 * 30, tzinfo=ZoneInfo(zone))
    return [datetime.combine(date(2027, 1, 1) + day * DAY, at).timestamp() for day in range(365)]


@pytest.mark.parametrize("zone", ZONES)
def test_a_daily_job_runs_365_times_at_every_half_hour_with_clocks_two_seconds_apart(zone, monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(jobs, "time", SimpleNamespace(time=lambda: clock.now))
    monkeypatch.setattr(jobs, "is_offline", lambda: True)
    monkeypatch.setattr(jobs, "current_test", lambda: clock)

    with override_settings(TIME_ZONE=zone):
        for half_hour in range(48):
            job, runs = once(f"jobs/{half_hour}", every=DAY)(lambda: 1), []
            for day, tick in enumerate(ticks(zone, half_hour)):
                # One worker is slow and one is fast, and they take turns to be first.
                for skew in (-2, 2) if day % 2 else (2, -2):
                    clock.now = tick + skew
                    runs.append(job())
            assert runs == [1, None] * 365, half_hour


def claim(log, now, zone, arguments=""):
    log.time_ms, period = round(now * 1000), period_at(now, 86400, ZoneInfo(zone))
    job = f"job/{arguments}" if arguments else "job"
    return not isinstance(
        log.do(TakeRun("job", job, int(period.start * 1000), int(period.end * 1000), "")), Conflict
    )


def claim_as_0_2_0(log, now):
    log.time_ms = round(now * 1000)
    return not isinstance(log.do(TakePeriod("job", 86_400_000, int(now // 86400))), Conflict)


@pytest.mark.parametrize("zone", ZONES)
def test_the_cluster_grants_each_day_once(zone):
    log = Applying()

    assert [claim(log, tick + skew, zone) for tick in ticks(zone, 0) for skew in (-2, 2)] == [
        True,
        False,
    ] * 365


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("version", [2, 3])
def test_a_claim_of_0_2_0_counts_in_the_period_of_the_upgrade_and_no_longer(zone, version):
    for half_hour in range(48):
        log, (today, tomorrow, *_) = Applying(), ticks(zone, half_hour)
        log.state.summary.version = version
        assert claim_as_0_2_0(log, today)
        log.state.summary.version = 3

        assert not claim(log, today + 1, zone) and not claim(log, today + 1, zone, "tenant=a")
        assert claim(log, tomorrow - 2, zone)
        assert not claim_as_0_2_0(log, tomorrow + 1)


def test_each_set_of_arguments_is_a_job(application, prefix):
    @once(prefix, every=FOR_YEARS)
    def digest(tenant="all", **more):
        return tenant

    calls = [digest(), digest("all"), digest("a"), digest(tenant="a"), digest("b/ \n"), digest("a", page=[1])]

    assert calls == ["all", None, "a", None, "b/ \n", "a"]
    with pytest.raises(TypeError, match="by="):
        digest(datetime.now(UTC))


def test_by_names_the_arguments_that_matter(application, prefix):
    digest = once(prefix, every=FOR_YEARS, by=["tenant"])(lambda tenant, now: tenant)

    assert [digest(tenant, object()) for tenant in "aab"] == ["a", None, "b"]


def test_mistakes_are_refused_at_import():
    with pytest.raises(Invalid, match="time zone"):
        once("job", every=DAY, tz="Europe/Londn")
    with pytest.raises(TypeError, match="tenat"):
        once("job", every=DAY, by=["tenat"])(lambda tenant: None)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("retry", "expected"), [(False, [None, None]), (True, ["done", None])])
def test_only_with_retry_does_a_failure_give_the_period_back(application, prefix, retry, expected, is_async):
    def work():
        return next(steps)()

    async def awork():
        return work()

    steps = iter([lambda: 1 / 0, lambda: "done"])
    job = once(prefix, every=FOR_YEARS, retry=retry)(awork if is_async else work)
    call = (lambda: asyncio.run(job())) if is_async else job

    with pytest.raises(ZeroDivisionError):
        call()
    assert [call(), call()] == expected


def test_a_run_that_dies_gives_its_period_back(store, shared_cluster, prefix):
    program = f"""
import functools, os, signal
from raftstore.config import jobs, once
jobs.lock = functools.partial(jobs.lock, ttl=1)
once({prefix!r}, every={FOR_YEARS!r}, tz="UTC", retry=True)(lambda: os.kill(os.getpid(), signal.SIGKILL))()
"""
    env = environment(**shared_cluster.env, PYTHONPATH=os.fspath(ROOT))
    dead = subprocess.run([sys.executable, "-c", "import datetime" + program], env=env)
    assert dead.returncode == -signal.SIGKILL

    with override_settings(**shared_cluster.env, RAFTSTORE_OFFLINE=False):
        wait_until(once(prefix, every=FOR_YEARS, tz="UTC", retry=True)(lambda: True))
    assert [item.running for item in store.once_claims(prefix)] == [False]


@pytest.mark.parametrize("retry", [False, True])
def test_a_celery_retry_runs_or_fails_loudly(application, prefix, retry):
    @Celery(set_as_current=False).task(bind=True, name=prefix, autoretry_for=[OSError], shared=False)
    @once(prefix, every=FOR_YEARS, retry=retry)
    def report(self):
        if not self.request.retries:
            raise OSError
        return "sent"

    outcome = report.apply().result

    assert outcome == "sent" if retry else "retry=True" in outcome.detail


def test_a_claim_can_be_listed_and_reset(store, shared_cluster, prefix):
    def command(*args):
        line = [sys.executable, "-m", "raftstore", "raft_config", "once", *args]
        return subprocess.check_output(line, env=environment(**shared_cluster.env), cwd=ROOT, text=True)

    digest = once(prefix, every=FOR_YEARS)(lambda tenant: tenant)
    with override_settings(**shared_cluster.env, RAFTSTORE_OFFLINE=False):
        assert [digest("a"), digest("b")] == ["a", "b"]
        assert f"{prefix}/tenant=a" in command("list", prefix)

        command("reset", f"{prefix}/tenant=a")

        assert [digest("a"), digest("b")] == ["a", None]
    assert any(item.action == "once.reset" for item in store.audit())


@override_settings(RAFTSTORE_OFFLINE=True)
def test_each_test_starts_without_claims():
    class Tests(unittest.TestCase):
        def runTest(self):
            runs.extend([job(), job()])

    runs, job = [], once("jobs/tested", every=FOR_YEARS)(lambda: "ran")
    Tests().run(), Tests().run()

    assert runs == ["ran", None] * 2
