"""The replicated state in memory, which notes each change for the checkpoint.

Only the Raft thread changes or walks it. Another thread may look up one name in one table.
"""

from collections import deque
from collections.abc import Iterable
from copy import copy
from typing import Any, Generic, TypeVar
from zlib import crc32

import msgspec
from sortedcontainers import SortedList

from raftstore.state.documents import (
    FOREVER,
    PLACE_BITS,
    AccountRecord,
    Delta,
    Receipt,
    Record,
    Row,
    Scheduled,
    Summary,
    Temporary,
)
from raftstore.state.keyspace import Keyspace

T = TypeVar("T")


class Table(dict[str, T], Generic[T]):
    """Documents of one kind, by name. Change it through `State.set`."""

    def __init__(self, kind: str, document_type: type[T]) -> None:
        self.kind, self.document_type = kind, document_type


class State:
    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self.keys = Keyspace()
        self.accounts = Table("account", AccountRecord)
        self.schemas = Table("schema", bytes)
        self.temporaries = Table("temporary", Temporary)
        self.scheduled = Table("scheduled", Scheduled)
        # A key's values from before this revision are secret.
        self.secret_until = Table("secret", int)
        self.token_names: dict[str, str] = {}
        self.timers: SortedList[tuple[int, str, str]] = SortedList()
        self.receipts: dict[bytes, Receipt] = {}
        self.receipt_order: deque[Receipt] = deque()
        self.delta = Delta()
        self._document_bytes = 0
        self._document_digest = 0

    @classmethod
    def load(
        cls,
        summary: Summary,
        latest_rows: Iterable[Row],
        documents: Iterable[tuple[str, str, bytes]],
        receipts: Iterable[Receipt],
    ) -> "State":
        """The state again, from each key's last row and from what else the deltas held."""
        state = cls(summary)
        authors: dict[str, str] = {}
        for row_id, key, value, author, _, time_ms, _ in latest_rows:
            revision = row_id >> PLACE_BITS
            if value is not None:
                state.keys.put(key, Record(value, revision, time_ms, authors.setdefault(author, author)))
            elif revision > summary.floor_revision:
                state.keys.delete(key, revision)
        tables: list[Table[Any]] = [table for table in vars(state).values() if isinstance(table, Table)]
        by_kind = {table.kind: table for table in tables}
        for kind, name, body in documents:
            state.set(by_kind[kind], name, msgspec.msgpack.decode(body, type=by_kind[kind].document_type))
        for receipt in receipts:
            state.remember(receipt)
        state.delta = Delta()
        return state

    @property
    def digest(self) -> int:
        """The same on every node that has applied the same entries."""
        return self.keys.digest + self._document_digest

    @property
    def live_bytes(self) -> int:
        return self.keys.size_bytes + self._document_bytes

    def is_secret(self, key: str, revision: int = FOREVER - 1) -> bool:
        """Whether the key's value of that revision is secret; by default, whether its next one is."""
        return revision < self.secret_until.get(key, 0)

    def set(self, table: Table[T], name: str, document: T | None) -> None:
        if (old := table.get(name)) is not None:
            self._count(table, name, old, -1)
        body = None
        if document is None:
            table.pop(name, None)
        else:
            table[name] = document
            body = self._count(table, name, document, 1)
            self.delta.size_bytes += len(body)
        self.delta.documents[table.kind, name] = body

    def remember(self, receipt: Receipt) -> None:
        self.receipts[receipt.key] = receipt
        self.receipt_order.append(receipt)
        self.delta.receipts.append(receipt)

    def take_delta(self) -> tuple[Summary, Delta]:
        self.summary.digest = self.digest
        delta, self.delta = self.delta, Delta()
        return copy(self.summary), delta

    def _count(self, table: Table[T], name: str, document: T, sign: int) -> bytes:
        """Adds the document to all that is derived from the tables, or takes it away."""
        body = msgspec.msgpack.encode(document)
        self._document_bytes += sign * len(body)
        self._document_digest += sign * crc32(body, crc32(name.encode()))
        if isinstance(document, Temporary) or (isinstance(document, Scheduled) and not document.failure):
            (self.timers.add if sign > 0 else self.timers.remove)((document.due_ms, table.kind, name))
        elif isinstance(document, AccountRecord) and name.startswith("token:"):
            if sign > 0:
                self.token_names[document.proof] = name
            else:
                del self.token_names[document.proof]
        return body
