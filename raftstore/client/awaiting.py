"""The `Network` of `AsyncClient`, on asyncio."""

import asyncio
import time
from collections.abc import Collection, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

import httpcore

from raftstore.client.network import HttpCall
from raftstore.client.resolving import Lookup
from raftstore.client.transport import NOT_CONNECTED, Transport, headers_of, share_s

T = TypeVar("T")
# Further calls wait their turn, so that a burst of tasks does not open a connection for each.
MAX_CALLS = 32


class LoopShare:
    """A client's connections on one event loop.

    Each request has a pool to itself, since a pool's work for one grows with the square of its connections.
    """

    def __init__(self, pool_options: dict[str, Any]) -> None:
        self.turns = asyncio.Semaphore(MAX_CALLS)
        self.pools: list[httpcore.AsyncConnectionPool] = []
        self._spare: list[httpcore.AsyncConnectionPool] = []
        self._options = pool_options

    def borrow(self, until: AsyncExitStack) -> httpcore.AsyncConnectionPool:
        if not self._spare:
            self.pools.append(
                httpcore.AsyncConnectionPool(network_backend=AwaitingBackend(), **self._options)
            )
            self._spare.append(self.pools[-1])
        until.callback(self._spare.append, pool := self._spare.pop())
        return pool


class AwaitingNetwork(Transport):
    def __init__(self, urls: Sequence[str], token: str, ca_file: str | None) -> None:
        super().__init__(urls, token, ca_file)
        # Connections belong to one event loop, and under WSGI Django makes a new loop for each async view.
        self._shares: dict[asyncio.AbstractEventLoop, LoopShare] = {}

    @property
    def share(self) -> LoopShare:
        if (loop := asyncio.get_running_loop()) not in self._shares:
            for ended in [other for other in list(self._shares) if other.is_closed()]:
                self._shares.pop(ended, None)
            self._shares[loop] = LoopShare(self._pool_options)
        return self._shares[loop]

    async def close(self) -> None:
        if share := self._shares.pop(asyncio.get_running_loop(), None):
            for pool in share.pools:
                await pool.aclose()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def send(self, call: HttpCall) -> "_AwaitingResponse":
        async with AsyncExitStack() as held:
            with self.failures():
                response = await self.share.borrow(held).handle_async_request(self._request(call))
            held.push_async_callback(response.aclose)
            return _AwaitingResponse(self, response, held.pop_all())

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return asyncio.create_task(work)

    async def wait(self, jobs: Collection[Any], timeout_s: float) -> None:
        await asyncio.wait(jobs, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)


class _AwaitingResponse:
    def __init__(self, transport: Transport, response: httpcore.Response, held: AsyncExitStack) -> None:
        self.status, self.headers = response.status, headers_of(response)
        self._transport, self._held, self._parts = transport, held, response.aiter_stream()

    async def read(self) -> bytes:
        with self._transport.failures():
            return await anext(self._parts, b"")

    async def aclose(self) -> None:
        await self._held.aclose()


class AwaitingBackend(httpcore.AnyIOBackend):
    async def connect_tcp(
        self, host: str, port: int, timeout: Any = None, *_: Any, **__: Any
    ) -> httpcore.AsyncNetworkStream:
        deadline, lookup = time.monotonic() + timeout, Lookup(host)
        with suppress(OSError):  # `addresses` says what went wrong
            await asyncio.wait_for(asyncio.wrap_future(lookup.future), timeout)
        addresses = lookup.addresses()
        while len(addresses) > 1:
            with suppress(*NOT_CONNECTED):
                return await super().connect_tcp(
                    addresses.pop(0), port, share_s(deadline, len(addresses) + 1)
                )
        return await super().connect_tcp(addresses[0], port, share_s(deadline, 1))
