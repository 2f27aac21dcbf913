"""The synchronous client."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from raftstore.client.base import BaseClient
from raftstore.client.leases import LockTerms, Seconds
from raftstore.client.locks import Lock, hold
from raftstore.client.transport import SyncTransport
from raftstore.client.watching import Subscription
from raftstore.model.api.base import R
from raftstore.model.api.watches import Event
from raftstore.model.requests import Request
from raftstore.store.calling import run_blocking
from raftstore.store.interface import Store


class Watch(Subscription, Iterator[Event], AbstractContextManager["Watch"]):
    """Yields one `Event` for each revision, in order. It is connected from the moment it is made.

    Raises `Compacted` when the changes since `revision` are lost to a compaction or a restore: list the keys
    again, and watch from there. With `progress`, an event without changes comes each quiet second, and the
    watch raises `Unavailable` when no node serves it in time; otherwise it keeps trying.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._pid = os.getpid()
        run_blocking(self._open())

    def __next__(self) -> Event:
        self._leave_parents_connection()
        if (event := run_blocking(self._next())) is None:
            raise StopIteration
        return event

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Also from another thread, which ends the iteration with the node's next word at the latest."""
        self._leave_parents_connection()
        run_blocking(self._close())

    def _leave_parents_connection(self) -> None:
        if self._pid != os.getpid():
            # It stays referenced, since its finalizer would take locks that were copied in an unknown state.
            self._pid, self._inherited, self._stream = os.getpid(), self._stream, None


class Client(BaseClient[SyncTransport, Watch], Store, AbstractContextManager["Client"]):
    """Finds a live node, and repeats a request on others until `timeout` seconds have passed.

    Every write carries an idempotency key, so it takes effect once. Safe across threads and forks.
    """

    _transport_type, _watch_type = SyncTransport, Watch

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._network.close()

    def call(self, request: Request[R], *, idempotency_key: str | None = None) -> R:
        return run_blocking(self._send(request, idempotency_key, self._timeout_s))

    def lock(self, name: str, *, ttl: Seconds = 30, wait: Seconds | None = None) -> Lock:
        """For `with`. Raises `Conflict` if it is still held after `wait`, by default never."""
        terms = LockTerms(name, ttl, wait)
        return Lock((self, name), hold=lambda: hold(self._lease(terms)))

    @contextmanager
    def backup(self) -> Iterator[tuple[int, Iterator[bytes]]]:
        """A backup's size and its bytes."""
        response, size_bytes, parts = run_blocking(self._start_backup())
        try:
            yield size_bytes, iter(lambda: run_blocking(anext(parts, b"")), b"")
        finally:
            run_blocking(response.aclose())
