"""The SQLite checkpoint, and its copies: snapshots and backups."""

import io
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from types import SimpleNamespace

import pytest

from raftstore.model.backups import with_digest
from raftstore.raft.log import Entry, Position
from raftstore.raft.membership import Membership
from raftstore.state import machine
from raftstore.state.commands import Command, encode_command
from raftstore.state.documents import OPERATOR, KeyOp, Keyring, Summary
from raftstore.state.history import CompactHistory
from raftstore.state.keys import WriteKeys
from raftstore.state.state import State
from raftstore.storage import database
from raftstore.storage.backup import read_backup
from raftstore.storage.checkpoint import ROWS_PER_SWEEP, Checkpoint, copy_database
from raftstore.storage.errors import Damage, StorageError


class Replica:
    def __init__(self, folder):
        folder.mkdir()
        self.checkpoint = Checkpoint(folder / "state.sqlite3", create=True)
        self.state = State(Summary("cluster", "", Membership(), Keyring(1, "", b"")))
        self.save()

    def apply(self, action):
        self.state.summary.position = position = Position(1, self.state.summary.position.index + 1)
        machine.apply(
            self.state, position.index, Entry(1, encode_command(Command(action, OPERATOR), 1), 0, 1)
        )

    def write(self, **values):
        self.apply(WriteKeys([KeyOp(key, value) for key, value in values.items()], 0))

    def save(self):
        self.checkpoint.save(*self.state.take_delta())

    def sql(self, statement):
        with closing(sqlite3.connect(self.checkpoint.path, isolation_level=None)) as db:
            return db.execute(statement).fetchall()


def values(state):
    return {key: record.value for key, record in state.keys.records.items()}


@pytest.fixture
def replica(tmp_path):
    replica = Replica(tmp_path / "a")
    replica.write(kept=b"1", changed=b"1", deleted=b"1")
    replica.write(changed=b"2", deleted=None)
    replica.save()
    with closing(replica.checkpoint):
        yield replica


def test_a_save_that_fails_half_way_leaves_data_and_position_as_they_were(replica):
    replica.sql("CREATE TRIGGER fails BEFORE UPDATE ON summary BEGIN SELECT raise(FAIL, 'full'); END")
    replica.write(changed=b"3")

    with pytest.raises(sqlite3.Error):
        replica.save()

    loaded = replica.checkpoint.load()
    assert (values(loaded), loaded.summary.position.index) == ({"kept": b"1", "changed": b"2"}, 2)
    assert replica.sql("SELECT count(*) FROM changes") == [(5,)]


def test_a_value_that_changed_on_disk_is_noticed(replica):
    replica.sql("UPDATE changes SET value = CAST('7' AS BLOB) WHERE key = 'kept'")

    with pytest.raises(Damage, match="does not match its checksum"):
        replica.checkpoint.load()


def test_a_file_that_is_no_database_is_damage(tmp_path):
    (path := tmp_path / "state.sqlite3").write_bytes(b"?" * 8192)

    with pytest.raises(Damage, match="Replace this node"):
        Checkpoint(path)


def test_a_sweep_in_several_steps_keeps_each_present_value_and_the_later_history(replica):
    for number in range(ROWS_PER_SWEEP + 10):
        replica.write(changed=b"%d" % number)
    replica.apply(CompactHistory(replica.state.summary.revision))
    replica.save()

    assert replica.checkpoint.sweep()
    assert values(replica.checkpoint.load()) == values(replica.state)
    assert not replica.checkpoint.sweep()

    assert values(replica.checkpoint.load()) == values(replica.state)
    assert replica.sql("SELECT key FROM changes ORDER BY id") == [("kept",), ("changed",), ("changed",)]


def test_a_compacted_value_is_in_no_file(replica):
    for value in (b"once in the clear", b"2", b"3"):
        replica.write(changed=value, neighbour=b"1")
        replica.save()
    replica.apply(CompactHistory(replica.state.summary.revision))
    replica.save()

    def is_on_disk():
        return any(b"in the clear" in file.read_bytes() for file in replica.checkpoint.path.parent.iterdir())

    assert is_on_disk()
    assert not replica.checkpoint.sweep()
    assert not is_on_disk()


def test_a_step_of_the_sweep_frees_a_bounded_size(replica, monkeypatch):
    monkeypatch.setattr("raftstore.storage.checkpoint.BYTES_PER_SWEEP", 25_000)
    for _ in range(10):
        replica.write(large=b"1" * 10_000)
    replica.apply(CompactHistory(replica.state.summary.revision))
    replica.save()

    left, has_more = [], True
    while has_more:
        has_more = replica.checkpoint.sweep()
        left += replica.sql("SELECT count(*) FROM changes WHERE key = 'large'")[0]

    assert left == [8, 6, 4, 2]
    assert values(replica.checkpoint.load()) == values(replica.state)


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_snapshot_replaces_the_checkpoint_whole_or_not_at_all(replica, tmp_path, is_cut):
    behind = Replica(tmp_path / "b")
    export = replica.checkpoint.export()
    for offset in range(0, export.size_bytes // (2 if is_cut else 1), 5000):
        behind.checkpoint.receive(offset, replica.checkpoint.read_export(offset, 5000), export.size_bytes)

    with closing(behind.checkpoint):
        if is_cut:
            with pytest.raises(Damage):
                behind.checkpoint.install()
        else:
            assert behind.checkpoint.install().summary.position == export.position
        assert values(behind.checkpoint.load()) == ({} if is_cut else values(replica.state))


def transfer(export, source, target):
    target.checkpoint.receive(0, source.checkpoint.read_export(0, export.size_bytes), export.size_bytes)


def test_a_snapshot_needs_no_copy_and_stays_as_it_was_through_writes_and_a_compaction(replica, tmp_path):
    behind, before, export = Replica(tmp_path / "b"), values(replica.state), replica.checkpoint.export()
    for _ in range(10):  # past the size at which SQLite moves its journal into the file
        replica.write(changed=b"3" * 1_000_000)
        replica.save()
    replica.apply(CompactHistory(replica.state.summary.revision))
    replica.save()
    while replica.checkpoint.sweep():
        pass

    with closing(behind.checkpoint):
        transfer(export, replica, behind)
        assert values(behind.checkpoint.install()) == before
        assert behind.sql("PRAGMA integrity_check") == [("ok",)]
    assert all(path.name.startswith("state.sqlite3") for path in tmp_path.glob("*/*"))
    replica.checkpoint.discard_export()
    assert (tmp_path / "a" / "state.sqlite3-wal").stat().st_size == 0


def test_a_snapshot_is_installed_only_after_the_readers_of_the_history(replica, tmp_path):
    behind = Replica(tmp_path / "b")
    transfer(replica.checkpoint.export(), replica, behind)

    with closing(behind.checkpoint), ThreadPoolExecutor(1) as pool:
        with database.reading(behind.checkpoint.path) as db:
            installing = pool.submit(behind.checkpoint.install)
            assert not wait([installing], 0.2).done
            assert database.read_summary(db).revision == 0
        behind.state = installing.result()
        behind.write(later=b"1")
        behind.save()
        assert values(behind.checkpoint.load()) == values(replica.state) | {"later": b"1"}


def test_a_snapshot_gives_way_before_it_fills_either_disk(replica, tmp_path, monkeypatch):
    behind, export = Replica(tmp_path / "b"), replica.checkpoint.export()
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))

    with closing(behind.checkpoint), pytest.raises(OSError, match="the disk needs 16"):
        transfer(export, replica, behind)
    assert list(tmp_path.glob("*/*.partial")) == []

    replica.save()
    with pytest.raises(OSError, match="half of the free disk space"):
        replica.checkpoint.read_export(0, 1)


def test_a_copy_that_cannot_be_made_is_an_error_of_the_copy_alone(replica, tmp_path):
    with pytest.raises(OSError, match="cannot copy the database"):
        copy_database(replica.checkpoint.path, tmp_path / "missing" / "copy")


def test_a_backup_from_a_later_release_is_refused(replica, tmp_path):
    replica.sql("PRAGMA user_version = 99")
    copy_database(replica.checkpoint.path, backup := tmp_path / "backup")
    backup.write_bytes(b"".join(with_digest(io.BytesIO(backup.read_bytes()))))

    with pytest.raises(StorageError, match="has format 99"):
        read_backup(backup)
