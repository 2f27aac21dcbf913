"""HTTP while a node waits to found or join a cluster: it is alive, and not ready for anything."""

import asyncio
from collections.abc import Callable, Coroutine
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


async def serve_while(addresses: Addresses, waiting: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """After a signal, uvicorn stops and raises it again, and the process's own handler ends the wait."""

    def stop(_: object) -> None:
        server.should_exit = server.force_exit = True

    certificate = Certificate(addresses.tls_cert, addresses.tls_key) if addresses.tls_cert else None
    # Unlike httptools, h11 bounds the headers by itself.
    config = uvicorn_config(_answer, certificate, http="h11", limit_concurrency=MAX_CONNECTIONS)
    server, listener = uvicorn.Server(config), listen_on(addresses.listen)
    renewing = certificate and asyncio.create_task(certificate.keep_current())
    (wait := asyncio.create_task(waiting())).add_done_callback(stop)
    await server.serve([listener])
    if renewing:
        renewing.cancel()
    await wait


async def _answer(scope: Any, receive: Any, send: Any) -> None:
    status, headers, body = http.problem(Unavailable(WAITING))
    if scope["path"] == "/healthz":
        status, headers, body = 200, http.JSON_HEADERS, b'{"status":"waiting"}'
    headers = [*headers, *http.encoded({"Content-Length": str(len(body)), "Connection": "close"})]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
