"""The fast lane: calls with a token go straight to the operations. It holds routing and nothing else.

Django's handler costs more than the whole of Raft, and uvicorn's ASGI cycle as much again. So `Shortcut`
takes plain calls off the connection itself, and the ASGI entry the rest. `?format=` asks for the DRF view.
"""

import asyncio
from dataclasses import dataclass, field
from typing import Any, cast

import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from raftstore.model import requests
from raftstore.model.errors import StoreError
from raftstore.model.limits import KIB
from raftstore.operations.attempt import Stream
from raftstore.operations.dispatcher import Dispatcher
from raftstore.server import http
from raftstore.server.connection import Connection, header_lines

MAX_SHORTCUT_BYTES = 64 * KIB
_ROOT = requests.API_ROOT.encode()
_HOT_PATHS = (_ROOT + b"keys/", _ROOT + b"txn")
_JSON_LINES = header_lines(http.JSON_HEADERS)
_encode = msgspec.json.Encoder().encode


def takes(path: bytes, query: bytes, headers: http.Headers) -> bool:
    asks_for_view = query and (query.startswith(b"format=") or b"&format=" in query)
    has_token = headers.get(b"authorization", b"")[:7].lower() == b"bearer "
    is_endpoint = path.startswith(_HOT_PATHS) or (
        path.startswith(_ROOT) and http.stem_of(path)[0] in http.ENDPOINTS
    )
    return has_token and is_endpoint and not asks_for_view


async def answer(
    dispatcher: Dispatcher,
    method: str,
    path: bytes,
    query: bytes,
    headers: http.Headers,
    body: bytes,
    client: tuple[str, int] | None,
) -> http.HttpReply | Stream:
    try:
        credentials = http.credentials(headers, client)
        try:
            request = http.parse(method, path, query, headers, body)
        except StoreError:
            await dispatcher.run(http.CHECK_CREDENTIALS, credentials)
            raise
        deadline_ms = http.deadline_ms(headers) if http.TIMEOUT in headers else None
        reply = await dispatcher.run(request, credentials, http.idempotency_key(headers), deadline_ms)
    except Exception as error:
        return http.problem(error)
    return (
        reply
        if isinstance(reply, Stream)
        else (http.status_of(request, reply), http.JSON_HEADERS, _encode(reply))
    )


@dataclass(slots=True)
class _Cycle:
    """What uvicorn looks at in a request under way, to queue a pipelined one behind it or to shut down."""

    response_complete: bool = True
    keep_alive: bool = True
    more_body: bool = False
    disconnected: bool = False
    message_event: asyncio.Event = field(default_factory=asyncio.Event)


class Shortcut(Connection):
    """One task serves all of a connection's small calls on keys, and each reply is one write."""

    _call: tuple[str, bytes, bytes, http.Headers] | None = None
    _task: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._own_cycle = _Cycle()
        self._arrived: asyncio.Future[Any] = self.loop.create_future()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if not self._arrived.done():
            self._arrived.set_result(None)

    def on_message_begin(self) -> None:
        self.url, self.headers, self._body, self.header_bytes = b"", [], b"", 0

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        url, given, headers, method = self.url, self.headers, dict(self.headers), self.parser.get_method()
        path, _, query = url.partition(b"?")
        self.header_bytes = None
        if self.may_be_large:
            self.check_header_size()
        if (
            path.startswith(_HOT_PATHS)
            and takes(path, query, headers)
            and int(headers.get(b"content-length", 0)) <= MAX_SHORTCUT_BYTES
            and not (
                b"transfer-encoding" in headers
                or b"expect" in headers
                or b"upgrade" in headers
                or method == b"HEAD"
            )
            and (self.cycle is None or self.cycle.response_complete)
            and self.parser.should_keep_alive()
            and self.parser.get_http_version() == "1.1"
            and not self.flow.write_paused
        ):
            self._call = (method.decode(), path, query, headers)
            return
        self._call = None
        if self.parser.should_upgrade():
            return
        super().on_message_begin()
        self.url = url
        for name, value in given:
            super().on_header(name, value)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._call:
            self._body += body
        else:
            self.header_bytes = None
            super().on_body(body)

    def on_message_complete(self) -> None:
        self.is_idle = False
        if not self._call:
            self.header_bytes = None
            return None if self.parser.should_upgrade() else super().on_message_complete()
        self.cycle = cast(Any, self._own_cycle)
        self._own_cycle.response_complete = False
        self._task = self._task or self.loop.create_task(self._serve())
        return self._arrived.set_result((*self._call, self._body, self.client))

    async def _serve(self) -> None:
        dispatcher, cycle, transport = self.config.app.dispatcher, self._own_cycle, self.transport  # type: ignore[union-attr]
        while call := await self._arrived:
            self._arrived = self.loop.create_future()
            status, headers, body = cast(http.HttpReply, await answer(dispatcher, *call))
            if transport.is_closing():
                return
            lines = _JSON_LINES if headers is http.JSON_HEADERS else header_lines(headers)
            transport.write(
                b"%b%bcontent-length: %d\r\n\r\n%b" % (STATUS_LINE[status], lines, len(body), body)
            )
            cycle.response_complete = True
            if not cycle.keep_alive:
                transport.close()
            elif self.pipeline:
                self.on_response_complete()
