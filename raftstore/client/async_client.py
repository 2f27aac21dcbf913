"""The client for asyncio."""

import asyncio
from collections.abc import AsyncIterator, Generator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Any, Self

from raftstore.client.base import BaseClient
from raftstore.client.leases import LockTerms, Seconds
from raftstore.client.locks import Lock, hold_async
from raftstore.client.transport import MAX_CALLS, AsyncTransport
from raftstore.client.watching import Subscription
from raftstore.model.api.base import R
from raftstore.model.api.watches import Event
from raftstore.model.errors import Overloaded
from raftstore.model.requests import Request
from raftstore.store.interface import AsyncStore


class AsyncWatch(Subscription, AsyncIterator[Event]):
    """`Watch` for asyncio. It connects when it is entered with `async with`, awaited or first read.

    A read that is cancelled, for instance by a timeout, loses no event and keeps the connection.
    """

    _reading: asyncio.Task[Event | None] | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __anext__(self) -> Event:
        if self._is_closed:
            raise StopAsyncIteration
        await self._open()
        reading = self._reading = self._reading or asyncio.create_task(self._next())
        await asyncio.wait([reading])
        self._reading = None
        if reading.cancelled() or (event := reading.result()) is None:
            raise StopAsyncIteration
        return event

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Also from another task, which ends the iteration at once."""
        self._is_closed = True
        if reading := self._reading:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
        await self._close()

    aclose = close


class AsyncClient(
    BaseClient[AsyncTransport, AsyncWatch], AsyncStore, AbstractAsyncContextManager["AsyncClient"]
):
    """`Client` for asyncio, with the same arguments and methods. Safe across tasks and event loops."""

    _transport_type, _watch_type = AsyncTransport, AsyncWatch

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._network.close()

    aclose = close

    async def call(self, request: Request[R], *, idempotency_key: str | None = None) -> R:
        slots, deadline = self._network.connections.call_slots, self._network.now() + self._timeout_s
        try:
            # A call that began with little time left would only make its outcome unknown.
            async with asyncio.timeout(0.8 * self._timeout_s):
                await slots.acquire()
        except TimeoutError:
            raise Overloaded(
                f"The request was not sent. The client makes {MAX_CALLS} calls at a time, and this one timed "
                "out while waiting for its turn. Make fewer calls at once, or raise the timeout."
            ) from None
        try:
            return await self._send(request, idempotency_key, deadline - self._network.now())
        finally:
            slots.release()

    def lock(self, name: str, *, ttl: Seconds = 30, wait: Seconds | None = None) -> Lock:
        """For `async with`. Raises `Conflict` if it is still held after `wait`, by default never."""
        terms = LockTerms(name, ttl, wait)
        return Lock((self, name), hold_async=lambda: hold_async(self._lease(terms)))

    @asynccontextmanager
    async def backup(self) -> AsyncIterator[tuple[int, AsyncIterator[bytes]]]:
        """A backup's size and its bytes."""
        response, size_bytes, parts = await self._start_backup()
        async with aclosing(response):
            yield size_bytes, parts
