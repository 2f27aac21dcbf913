"""The present keys, in order, and when absent ones were deleted."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from zlib import crc32

from sortedcontainers import SortedDict, SortedList

from raftstore.model.keys import Span, spans
from raftstore.state.documents import Record


class Keyspace:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.size_bytes = 0
        self.digest = 0
        self._order: SortedList[str] = SortedList()
        self._deleted: SortedDict[str, int] = SortedDict()

    def put(self, key: str, record: Record) -> None:
        name = key.encode()
        if (old := self.records.get(key)) is None:
            self._order.add(key)
            if key in self._deleted:
                del self._deleted[key]
        else:
            self._count(name, old, -1)
        self._count(name, record, 1)
        self.records[key] = record

    def delete(self, key: str, revision: int) -> None:
        if (old := self.records.pop(key, None)) is not None:
            self._order.remove(key)
            self._count(key.encode(), old, -1)
        self._deleted[key] = revision

    def forget_deletions(self, through_revision: int) -> None:
        self._deleted = SortedDict({key: at for key, at in self._deleted.items() if at > through_revision})

    def revision_of(self, key: str) -> int:
        return record.revision if (record := self.records.get(key)) else 0

    def last_change(self, prefix: str) -> int:
        """The latest revision that put or deleted anything under the prefix."""
        ranges = spans([prefix])
        puts = map(attrgetter("revision"), map(self.records.__getitem__, self.within(ranges)))
        deleted = (key for low, high in ranges for key in self._deleted.irange(low, high, (True, False)))
        return max(chain(puts, map(self._deleted.__getitem__, deleted)), default=0)

    def within(self, ranges: Iterable[Span]) -> Iterator[str]:
        return chain.from_iterable(self._order.irange(low, high, (True, False)) for low, high in ranges)

    def count(self, ranges: Iterable[Span]) -> int:
        return sum(
            max(self._order.bisect_left(high) - self._order.bisect_left(low), 0) for low, high in ranges
        )

    def _count(self, name: bytes, record: Record, sign: int) -> None:
        self.size_bytes += sign * (len(name) + len(record.value))
        self.digest += sign * crc32(record.value, crc32(name, record.revision & 0xFFFFFFFF))
