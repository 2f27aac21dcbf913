"""The nodes' memory of workers and their reads, with the time in the test's hands."""

import pytest

from raftstore.model.api.reports import ProcessReport, ReportReceipt, SendReport
from raftstore.model.errors import Overloaded
from raftstore.node.driver.workers.roster import IDLE_REPORTS_PER_S, Roster
from raftstore.node.lifecycle.origin import Origin
from raftstore.raft.membership import Membership
from raftstore.state.backups import RESTORES, AcceptRestores, Restore
from raftstore.state.upgrades import RaiseVersion
from raftstore.state.workers import WORKERS
from tests.state.applying import Applying


class Fleet(Applying):
    def __init__(self, **options):
        super().__init__(**options)
        self.entries, self.number = 0, 0
        self.restart()

    def restart(self):
        self.started_ms, self.roster = self.time_ms, Roster(lambda: self.time_ms)
        self.roster.lead(self.state, 0)

    @property
    def now_ms(self):
        return self.time_ms - self.started_ms

    def report(self, pid, revision=0, keys=("shop/a", "shop/b"), number=None, author="token:app", **fields):
        self.number += 1
        process = ProcessReport(
            id=str(pid), pid=pid, build="b", release="r", declarations="d", keys=keys and list(keys), **fields
        )
        sent = SendReport("w", self.number if number is None else number, revision=revision, process=process)
        self.roster.take(self.state, author, sent, receipt := ReportReceipt([], 5), self.now_ms)
        return receipt

    def after(self, seconds):
        self.time_ms += seconds * 1000
        if record := self.roster.plan_record(self.state, self.now_ms, self.time_ms):
            self.entries += 1
            self.do(record)

    def wait(self, revision=5):
        page = self.roster.list_workers(self.state, ["shop/a"], revision, "", 100, self.now_ms)
        return page.in_effect or {item.pid: item.state for item in page.items}

    def reads(self):
        return {item.key: item for item in self.roster.list_reads(self.state, [""], "", 100).items}


@pytest.fixture
def fleet():
    return Fleet()


@pytest.mark.parametrize("size", [1, 100])
def test_reads_and_arrivals_add_one_entry_a_minute_and_a_quiet_fleet_adds_none(fleet, size):
    for second in range(300):
        for pid in range(size):
            fleet.report(pid, reads={"shop/a": 0})
        fleet.report(1000 + second)
        fleet.report(999 + second, has_left=True)
        fleet.after(1)
        if second % 45 == 44:
            fleet.restart()
    assert fleet.entries == 5

    for _ in range(20):
        entries = fleet.entries
        fleet.report(0)
        fleet.after(60)
    assert fleet.entries == entries


def test_a_silent_worker_is_never_done_and_is_forgotten_after_five_minutes(fleet):
    fleet.report(1, revision=5)
    assert fleet.wait() is True

    fleet.after(299)
    assert fleet.wait() == {1: "silent"}

    fleet.after(61)
    assert fleet.wait() is True and not fleet.state[WORKERS]


def test_after_a_restart_a_new_worker_does_not_stand_in_for_a_missing_one(fleet):
    fleet.report(1, revision=5)
    fleet.after(1)

    fleet.restart()
    fleet.report(2, revision=5)
    fleet.after(10)
    fleet.report(2, revision=5)

    assert fleet.wait() == {1: "silent"}
    assert fleet.report(1, revision=5, keys=None).wants_all
    fleet.report(1, revision=5)
    assert fleet.wait() is True


def test_a_restarted_leader_gives_unsaved_workers_time_to_return(fleet):
    fleet.report(1)
    fleet.after(1)
    fleet.report(2)

    fleet.restart()
    fleet.report(1, revision=5)

    assert fleet.wait() == {}


def test_workers_have_time_to_report_once_the_cluster_is_upgraded():
    fleet = Fleet(version=2)
    fleet.roster.take(fleet.state, "token:app", SendReport("w", 1), ReportReceipt([], 5), fleet.now_ms)
    fleet.do(RaiseVersion(3))
    assert fleet.wait() == {}

    fleet.after(8)
    assert fleet.wait() is True


def test_no_wait_succeeds_while_a_full_roster_turns_workers_away(fleet, monkeypatch):
    monkeypatch.setattr("raftstore.node.driver.workers.roster.MAX_WORKERS", 2)
    fleet.report(1, revision=5)
    with pytest.raises(Overloaded):
        fleet.report(2)

    assert fleet.wait() == {}


def test_no_wait_succeeds_while_workers_may_refuse_a_restore(fleet):
    fleet.state.set(RESTORES, "lost", Restore(0, 1))
    assert fleet.wait() == {}

    fleet.do(AcceptRestores())
    assert fleet.wait() is True


def test_a_worker_that_holds_lost_revisions_is_behind(fleet):
    fleet.state.set(RESTORES, "lost", Restore(0, 5))
    fleet.state.summary.floor_revision = 1000
    for pid, revision in enumerate((5, 6, 1000)):
        fleet.report(pid, revision=revision)

    listed = fleet.roster.list_workers(fleet.state, [""], None, "", 10, fleet.now_ms).items

    assert [each.state for each in listed] == ["ok", "behind", "ok"]


def test_the_time_since_a_restored_backup_does_not_count_as_unread(fleet):
    fleet.report(1, reads={"shop/a": 0})
    fleet.after(1)
    fleet.time_ms += 40 * 86_400_000

    Origin("restored", Membership(), fleet.time_ms).restore(fleet.state)
    fleet.restart()
    fleet.report(1)

    assert [item.unread_s for item in fleet.reads().values()] == [0, 0]
    assert fleet.reads()["shop/a"].last_read_at


def test_a_late_report_undoes_neither_a_later_one_nor_a_departure(fleet):
    fleet.report(1, revision=5, overrides=["shop/a"], number=2)
    fleet.report(1, revision=5, number=1)
    assert fleet.wait() == {1: "overrides"}

    fleet.report(1, has_left=True, number=4)
    fleet.report(1, number=3)
    assert fleet.wait() is True


def test_a_larger_fleet_reports_less_often_and_is_listed_in_pages(fleet):
    receipts = [fleet.report(pid) for pid in range(2001)]

    assert receipts[-1].pause_s == 2000 / IDLE_REPORTS_PER_S
    first = fleet.roster.list_workers(fleet.state, [""], None, "", 1500, 0)
    rest = fleet.roster.list_workers(fleet.state, [""], None, first.next, 1500, 0)
    assert [item.pid for item in first.items + rest.items] == list(range(2001)) and rest.next is None


def test_a_key_is_unread_only_for_the_time_in_which_everyone_could_report_it(fleet):
    fleet.report(1)
    fleet.after(100)
    assert fleet.reads()["shop/a"].unread_s == 0

    fleet.report(1, reads={"shop/a": 30})
    assert [item.unread_s for item in fleet.reads().values()] == [30, 100]

    fleet.roster.note_unreported(["shop/b"])
    fleet.after(60)
    fleet.restart()
    fleet.report(1)
    assert [item.unread_s for item in fleet.reads().values()] == [90, 60]


def test_an_account_that_fills_its_share_holds_up_no_other(fleet, monkeypatch):
    monkeypatch.setattr("raftstore.node.driver.workers.roster.MAX_WORKERS", 4)
    blog = {"author": "token:blog", "keys": ["blog/a"]}
    fleet.report(1, **blog)
    fleet.report(2, **blog)
    with pytest.raises(Overloaded, match="2 of one account"):
        fleet.report(3, **blog)

    fleet.report(4, revision=5)
    assert fleet.wait() is True
    fleet.report(1, has_left=True, **blog)
    fleet.report(3, **blog)


def test_an_account_has_a_share_of_the_declared_keys(fleet, monkeypatch):
    monkeypatch.setattr("raftstore.node.driver.workers.roster.MAX_DECLARED_KEYS", 4)
    for build in "xyz":
        fleet.roster._declare(fleet.state, ("token:blog", build), ["blog/a", "blog/b"])

    fleet.report(1, revision=5)

    assert fleet.wait() is True


def test_a_new_leader_awaits_the_builds_that_have_not_reported_to_it_yet_but_not_for_long(fleet):
    fleet.report(1)
    fleet.after(1)

    fleet.restart()

    assert fleet.roster.awaited_builds(["shop/a"], 9, fleet.now_ms) == ["b"]
    fleet.after(10)
    assert fleet.roster.awaited_builds(["shop/a"], 9, fleet.now_ms) == []
