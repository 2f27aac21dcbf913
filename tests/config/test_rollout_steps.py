"""Rollouts of several keys and steps in an application. tests/full/test_drills.py uses real servers."""

import subprocess
import sys
import threading

import pytest
from django.core.exceptions import ValidationError
from django.core.handlers.exception import convert_exception_to_response
from django.http import HttpResponse
from django.urls import ResolverMatch
from msgspec.structs import replace

from raftstore.config import Config, ConfigMiddleware, Flag, pinned, report_failure
from raftstore.config.middleware import pinned_task
from raftstore.config.mirror.memory import current_pin, memory
from raftstore.config.mirror.open_requests import OpenRequests
from raftstore.config.reports.reporter import Reporter
from raftstore.config.tasks import describe_sender
from raftstore.model.api.canaries import CanaryOptions
from raftstore.model.canary_log import CanaryLog
from raftstore.model.flags.edits import FlagEdit
from tests.cluster.harness import ROOT, wait_until
from tests.config.test_tasks import as_task

DYING = """
import os, sys
from pathlib import Path
from raftstore.config.mirror.open_requests import OpenRequests
from raftstore.model.canary_log import Visit

(requests := OpenRequests()).open(Path(sys.argv[1]), "victim")
for visitor in (0, 5, 2**48 - 1):
    requests.add(visitor, Visit(visitor, 2, True, 0))
requests.remove(5)
print(flush=True)
sys.stdin.read()
"""


def wait_to_take_part():
    wait_until(lambda: memory.canaries and memory.known_canaries)


@pytest.fixture
def roll_out(store, prefix):
    def roll_out(values, *, waits=True, **options):
        values = {f"{prefix}/{name}": value for name, value in values.items()}
        store.start_rollout(values, CanaryOptions(**{"steps": (50,), "seconds": 60} | options))
        if waits:
            wait_to_take_part()
        return lambda: store.canary(min(values))

    return roll_out


def page(rf, read, pk=None, tenant=None):
    """What `read` gives in a request of that user."""
    request, seen = rf.get("/"), []
    request.user, request.tenant = type("User", (), {"pk": pk}), tenant
    ConfigMiddleware(lambda request: seen.append(read(request)) or HttpResponse())(request)
    return seen[0]


def test_a_visitor_gets_all_values_or_none_also_where_only_some_are_declared(
    shop, roll_out, restart, prefix, rf
):
    assert shop.a == 0
    roll_out({"a": 1, "b": 1})
    both = [page(rf, lambda _: (shop.a, shop.b), pk) for pk in range(1, 50)]

    other = restart(prefix, "b")
    assert other.b == 0
    wait_to_take_part()

    assert set(both) == {(0, 0), (1, 1)}
    assert [page(rf, lambda _: other.b, pk) for pk in range(1, 50)] == [b for _, b in both]


@pytest.mark.parametrize("keep", [False, True])
def test_the_end_of_a_rollout_does_not_separate_its_values(shop, roll_out, store, prefix, keep):
    @pinned()
    def outlives_it():
        if shop.a == (not keep):
            store.end_canary(f"{prefix}/a", keep=keep)
            wait_until(lambda: not memory.canaries)
            return shop.a, shop.b
        return None

    assert shop.a == 0
    roll_out({"a": 1, "b": 1})

    assert wait_until(outlives_it) == (not keep, not keep)


def test_a_flag_stays_with_the_settings_of_its_rollout(store, prefix, roll_out):
    class Shop(Config, prefix=prefix):
        f = Flag()
        size: int = 0

    @pinned()
    def task(first):
        return Shop().f.enabled_for(first), Shop().size, Shop().f.enabled_for(first + 1)

    assert Shop().size == 0
    roll_out({"f": True, "size": 1})

    assert {task(pk) for pk in range(1, 50)} == {(False, 0, False), (True, 1, True)}
    assert all(task(pk) == task(pk) for pk in range(1, 50))


def test_an_exclusion_takes_effect_and_the_rollout_goes_on(store, prefix, roll_out):
    class Shop(Config, prefix=prefix):
        f = Flag()

    def everyone():
        return {pk for pk in range(1, 50) if pinned()(Shop().f.enabled_for)(pk)}

    store.set_schema(f"{prefix}/f", Shop().f.field.schema)
    assert not Shop().f
    roll_out({"f": True})
    excluded = min(before := everyone())

    store.edit_flag(f"{prefix}/f", FlagEdit("exclude", attribute="id", values=(excluded,)))

    wait_until(lambda: everyone() == before - {excluded})


def test_clean_sees_all_new_values_together(store, prefix, roll_out):
    class Seats(Config, prefix=prefix):
        low: int = 1
        high: int = 10

        def clean(self):
            if self.low > self.high:
                raise ValidationError("The limits cross.")

    assert Seats().low == 1
    roll_out({"low": 20, "high": 30})
    wait_until(pinned()(lambda: Seats().low == 20))

    rollout = roll_out({"low": 6, "high": 5}, waits=False)
    wait_until(lambda: rollout().state == "rolled_back")
    assert "The limits cross." in rollout().reason


def test_a_rollout_by_tenant_picks_whole_tenants(shop, roll_out, rf, settings):
    settings.RAFTSTORE_CONTEXT = lambda request: {"tenant": request.tenant}
    assert shop.a == 0
    roll_out({"a": 1}, by="tenant")

    def seen_in(tenant):
        return frozenset(page(rf, lambda _: shop.a, pk, tenant) for pk in range(1, 20))

    assert {seen_in(f"t{number}") for number in range(40)} == {frozenset([0]), frozenset([1])}
    assert seen_in(None) == {0}


def test_a_step_adds_visitors_but_changes_no_request_or_task_under_way(shop, roll_out, rf, monkeypatch):
    def everyone():
        return {pk for pk in range(1, 200) if page(rf, lambda _: shop.a, pk)}

    def outlast_the_step(_):
        before = shop.a, describe_sender()
        take = CanaryLog.take
        monkeypatch.setattr(CanaryLog, "take", lambda log, got, *at: take(log, replace(got, step=2), *at))
        wait_until(lambda: all(canary.log.step == 2 for canary in memory.canaries.values()))
        return *before, shop.a

    assert shop.a == 0
    roll_out({"a": 1}, steps=(20, 99.99))
    first = everyone()

    before, sender, after = page(rf, outlast_the_step, min(set(range(1, 200)) - first))

    assert (before, after, as_task(sender, lambda: shop.a)) == (0, 0, 0)
    assert set() < first < everyone()


@pytest.mark.parametrize("is_read_first", [True, False])
def test_a_reported_failure_counts_once_whatever_the_status(shop, roll_out, rf, is_read_first):
    def view(_):
        if is_read_first:
            assert shop.a is not None
        report_failure("The total is negative.")
        report_failure("So is the tax.")
        return shop.a

    assert shop.a == 0
    rollout = roll_out({"a": 1})

    page(rf, view)
    page(rf, lambda _: report_failure("It reads nothing."))

    found = wait_until(lambda: (found := rollout()).new.requests + found.old.requests and found)
    assert (found.new.requests + found.old.requests, found.new.failures + found.old.failures) == (1, 1)


@pytest.mark.parametrize("cause", ["KeyError", "status 503"])
def test_a_verdict_names_the_view_and_how_it_failed(shop, roll_out, rf, cause):
    def view(request):
        request.resolver_match = ResolverMatch(view, (), {}, route="items/<int:pk>")
        if shop.a and cause == "KeyError":
            raise KeyError("a value")
        return HttpResponse(status=503 if shop.a else 200)

    def verdict():
        for _ in range(50):
            ConfigMiddleware(convert_exception_to_response(view))(rf.get("/"))
        return rollout().reason

    assert shop.a == 0
    rollout = roll_out({"a": 1})

    reason = wait_until(verdict)

    assert f"{cause} in /items/<int:pk>" in reason and "a value" not in reason


def test_reporting_a_failure_does_nothing_elsewhere(shop, settings):
    settings.RAFTSTORE_OFFLINE = True

    report_failure("Outside a request.")
    with pinned():
        report_failure("In no rollout.")
        assert (shop.a, current_pin.get().participant) == (0, None)


def test_requests_are_timed_by_their_route_and_tasks_by_their_name(shop, roll_out, rf, monkeypatch):
    def view(request):
        request.resolver_match = ResolverMatch(view, (), {}, route="items/<int:pk>")
        return shop.a

    assert shop.a == 0
    roll_out({"a": 1})
    names = []
    monkeypatch.setattr(CanaryLog, "end", lambda log, request, now_s, name: names.append(name))

    page(rf, view)
    with pinned_task("shop.tasks.bill"):
        pinned()(lambda: shop.a)()

    assert names == ["/items/<int:pk>", "shop.tasks.bill"]


def test_one_survivor_learns_whom_a_killed_process_was_serving(tmp_path):
    first, second = OpenRequests(), OpenRequests()
    first.open(tmp_path / "canary", "first"), second.open(tmp_path / "canary", "second")
    command = [sys.executable, "-c", DYING, tmp_path / "canary"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as victim:
        victim.stdout.readline()
        assert first.collect_dead() == {}
        victim.kill()

    assert sorted(first.collect_dead()["victim"]) == [(0, 2), (2**48 - 1, 2)]
    assert second.collect_dead() == {}


def test_after_an_exclusion_the_new_rules_are_fetched_before_a_report_is_due(
    one_node, store, prefix, roll_out, monkeypatch
):
    class Shop(Config, prefix=prefix):
        new = Flag()

    def never_due(reporter):
        is_pausing.set()
        wait_until(lambda: reporter._is_urgent.is_set() or reporter._is_over())
        return not reporter._is_over()

    one_node.manage_here("raft_config", "check", "--publish")
    assert not Shop().new
    roll_out({"new": True})
    [canary], is_pausing = memory.canaries.values(), threading.Event()
    monkeypatch.setattr(Reporter, "_pause", never_due)
    wait_until(lambda: is_pausing.is_set() and not canary.report_now.is_set())

    store.edit_flag(Shop.new.key, FlagEdit("exclude", attribute="id", values=("ann",)))

    wait_until(lambda: any(b"ann" in bytes(new.raw) for new in canary.offered.values()))
