"""The present keys, in order, and when absent ones were deleted."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from zlib import crc32

from sortedcontainers import SortedList

from raftstore.model.keys import Span, spans
from raftstore.state.documents import Record
from raftstore.state.last_changes import LastChanges

KEY_OVERHEAD_BYTES = 384


def overhead_of_key(key: str) -> int:
    """Python may keep a string that is not ASCII in four bytes for each character."""
    return KEY_OVERHEAD_BYTES if key.isascii() else KEY_OVERHEAD_BYTES + 4 * len(key)


class Keyspace:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.size_bytes = self.overhead = 0
        self.digest = 0
        self._order: SortedList[str] = SortedList()
        # The revision that deleted each, earliest first.
        self.deleted: OrderedDict[str, int] = OrderedDict()
        self._deleted_order: SortedList[str] = SortedList()
        self._last_changes = LastChanges()

    def put(self, key: str, record: Record) -> None:
        name, old = key.encode(), self.records.get(key)
        self.records[key] = record
        if old is not None:
            self.size_bytes += len(record.value) - len(old.value)
            self.digest += _checksum(name, record) - _checksum(name, old)
            self._last_changes.change(key, record.revision)
            return
        if key in self.deleted:
            self._forget(key)
        self._order.add(key)
        self._count(key, record, 1)
        self._last_changes.add(self, key, record.revision)

    def delete(self, key: str, revision: int) -> None:
        if (old := self.records.pop(key, None)) is not None:
            self._order.remove(key)
            self._count(key, old, -1)
            self._last_changes.remove(key)
        elif key in self.deleted:
            self._forget(key)
        self._deleted_order.add(key)
        self.deleted[key] = revision
        self._last_changes.add(self, key, revision)

    def forget_deletions(self, through_revision: int) -> None:
        while self.deleted and self.deleted[key := next(iter(self.deleted))] <= through_revision:
            self._forget(key)

    def revision_of(self, key: str) -> int:
        return record.revision if (record := self.records.get(key)) else 0

    def last_change(self, prefix: str, at_least: int = 0) -> int:
        """The latest revision that put or deleted anything under the prefix, if that is past `at_least`."""
        return max(self._last_changes.latest(self, low, high, at_least) for low, high in spans([prefix]))

    def within(self, ranges: Iterable[Span]) -> Iterator[str]:
        return chain.from_iterable(self._order.irange(low, high, (True, False)) for low, high in ranges)

    def count(self, ranges: Iterable[Span]) -> int:
        return sum(
            max(self._order.bisect_left(high) - self._order.bisect_left(low), 0) for low, high in ranges
        )

    def known_in(self, low: str, high: str) -> Iterator[str]:
        return chain(*(keys.irange(low, high, (True, False)) for keys in (self._order, self._deleted_order)))

    def latest_in(self, low: str, high: str) -> int:
        present, deleted = (
            keys.irange(low, high, (True, False)) for keys in (self._order, self._deleted_order)
        )
        puts = map(attrgetter("revision"), map(self.records.__getitem__, present))
        return max(chain(puts, map(self.deleted.__getitem__, deleted)), default=0)

    def _forget(self, key: str) -> None:
        del self.deleted[key]
        self._deleted_order.remove(key)
        self._last_changes.remove(key)

    def _count(self, key: str, record: Record, sign: int) -> None:
        name = key.encode()
        self.size_bytes += sign * (len(name) + len(record.value))
        self.overhead += sign * overhead_of_key(key)
        self.digest += sign * _checksum(name, record)


def _checksum(name: bytes, record: Record) -> int:
    return crc32(record.value, crc32(name, record.revision & 0xFFFFFFFF))
