"""The `Network` over httpcore: on blocking sockets for `Client`, and on asyncio for `AsyncClient`."""

import asyncio
import ipaddress
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AsyncExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpcore

from raftstore import __version__
from raftstore.client.messages import NoReply, NotSent, Untrusted
from raftstore.client.network import HttpCall, HttpResponse
from raftstore.model.errors import Invalid
from raftstore.store.calling import run_blocking

T = TypeVar("T")
NOT_CONNECTED = (httpcore.ConnectError, httpcore.ConnectTimeout)
# A connection that the other side closes under a write makes its outcome unknown, so this side goes first.
KEEP_ALIVE_S = 4
MAX_IDLE_CONNECTIONS = 64
# Further calls wait their turn, so that a burst of tasks does not open a connection for each.
MAX_CALLS = 32
# By process and name. All clients share a lookup until it has been used, so one that hangs holds a single
# thread, and one that is slow still serves the next attempt.
_lookups: dict[tuple[int, str], Future[list[str]]] = {}


class Transport:
    """The part of a `Network` that does not wait."""

    def __init__(self, urls: Sequence[str], token: str, ca_file: str | None) -> None:
        self._urls, self._token, self._ca_file = urls, token, ca_file

    def now(self) -> float:
        return time.monotonic()

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except NOT_CONNECTED as failure:
            cause = str(failure) or "The connection attempt timed out"
            if "CERTIFICATE_VERIFY_FAILED" not in cause:
                raise NotSent(cause) from None
            if self._ca_file:
                raise Untrusted(f"{cause}. It was checked against the CA in {self._ca_file}.") from None
            raise Untrusted(f"{cause}. If you use a private CA, set RAFTSTORE_CA_FILE to its file.") from None
        except httpcore.TimeoutException:
            raise NoReply("The request timed out.") from None
        except (httpcore.NetworkError, httpcore.ProtocolError) as failure:
            raise NoReply(str(failure) or "The connection was lost.") from None

    def _request(self, call: HttpCall) -> httpcore.Request:
        headers = {
            "Host": urlsplit(call.url).netloc,
            "Authorization": f"Bearer {self._token}",
            "User-Agent": f"raftstore/{__version__}",
            **call.headers,
        }
        if call.method != "GET":
            headers |= {"Content-Type": "application/json", "Content-Length": str(len(call.body))}
        timeout = {"connect": call.connect_s, "read": call.wait_s, "write": call.wait_s}
        return httpcore.Request(
            call.method,
            call.url,
            headers=[*headers.items()],
            content=call.body,
            extensions={"timeout": timeout},
        )

    @cached_property
    def _pool_options(self) -> dict[str, Any]:
        return {
            # Loading the system's CAs would cost 20 ms.
            "ssl_context": self._tls()
            if any(url.lower().startswith("https:") for url in self._urls)
            else None,
            "max_connections": None,
            "max_keepalive_connections": MAX_IDLE_CONNECTIONS,
            "keepalive_expiry": KEEP_ALIVE_S,
        }

    def _tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self._ca_file)
        except OSError as error:
            raise Invalid(f"The CA file {self._ca_file} cannot be used: {error}.") from None
        # From Python 3.13 this flag is on, and refuses the CA that a plain `openssl req -x509` makes, for
        # lack of a key usage. Signatures, dates and names are checked without it.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context


def _headers_of(response: httpcore.Response) -> dict[str, str]:
    return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers}


def _connect_timeout_s(deadline: float, addresses: int) -> float:
    """The time for the next of a name's addresses, of which so many are left to try."""
    return max((deadline - time.monotonic()) / addresses, 0.05)


class SyncTransport(Transport):
    """Its coroutines block, and never suspend."""

    def __init__(self, urls: Sequence[str], token: str, ca_file: str | None) -> None:
        super().__init__(urls, token, ca_file)
        # By process, since a forked one must not share its parent's connections.
        self._pools: dict[int, httpcore.ConnectionPool] = {}

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def send(self, call: HttpCall) -> HttpResponse:
        async def read() -> bytes:
            with self.failures():
                return next(parts, b"")

        async def close() -> None:
            response.close()

        with self.failures():
            response = self._pool().handle_request(self._request(call))
        parts = response.iter_stream()
        return HttpResponse(response.status, _headers_of(response), read, close)

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return _in_thread(lambda: run_blocking(work))

    async def wait(self, jobs: Collection[Any], timeout_s: float) -> None:
        wait(jobs, timeout_s, FIRST_COMPLETED)

    def _pool(self) -> httpcore.ConnectionPool:
        return self._pools.get(os.getpid()) or self._pools.setdefault(
            os.getpid(), httpcore.ConnectionPool(network_backend=_SyncBackend(), **self._pool_options)
        )


class _SyncBackend(httpcore.SyncBackend):
    def connect_tcp(
        self, host: str, port: int, timeout: Any = None, *_: Any, **__: Any
    ) -> httpcore.NetworkStream:
        deadline, lookup = time.monotonic() + timeout, Lookup(host)
        wait([lookup.future], timeout)
        addresses = lookup.addresses()
        while len(addresses) > 1:
            with suppress(*NOT_CONNECTED):
                return super().connect_tcp(
                    addresses.pop(0), port, _connect_timeout_s(deadline, len(addresses) + 1)
                )
        return super().connect_tcp(addresses[0], port, _connect_timeout_s(deadline, 1))


class LoopConnections:
    """A client's connections on one event loop.

    Each request has a pool to itself, since a pool's work for one grows with the square of its connections.
    """

    def __init__(self, pool_options: dict[str, Any]) -> None:
        self.call_slots = asyncio.Semaphore(MAX_CALLS)
        self.pools: list[httpcore.AsyncConnectionPool] = []
        self._spare: list[httpcore.AsyncConnectionPool] = []
        self._options = pool_options

    def borrow(self, until: AsyncExitStack) -> httpcore.AsyncConnectionPool:
        if not self._spare:
            self.pools.append(httpcore.AsyncConnectionPool(network_backend=AsyncBackend(), **self._options))
            self._spare.append(self.pools[-1])
        until.callback(self._spare.append, pool := self._spare.pop())
        return pool


class AsyncTransport(Transport):
    def __init__(self, urls: Sequence[str], token: str, ca_file: str | None) -> None:
        super().__init__(urls, token, ca_file)
        # Connections belong to one event loop, and under WSGI Django makes a new loop for each async view.
        self._by_loop: dict[asyncio.AbstractEventLoop, LoopConnections] = {}

    @property
    def connections(self) -> LoopConnections:
        if (loop := asyncio.get_running_loop()) not in self._by_loop:
            for ended in [other for other in list(self._by_loop) if other.is_closed()]:
                self._by_loop.pop(ended, None)
            self._by_loop[loop] = LoopConnections(self._pool_options)
        return self._by_loop[loop]

    async def close(self) -> None:
        if connections := self._by_loop.pop(asyncio.get_running_loop(), None):
            for pool in connections.pools:
                await pool.aclose()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def send(self, call: HttpCall) -> HttpResponse:
        async def read() -> bytes:
            with self.failures():
                return await anext(parts, b"")

        async with AsyncExitStack() as held:
            with self.failures():
                response = await self.connections.borrow(held).handle_async_request(self._request(call))
            held.push_async_callback(response.aclose)
            parts = response.aiter_stream()
            return HttpResponse(response.status, _headers_of(response), read, held.pop_all().aclose)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return asyncio.create_task(work)

    async def wait(self, jobs: Collection[Any], timeout_s: float) -> None:
        await asyncio.wait(jobs, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)


class AsyncBackend(httpcore.AnyIOBackend):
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
                    addresses.pop(0), port, _connect_timeout_s(deadline, len(addresses) + 1)
                )
        return await super().connect_tcp(addresses[0], port, _connect_timeout_s(deadline, 1))


def _in_thread(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, this one does not hold up the end of the process."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, name="raftstore-client", daemon=True).start()
    return future


class UnresolvedName(httpcore.ConnectError):
    """The lookup failed, or took too long."""


class Lookup:
    """A name lookup that can be given up. The system's resolver takes no timeout, so it runs on a thread.

    Wait for `future` as long as you can, and then take the `addresses`.
    """

    def __init__(self, host: str) -> None:
        self._host, self._key = host, (os.getpid(), host)
        with suppress(ValueError):
            ipaddress.ip_address(host)
            self.future: Future[list[str]] = Future()
            self.future.set_result([host])
            return
        self.future = _lookups.get(self._key) or _lookups.setdefault(self._key, _in_thread(self._resolve))

    def addresses(self) -> list[str]:
        if not self.future.done():
            raise UnresolvedName(f"The name {self._host} was not resolved in time")
        _lookups.pop(self._key, None)
        try:
            return list(self.future.result())
        except OSError as error:
            raise UnresolvedName(f"The name {self._host} cannot be resolved: {error}") from None

    def _resolve(self) -> list[str]:
        found = socket.getaddrinfo(self._host, None, type=socket.SOCK_STREAM)
        return list(dict.fromkeys(str(address[0]) for *_, address in found))
