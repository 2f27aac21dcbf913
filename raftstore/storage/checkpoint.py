"""The state as of one log position, with its history. A copy of it is a snapshot, and a backup."""

import errno
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from sqlite_utils import Database

from raftstore.model.flushing import flush_path
from raftstore.model.keys import spans
from raftstore.model.limits import MIB
from raftstore.raft.log import Position
from raftstore.state import versions
from raftstore.state.documents import PLACE_BITS, AuditRow, Delta, Receipt, Summary
from raftstore.state.state import State
from raftstore.storage import database, encryption
from raftstore.storage.encryption import Secrecy
from raftstore.storage.errors import Damage
from raftstore.storage.history import first_id, latest_rows

ROWS_PER_STATEMENT = 512
# Saving waits for a step of the sweep, and writes soon wait for saving.
ROWS_PER_SWEEP = 2000
BYTES_PER_SWEEP = 32 * MIB
# What a snapshot that arrives leaves free for the log.
SPARE_BYTES = 16 * MIB
# Reads a file that nothing writes, and leaves no journal beside it.
IMMUTABLE = "immutable=1"


class Export(NamedTuple):
    position: Position
    size_bytes: int


class Checkpoint:
    """All its methods run on one thread. `save` and `install` are atomic and durable.

    The simulator gives the driver a stand-in with the same methods.
    """

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        self._export: ExitStack | None = None
        self._incoming = path.with_name("incoming.partial")
        self._encrypting: Iterator[None] = iter(())
        try:
            self._db = database.open_for_writing(path, create=create)
        except sqlite3.DatabaseError as error:
            raise Damage(f"{path} cannot be opened: {error}") from error
        # Closing any descriptor of a file drops the process's locks on it, so this one stays open.
        self._file = path.open("rb")

    def close(self) -> None:
        self.discard_export()
        self._db.close()
        self._file.close()

    def load(self) -> State:
        return load_state(self.path)

    def save(self, summary: Summary, delta: Delta) -> None:
        if self._export and Path(f"{self.path}-wal").stat().st_size > self._free_bytes():
            self.discard_export()
        db, documents = self._db, delta.documents.items()
        encode = partial(versions.encode_stored, version=summary.version)
        with db.atomic():
            database.migrate(db, summary.version)
            _insert(db, "changes", delta.rows)
            _save_marks(db, delta, encode)
            _save_encryption(db, delta)
            _insert(db, "audit", [_audit_columns(row) for row in delta.audit])
            _insert(
                db, "documents", [(*name, body) for name, body in documents if body is not None], "REPLACE"
            )
            gone = [name for name, body in documents if body is None]
            db.conn.executemany("DELETE FROM documents WHERE kind = ? AND name = ?", gone)
            if delta.receipts:
                _insert(db, "receipts", [(None, delta.receipts[-1].index, encode(delta.receipts))])
            db.execute("DELETE FROM receipts WHERE last_index < ?", [summary.first_receipt])
            db.execute("UPDATE summary SET body = ?", [encode(summary)])

    def sweep(self) -> bool:
        """Deletes some compacted history, and says whether there is more.

        Each key keeps its last compacted put, which later changes need as `previous`.
        """
        db = self._db
        [start] = db.execute("SELECT swept_id FROM summary").fetchone()
        summary = database.read_summary(db)
        boundary = summary.oldest_revision << PLACE_BITS
        if summary.oldest_audit_ms and _sweep_audit(db, summary.oldest_audit_ms):
            return True
        if start >= boundary:
            return False
        [end] = db.execute(
            """SELECT min(ifnull(min(id), :boundary), :boundary) FROM (
                SELECT id, count(*) OVER so_far AS place, sum(freed) OVER so_far AS total FROM (
                    SELECT id, (
                        SELECT length(value) FROM changes WHERE key = later.key AND id < later.id
                        ORDER BY id DESC LIMIT 1) AS freed
                    FROM changes AS later WHERE id >= :start ORDER BY id LIMIT :rows + 1)
                WINDOW so_far AS (ORDER BY id))
            WHERE place > :rows OR total > :bytes""",
            {"start": start, "boundary": boundary, "rows": ROWS_PER_SWEEP, "bytes": BYTES_PER_SWEEP},
        ).fetchone()
        window = {"start": start, "end": end}
        with db.atomic():
            db.execute(
                """DELETE FROM changes WHERE id IN (
                    SELECT (SELECT max(id) FROM changes WHERE key = later.key AND id < later.id)
                    FROM changes AS later WHERE id >= :start AND id < :end)""",
                window,
            )
            db.execute(
                "DELETE FROM changes WHERE id >= :start AND id < :end AND length(value) IS NULL", window
            )
            db.execute("UPDATE summary SET swept_id = :end", window)
            if end == boundary:
                _sweep_marks(db, boundary >> PLACE_BITS)
        db.executescript("PRAGMA incremental_vacuum")
        if end == boundary:
            self._empty_journal()
        return bool(end < boundary)

    def encrypt_history(self, secrecy: Secrecy) -> bool | None:
        """Encrypts some past values of new secrets. Says whether there are more, or None if it must wait."""
        if self._export:  # which keeps the file as it is
            return None
        for _ in self._encrypting:
            return True
        self._encrypting = encryption.encrypt_history(self._db, secrecy)
        return any(True for _ in self._encrypting)

    def export(self) -> Export:
        """Keeps the present contents for `read_export`. Both may raise `OSError`, as may `receive`.

        It needs no copy: while a reader is open, SQLite keeps later changes in its journal.
        """
        self.discard_export()
        with ExitStack() as export:
            position = database.read_summary(export.enter_context(database.reading(self.path))).position
            _, journal_pages, moved_pages = self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            if moved_pages != journal_pages:
                raise OSError(errno.EBUSY, "an earlier reader still uses the database")
            self._export = export.pop_all()
        return Export(position, self.path.stat().st_size)

    def read_export(self, offset: int, size: int) -> bytes:
        if not self._export:
            raise OSError(errno.ENOSPC, "the changes made since it began took half of the free disk space")
        return os.pread(self._file.fileno(), size, offset)

    def discard_export(self) -> None:
        if export := self._export:
            self._export = None
            export.close()
            self._empty_journal()

    def receive(self, offset: int, data: bytes, size_bytes: int) -> None:
        """Adds to the copy that `install` takes, which will have that size. Offset 0 starts a new one."""
        try:
            with self._incoming.open("r+b" if offset else "wb") as file:
                if (lacking_bytes := size_bytes - offset + SPARE_BYTES - self._free_bytes()) > 0:
                    raise OSError(errno.ENOSPC, f"the disk needs {lacking_bytes / MIB:,.1f} MiB more for it")
                file.seek(offset)
                file.write(data)
        except OSError:
            self.discard_received()
            raise

    def discard_received(self) -> None:
        self._incoming.unlink(missing_ok=True)

    def install(self) -> State:
        """Renames the copy into place, once the readers of the history have finished."""
        state = load_state(self._incoming, IMMUTABLE)
        self.discard_export()
        self._encrypting = iter(())
        flush_path(self._incoming)
        while not self._try_to_replace():
            time.sleep(0.01)
        return state

    def overwrite(self, copy: Path) -> None:
        with database.reading(copy, IMMUTABLE) as source:
            source.conn.backup(self._db.conn)
        self._empty_journal()

    def _try_to_replace(self) -> bool:
        with database.opening:
            try:  # removes the journal, and fails while another connection is open
                self._db.execute("PRAGMA journal_mode = DELETE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                return False
            self.close()
            self._incoming.replace(self.path)
            flush_path(self.path.parent)
            self._db, self._file = database.open_for_writing(self.path), self.path.open("rb")
        return True

    def _empty_journal(self) -> None:
        """An export needs the journal, and empties it when it ends."""
        if not self._export:
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self.path.parent).free


def load_state(path: Path, mode: str = "mode=ro") -> State:
    try:
        with database.reading(path, mode) as db:
            database.check_format(db, path)
            summary = database.read_summary(db)
            receipts = (
                receipt
                for (body,) in db.execute("SELECT body FROM receipts ORDER BY id")
                for receipt in msgspec.msgpack.decode(body, type=list[Receipt])
                if receipt.index >= summary.first_receipt
            )
            rows = latest_rows(db, spans([""]), summary.revision)
            state = State.load(summary, rows, db.execute("SELECT kind, name, body FROM documents"), receipts)
    except (sqlite3.DatabaseError, msgspec.DecodeError, TypeError) as error:
        raise Damage(f"{path} cannot be read: {error}") from error
    if state.digest != summary.digest:
        raise Damage(f"The data in {path} does not match its checksum")
    return state


def copy_database(path: Path, to: Path) -> Export:
    """A consistent copy of a live file. In one step, since in several it starts again after each write."""
    to.unlink(missing_ok=True)
    try:
        with closing(database.connect(to, "mode=rwc")) as target:
            target.execute("PRAGMA journal_mode = OFF")
            target.execute("PRAGMA synchronous = OFF")
            with database.reading(path) as source:
                position = database.read_summary(source).position
                source.conn.backup(target.conn)
            target.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.OperationalError as error:
        to.unlink(missing_ok=True)
        raise OSError(errno.EIO, f"cannot copy the database: {error}", str(to)) from error
    return Export(position, to.stat().st_size)


def _audit_columns(row: AuditRow) -> tuple[Any, ...]:
    """The column `detail` holds a text as text, and a fact as a blob."""
    action, subject, detail, *signed = row
    stored = detail if isinstance(detail, str) else msgspec.msgpack.encode(detail)
    return None, action, subject, stored, *signed


def _save_marks(db: Database, delta: Delta, encode: Callable[[Any], bytes]) -> None:
    expiries = delta.expiries.items()
    _insert(db, "notes", [(revision, encode(note)) for revision, note in delta.notes.items()])
    _insert(db, "expiries", [(*place, encode(expiry)) for place, expiry in expiries if expiry], "REPLACE")
    for place in (place for place, expiry in expiries if expiry is None):
        db.execute("DELETE FROM expiries WHERE key = ? AND revision = ?", place)


def _save_encryption(db: Database, delta: Delta) -> None:
    for (key, revision), value in delta.encrypted.items():
        db.execute(
            "UPDATE changes SET value = ? WHERE key = ? AND id >= ? AND id < ?",
            [value, key, first_id(revision), first_id(revision + 1)],
        )
    _insert(db, "unencrypted", [(None, *row) for row in delta.unencrypted])


def _sweep_audit(db: Database, oldest_ms: int) -> int:
    first = "SELECT id FROM audit WHERE time_ms < ? ORDER BY id LIMIT ?"
    if count := db.execute(f"DELETE FROM audit WHERE id IN ({first})", [oldest_ms, ROWS_PER_SWEEP]).rowcount:
        db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")
    return count


def _sweep_marks(db: Database, oldest_revision: int) -> None:
    """An expiry stays as long as its value does, since an undo may bring that back."""
    if database.version_of(db) >= versions.HISTORY_IS_MARKED:
        db.execute("DELETE FROM notes WHERE revision < ?", [oldest_revision])
        db.execute(
            f"""DELETE FROM expiries WHERE revision < ? AND NOT EXISTS (SELECT 1 FROM changes
                WHERE key = expiries.key
                AND id >= revision << {PLACE_BITS} AND id < (revision + 1) << {PLACE_BITS})""",
            [oldest_revision],
        )


def _insert(db: Database, table: str, rows: Sequence[tuple[Any, ...]], verb: str = "INSERT OR FAIL") -> None:
    """Many rows to a statement: `executemany` gives up the interpreter's lock for each, and waits for it.

    With `OR FAIL` SQLite keeps no journal for undoing one statement. The caller's transaction does that.
    """
    start = 0
    while start < len(rows):
        # Powers of two, so that only a few statements are ever compiled.
        count = min(ROWS_PER_STATEMENT, 1 << (len(rows) - start).bit_length() - 1)
        row = f"({','.join('?' * len(rows[0]))})"
        values = list(chain.from_iterable(rows[start : start + count]))
        db.conn.execute(f"{verb} INTO {table} VALUES {','.join([row] * count)}", values)
        start += count
