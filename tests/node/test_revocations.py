"""What the backup location records of changed accounts, and what a restore makes of it."""

import asyncio
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

from raftstore.model.rights import Rights
from raftstore.node.backups import revocations
from raftstore.node.backups.catalog import Heartbeat
from raftstore.node.backups.location import Location
from raftstore.node.lifecycle.origin import Origin
from raftstore.raft.membership import Membership
from raftstore.state.accounts import ACCOUNTS, AccountRecord, SetAccount
from tests.state.applying import Applying

A, B, C = "a" * 16, "b" * 16, "c" * 16
NAMES = {"token:one", "token:two", "user:ann"}


@pytest.fixture
def location(tmp_path):
    return Location(str(tmp_path))


def backup():
    log = Applying()
    log.state.summary.cluster_id = A
    for name in sorted(NAMES):
        log.do(SetAccount(name, AccountRecord(name, Rights(admin=True)), 0, "create"))
    return log


def restored(location, *cluster_ids):
    log = backup()
    for cluster_id in cluster_ids:
        revoked = asyncio.run(revocations.since(location, log.state))
        Origin(cluster_id, Membership(), log.time_ms).restore(log.state, revoked)
    return log


def change(location, log, name, **fields):
    """Without fields, it deletes the account. Returns the work of recording that."""
    old = log.state[ACCOUNTS][name]
    log.do(SetAccount(name, replace(old, **fields) if fields else None, old.stamp, "update"))
    return revocations.record(location, log.state, name, old.created)


@pytest.mark.parametrize(("first_ms", "left"), [(70, {"user:ann"}), (35, {"user:ann", "token:two"})])
def test_a_revocation_in_a_later_cluster_counts_unless_that_was_a_copy(location, first_ms, left):
    beats = {A: Heartbeat(0, 5), B: Heartbeat(30, 40, (A,)), C: Heartbeat(first_ms, 80, (A, B))}
    for cluster_id, heartbeat in beats.items():
        asyncio.run(location.put_heartbeat(cluster_id, heartbeat))
    asyncio.run(change(location, backup(), "user:ann", rights=Rights(read=("",))))
    asyncio.run(change(location, second := restored(location, B), "user:ann", rights=Rights(read=("b",))))
    asyncio.run(change(location, second, "token:one"))
    asyncio.run(change(location, restored(location, B, C), "token:two"))

    accounts = restored(location, "new").state[ACCOUNTS]

    assert (set(accounts), accounts["user:ann"].rights) == (left, Rights(read=("b",)))


def test_a_slow_record_does_not_replace_a_later_one(location, monkeypatch):
    log, put = backup(), location.put
    monkeypatch.setattr(revocations, "WAIT_S", 60)

    async def overtaken(path, content):
        location.put = put
        await change(location, log, "user:ann")
        await put(path, content)

    location.put = overtaken
    asyncio.run(change(location, log, "user:ann", epoch="logged out"))

    assert set(restored(location, B).state[ACCOUNTS]) == NAMES - {"user:ann"}


def test_a_directory_that_hangs_holds_up_nothing_else_and_the_log_says_so(location, monkeypatch, caplog):
    answers, has_answered = threading.Event(), threading.Event()

    def hang(path):
        answers.wait(30)
        has_answered.set()

    async def revoke():
        with monkeypatch.context() as patched:
            patched.setattr(Path, "is_dir", hang)
            await change(location, backup(), "token:one")
        assert not has_answered.is_set()
        answers.set()

    monkeypatch.setattr(revocations, "WAIT_S", 0.05)
    asyncio.run(revoke())

    assert "could not record the change to token:one" in caplog.text
