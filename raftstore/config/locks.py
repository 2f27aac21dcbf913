"""`lock`, on the cluster that the options name. Offline, it stays in the process."""

import asyncio
import itertools
import threading
import time
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager
from functools import lru_cache

from asgiref.sync import AsyncToSync, sync_to_async

from raftstore.client import AsyncClient, Conflict, HeldLock
from raftstore.client.leases import LockTerms, Seconds
from raftstore.client.locks import Lock
from raftstore.config.connection import ClusterAddress, find_cluster, shared_client
from raftstore.config.options import is_offline
from raftstore.config.transactions import KeptLock, kept_locks, open_transactions

OFFLINE_POLL_S = 0.005

_held_offline: set[str] = set()
_offline_tokens = itertools.count(1)
_released = threading.Condition()


def lock(name: str, *, ttl: Seconds = 30, wait: Seconds | None = None, until_commit: bool = True) -> Lock:
    """Like `Client.lock`. Inside a transaction it is held until that ends, unless `until_commit` is false."""
    terms = LockTerms(name, ttl, wait)

    @contextmanager
    def blocking() -> Iterator[HeldLock]:
        others = kept_locks()
        if kept := others.get(name):
            kept.held.check()
            kept.take_back()
        with kept.release.pop_all() if kept else ExitStack() as release:
            held = kept.held if kept else release.enter_context(_acquire(terms, beside=others))
            if not (kept or (until_commit and open_transactions())):
                yield held
                return
            try:
                yield held
                held.check_unless_raised()
            finally:
                # Also after a failure, since the caller may catch that and commit.
                KeptLock(held, release.pop_all()).keep()

    @asynccontextmanager
    async def awaiting() -> AsyncIterator[HeldLock]:
        # Only under `async_to_sync` can a transaction be open around a coroutine.
        is_called_from_sync = getattr(AsyncToSync.executors, "current", None)
        if until_commit and is_called_from_sync and await sync_to_async(open_transactions)():
            raise RuntimeError(
                f"`async with` cannot hold the lock {name!r} until the surrounding transaction ends. "
                "Use `with` in the synchronous caller, or pass until_commit=False."
            )
        async with (
            _hold_offline_async(name, terms.wait_s)
            if is_offline()
            else _async_client(find_cluster()).lock(name, ttl=ttl, wait=wait)
        ) as held:
            yield held

    return Lock((__name__, name), blocking, awaiting)


def _acquire(terms: LockTerms, *, beside: Collection[str]) -> AbstractContextManager[HeldLock]:
    """While a transaction keeps other locks, the wait is limited. Their waiters may be holding this one."""
    if beside:
        terms = LockTerms(terms.name, terms.ttl_s, min(terms.wait_s, terms.ttl_s))
    if is_offline():
        return _hold_offline(terms.name, terms.wait_s)
    return shared_client(find_cluster()).lock(terms.name, ttl=terms.ttl_s, wait=terms.wait_s)


@lru_cache(maxsize=1)
def _async_client(address: ClusterAddress) -> AsyncClient:
    return AsyncClient(address.urls, address.token, ca_file=address.ca_file, label=address.label)


@contextmanager
def _hold_offline(name: str, wait_s: float) -> Iterator[HeldLock]:
    with _released:
        if not _released.wait_for(lambda: name not in _held_offline, min(wait_s, threading.TIMEOUT_MAX)):
            raise Conflict(f"The lock {name!r} is held elsewhere in this process.", lock=name)
        _held_offline.add(name)
        held = HeldLock(name, next(_offline_tokens), time.monotonic)
    try:
        yield held
    finally:
        held.end("it has been released")
        with _released:
            _held_offline.remove(name)
            _released.notify_all()


@asynccontextmanager
async def _hold_offline_async(name: str, wait_s: float) -> AsyncIterator[HeldLock]:
    deadline, held = time.monotonic() + wait_s, None
    with ExitStack() as release:
        while held is None:
            try:
                held = release.enter_context(_hold_offline(name, 0))
            except Conflict:
                if time.monotonic() >= deadline:
                    raise
                await asyncio.sleep(OFFLINE_POLL_S)
        yield held
