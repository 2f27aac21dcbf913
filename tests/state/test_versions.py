"""What applies differently from version 2 on. Version 1 keeps its faults, so that replicas stay the same."""

from contextlib import closing

import pytest

from raftstore.model.errors import Compacted
from raftstore.state import revisions, secrets
from raftstore.state.actions import Stale
from raftstore.state.documents import ENCRYPTED, KeyOp
from raftstore.state.history import Note
from raftstore.state.keys import FinishTemporary, WriteKeys
from raftstore.state.machine import RECEIPT_MS
from raftstore.state.schedules import Schedule
from raftstore.state.schemas import SetSchema
from raftstore.state.timers import FireTimers, plan_firing
from raftstore.state.upgrades import RaiseVersion
from raftstore.storage import checkpoint as checkpoints
from raftstore.storage import database, history
from raftstore.storage.checkpoint import Checkpoint
from tests.state.applying import Applying

DAY_MS = 86_400_000


def fire(log, time_ms):
    log.time_ms = time_ms
    log.do(plan_firing(log.state, time_ms, lambda _, value: ENCRYPTED + value) or FireTimers())


def set_schema(log, schema):
    summary = log.state.summary
    log.do(SetSchema("a", schema, summary.revision, summary.schedule_stamp))


@pytest.mark.parametrize(("version", "value"), [(1, b"2"), (2, b"1")])
def test_an_entry_from_a_clock_that_was_a_day_ahead_holds_no_timer_back(version, value):
    log = Applying(version)
    log.put("a", b"1")
    log.time_ms += DAY_MS
    log.put("a", b"2", ttl_ms=1000)
    fire(log, 2000)
    assert log.values == {"a": b"2"}

    fire(log, 3000)

    assert log.values == {"a": value}


def test_receipts_last_their_time_across_a_step_back_and_no_longer():
    log, write = Applying(), WriteKeys([KeyOp("a", b"1")], 0)
    log.time_ms = DAY_MS
    log.do(write, receipt=(b"key", b""))
    log.time_ms = 1000
    log.do(Note("", ""))
    log.time_ms += RECEIPT_MS
    assert log.do(write, receipt=(b"key", b"")) == 1

    log.time_ms += 1

    assert log.do(write, receipt=(b"key", b"")) == 2


@pytest.mark.parametrize(("version", "stored"), [(1, b"1"), (2, ENCRYPTED + b"1")])
def test_a_plain_scheduled_value_is_encrypted_if_its_key_has_become_secret(version, stored):
    log = Applying(version)
    log.do(Schedule(KeyOp("a", b"1"), 0, 2000))
    log.put("a", ENCRYPTED + b"2", secret=True)

    fire(log, 2000)

    assert log.values == {"a": stored}


def test_a_plain_way_back_waits_for_the_entry_that_brings_it_encrypted():
    log = Applying()
    log.put("a", b"1")
    log.put("a", ENCRYPTED + b"2", secret=True, ttl_ms=5)
    log.time_ms = 2000
    log.do(FireTimers())
    assert isinstance(log.do(FinishTemporary("a")), Stale)
    assert log.values == {"a": ENCRYPTED + b"2"}

    fire(log, 2000)

    assert log.values == {"a": ENCRYPTED + b"1"}


def test_what_a_write_only_schema_covered_stays_secret_without_it():
    log = Applying()
    revision = log.put("a/old", b"1")
    set_schema(log, b'{"writeOnly":true}')
    assert secrets.is_secret(log.state, "a/old")

    set_schema(log, None)

    assert secrets.is_secret(log.state, "a/old") and secrets.was_secret(log.state, "a/old", revision)
    assert not secrets.is_secret(log.state, "a/new")
    assert isinstance(log.put("a/old", b"2"), Stale)
    assert not secrets.was_secret(log.state, "a/old", log.put("a/old", b"2", secret=False))


def test_only_the_latest_deletions_are_remembered_also_after_a_restart(monkeypatch, tmp_path):
    monkeypatch.setattr(revisions, "MAX_DELETIONS", 3)
    log = Applying(1)
    for number in range(6):
        log.put(f"a/{number}", b"1")
        log.put(f"a/{number}", None)
    assert len(log.state.keys.deleted) == 6

    log.do(RaiseVersion(2))

    assert list(log.state.keys.deleted) == ["a/3", "a/4", "a/5"]
    assert isinstance(log.put("c", b"1", prefix_checks=(("b", 5),)), Compacted)
    assert log.put("c", b"1", prefix_checks=(("b", 6),)) == 13
    with closing(Checkpoint(tmp_path / "db", create=True)) as checkpoint:
        checkpoint.save(*log.state.take_delta())
        assert checkpoint.load().keys.deleted == log.state.keys.deleted


def test_a_migration_that_is_cut_off_leaves_the_file_of_version_1(monkeypatch, tmp_path):
    log, path = Applying(1), tmp_path / "db"
    log.put("a", b"1", ttl_ms=50)
    with closing(Checkpoint(path, create=True)) as checkpoint:
        checkpoint.save(*log.state.take_delta())
        log.do(RaiseVersion(2))
        summary, delta = log.state.take_delta()
        with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
            patched.setattr(checkpoints, "_save_marks", lambda *_: 1 / 0)
            checkpoint.save(summary, delta)
        with database.reading(path) as db:
            assert (database.version_of(db), "expiries" in db.table_names()) == (1, False)
        assert checkpoint.load().summary.version == 1

        checkpoint.save(summary, delta)

        with database.reading(path) as db:
            assert (database.version_of(db), history.expiry(db, "a", 1).due_ms) == (2, 1050)
