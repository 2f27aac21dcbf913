"""Finds the latest change in a range of keys without walking them all."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import Protocol

from raftstore.model.keys import PAST_EVERY_KEY

MAX_BLOCK_KEYS = 256


class KnownKeys(Protocol):
    """The present and the deleted keys from `low` to just before `high`."""

    def known_in(self, low: str, high: str) -> Iterable[str]: ...
    def latest_in(self, low: str, high: str) -> int: ...


class LastChanges:
    """The keys are cut into blocks, each with a revision that none of its keys is past.

    The blocks differ from node to node, but the answers do not, since they come from the keys themselves.
    """

    def __init__(self) -> None:
        self._ends, self._bounds, self._sizes = [PAST_EVERY_KEY], [0], [0]

    def change(self, key: str, revision: int) -> None:
        """For a key that it has. This is always the latest revision."""
        self._bounds[bisect_right(self._ends, key)] = revision

    def add(self, known: KnownKeys, key: str, revision: int) -> None:
        block = bisect_right(self._ends, key)
        self._bounds[block] = max(self._bounds[block], revision)
        self._sizes[block] += 1
        if self._sizes[block] > MAX_BLOCK_KEYS:
            start, end = self._start(block), self._ends[block]
            keys = sorted(known.known_in(start, end))
            middle = keys[half := len(keys) // 2]
            self._ends.insert(block, middle)
            self._sizes[block : block + 1] = half, len(keys) - half
            self._bounds[block : block + 1] = known.latest_in(start, middle), known.latest_in(middle, end)

    def remove(self, key: str) -> None:
        block = bisect_right(self._ends, key)
        self._sizes[block] -= 1
        if not self._sizes[block] and block < len(self._ends) - 1:
            del self._ends[block], self._bounds[block], self._sizes[block]

    def latest(self, known: KnownKeys, low: str, high: str, at_least: int) -> int:
        first, last = bisect_right(self._ends, low), bisect_right(self._ends, high)
        bounds = self._bounds[first : last + 1]
        if max(bounds, default=0) <= at_least:
            return at_least
        found = at_least
        for bound, block in sorted(((b, n) for n, b in enumerate(bounds, first) if b > found), reverse=True):
            if bound <= found:
                break
            start, end = self._start(block), self._ends[block]
            found = max(found, exact := known.latest_in(max(start, low), min(end, high)))
            if low <= start and end <= high:
                self._bounds[block] = exact
        return found

    def _start(self, block: int) -> str:
        return self._ends[block - 1] if block else ""
