"""HTTP while a node waits to found or join a cluster: it is alive, and not ready for anything."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import uvicorn

from raftstore.model.errors import Unavailable
from raftstore.node.peers.addresses import listen_on
from raftstore.server import http
from raftstore.server.certificate import Certificate
from raftstore.server.server import uvicorn_config
from raftstore.storage.directory import Addresses

MAX_CONNECTIONS = 1000
WAITING = "This node is waiting to found or join a cluster, and its log says why. Nothing was applied here."


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()


async def serve_while(addresses: Addresses, waiting: Callable[[], Coroutine[Any, Any, None]]) -> bool:
    """False if a signal has ended the wait."""
    certificate = Certificate(addresses.tls_cert, addresses.tls_key) if addresses.tls_cert else None
    chores = [asyncio.create_task(certificate.keep_current())] if certificate else []
    # Unlike httptools, h11 bounds the headers by itself.
    server = _Server(uvicorn_config(_answer, certificate, http="h11", limit_concurrency=MAX_CONNECTIONS))
    serving = asyncio.create_task(server.serve([listen_on(addresses.listen)]))
    wait = asyncio.create_task(waiting())
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, setattr, server, "should_exit", True)
    await asyncio.wait([serving, wait], return_when=asyncio.FIRST_COMPLETED)
    for task in (wait, *chores):
        task.cancel()
    server.force_exit = True
    if server.should_exit:
        return False
    server.should_exit = True
    await serving
    await wait
    return True


async def _answer(scope: Any, receive: Any, send: Any) -> None:
    status, headers, body = http.problem(Unavailable(WAITING))
    if scope["path"] == "/healthz":
        status, headers, body = 200, http.JSON_HEADERS, b'{"status":"waiting"}'
    headers = [*headers, *http.encoded({"Content-Length": str(len(body)), "Connection": "close"})]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
