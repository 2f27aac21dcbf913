"""The present keys, in order, and when absent ones were deleted."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from zlib import crc32

from sortedcontainers import SortedList

from raftstore.model.keys import Span, spans
from raftstore.state.documents import Record


class Keyspace:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.size_bytes = 0
        self.digest = 0
        self._order: SortedList[str] = SortedList()
        # The revision that deleted each, earliest first.
        self.deleted: OrderedDict[str, int] = OrderedDict()
        self._deleted_order: SortedList[str] = SortedList()

    def put(self, key: str, record: Record) -> None:
        name = key.encode()
        if (old := self.records.get(key)) is None:
            self._order.add(key)
            if key in self.deleted:
                self._forget(key)
        else:
            self._count(name, old, -1)
        self._count(name, record, 1)
        self.records[key] = record

    def delete(self, key: str, revision: int) -> None:
        if (old := self.records.pop(key, None)) is not None:
            self._order.remove(key)
            self._count(key.encode(), old, -1)
        if self.deleted.pop(key, None) is None:
            self._deleted_order.add(key)
        self.deleted[key] = revision

    def forget_deletions(self, through_revision: int) -> None:
        while self.deleted and self.deleted[key := next(iter(self.deleted))] <= through_revision:
            self._forget(key)

    def revision_of(self, key: str) -> int:
        return record.revision if (record := self.records.get(key)) else 0

    def last_change(self, prefix: str) -> int:
        """The latest revision that put or deleted anything under the prefix."""
        ranges = spans([prefix])
        puts = map(attrgetter("revision"), map(self.records.__getitem__, self.within(ranges)))
        deleted = (
            key for low, high in ranges for key in self._deleted_order.irange(low, high, (True, False))
        )
        return max(chain(puts, map(self.deleted.__getitem__, deleted)), default=0)

    def within(self, ranges: Iterable[Span]) -> Iterator[str]:
        return chain.from_iterable(self._order.irange(low, high, (True, False)) for low, high in ranges)

    def count(self, ranges: Iterable[Span]) -> int:
        return sum(
            max(self._order.bisect_left(high) - self._order.bisect_left(low), 0) for low, high in ranges
        )

    def _forget(self, key: str) -> None:
        del self.deleted[key]
        self._deleted_order.remove(key)

    def _count(self, name: bytes, record: Record, sign: int) -> None:
        self.size_bytes += sign * (len(name) + len(record.value))
        self.digest += sign * crc32(record.value, crc32(name, record.revision & 0xFFFFFFFF))
