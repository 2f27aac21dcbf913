"""The `Network` of `AsyncClient`, on asyncio."""

import asyncio
import time
from collections.abc import Collection, Coroutine, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import httpcore

from raftstore.client.network import HttpCall
from raftstore.client.resolving import Lookup
from raftstore.client.transport import NOT_CONNECTED, Transport, headers_of, share_s

T = TypeVar("T")
# Further calls wait their turn. The pool's work for each grows with the number of its connections.
MAX_CALLS = 32


class LoopShare(NamedTuple):
    pool: httpcore.AsyncConnectionPool
    turns: asyncio.Semaphore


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
            pool = httpcore.AsyncConnectionPool(network_backend=_AwaitingBackend(), **self._pool_options)
            self._shares[loop] = LoopShare(pool, asyncio.Semaphore(MAX_CALLS))
        return self._shares[loop]

    async def close(self) -> None:
        if share := self._shares.pop(asyncio.get_running_loop(), None):
            await share.pool.aclose()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def send(self, call: HttpCall) -> "_AwaitingResponse":
        with self.failures():
            return _AwaitingResponse(self, await self.share.pool.handle_async_request(self._request(call)))

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return asyncio.create_task(work)

    async def wait(self, jobs: Collection[Any], timeout_s: float) -> None:
        await asyncio.wait(jobs, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)


class _AwaitingResponse:
    def __init__(self, transport: Transport, response: httpcore.Response) -> None:
        self.status, self.headers = response.status, headers_of(response)
        self._transport, self._response, self._parts = transport, response, response.aiter_stream()

    async def read(self) -> bytes:
        with self._transport.failures():
            return await anext(self._parts, b"")

    async def aclose(self) -> None:
        await self._response.aclose()


class _AwaitingBackend(httpcore.AnyIOBackend):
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
