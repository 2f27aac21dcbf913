"""Hands committed changes to watchers, on the server's loop. One that falls behind reads the history."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec.structs import replace

from raftstore.model.keys import prefixes_of
from raftstore.model.limits import MIB
from raftstore.model.status import Application
from raftstore.state.documents import Row
from raftstore.state.keys import ROW_OVERHEAD_BYTES
from raftstore.storage.history import revision_of

MAX_QUEUED_BYTES = 2 * MIB
LOST_APPLICATION_S = 600
MAX_LOST_APPLICATIONS = 100


class SharedChanges:
    """Whole revisions, shared by all watchers of the same prefixes, and so rendered once for them."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.size_bytes = sum(len(row[2] or b"") + ROW_OVERHEAD_BYTES for row in rows)
        self.rendered: dict[bool, bytes] = {}


class Watcher:
    """`revision` is how far it has been served. While `is_behind`, `parcels` has a gap before it."""

    def __init__(self, prefixes: tuple[str, ...], host: str, author: str) -> None:
        self.prefixes, self.host, self.author = prefixes, host, author
        self.revision = 0
        self.is_behind = True
        self.parcels: list[SharedChanges] = []
        self.woken = asyncio.Event()
        self._queued_bytes = 0

    def take(self) -> list[SharedChanges]:
        parcels, self.parcels, self._queued_bytes = self.parcels, [], 0
        return parcels

    def give(self, parcel: SharedChanges) -> None:
        if self._queued_bytes > MAX_QUEUED_BYTES:
            self.take()
            self.is_behind = True
        else:
            self.parcels.append(parcel)
            self._queued_bytes += parcel.size_bytes
        self.woken.set()


class WatchHub:
    def __init__(self) -> None:
        self.groups: dict[tuple[str, ...], set[Watcher]] = {}
        self.revision = 0
        self.is_closed = False
        self._groups_by_prefix: dict[str, set[tuple[str, ...]]] = {}
        self._lost: dict[tuple[str, str], Application] = {}

    @property
    def watchers(self) -> list[Watcher]:
        return [watcher for group in self.groups.values() for watcher in group]

    def add(self, watcher: Watcher) -> None:
        self.groups.setdefault(watcher.prefixes, set()).add(watcher)
        for prefix in watcher.prefixes:
            self._groups_by_prefix.setdefault(prefix, set()).add(watcher.prefixes)

    def remove(self, watcher: Watcher) -> None:
        self.groups[watcher.prefixes].remove(watcher)
        if not self.groups[watcher.prefixes]:
            del self.groups[watcher.prefixes]
            for prefix in watcher.prefixes:
                self._groups_by_prefix[prefix].remove(watcher.prefixes)
                if not self._groups_by_prefix[prefix]:
                    del self._groups_by_prefix[prefix]
        name = (watcher.host, watcher.author)
        self._lost.pop(name, None)
        self._lost[name] = Application(*name, 0, watcher.revision, datetime.now(UTC))
        if len(self._lost) > MAX_LOST_APPLICATIONS:
            del self._lost[next(iter(self._lost))]

    def publish(self, rows: list[Row]) -> None:
        matching: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        for row in rows:
            for prefix in prefixes_of(row[1]):
                for group in self._groups_by_prefix.get(prefix, ()):
                    matching[group].append(row)
        for group, found in matching.items():
            parcel = SharedChanges(found)
            for watcher in self.groups[group]:
                watcher.give(parcel)
        self.revision = revision_of(rows[-1][0])

    def on_snapshot(self) -> None:
        for watcher in self.watchers:
            watcher.is_behind = True
            watcher.woken.set()

    def close(self) -> None:
        self.is_closed = True
        for watcher in self.watchers:
            watcher.woken.set()

    def applications(self) -> list[Application]:
        since = time.time() - LOST_APPLICATION_S
        found = {
            name: lost
            for name, lost in self._lost.items()
            if lost.lost_at and lost.lost_at.timestamp() > since
        }
        return list((found | _by_application(self.watchers)).values())


def _by_application(watchers: Iterable[Watcher]) -> dict[tuple[str, str], Application]:
    found: dict[tuple[str, str], Application] = {}
    for watcher in watchers:
        name = (watcher.host, watcher.author)
        seen = found.get(name, Application(*name, 0, watcher.revision))
        found[name] = replace(seen, watches=seen.watches + 1, revision=min(seen.revision, watcher.revision))
    return found
