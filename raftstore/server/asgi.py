"""The ASGI entry: the fast lane, the probes, and Django."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from raftstore.model.errors import Invalid, Overloaded, TooLarge, Unavailable
from raftstore.model.limits import MAX_BODY_BYTES
from raftstore.node.thread import monotonic_ms
from raftstore.operations.attempt import Stream
from raftstore.operations.dispatcher import Dispatcher
from raftstore.server import http, lane, metrics
from raftstore.server.pool import DjangoPool, Scope

AsgiEvent = dict[str, Any]
Receive = Callable[[], Awaitable[AsgiEvent]]
Send = Callable[[AsgiEvent], Awaitable[None]]

# Less than the driver lets wait, so that small writes still find room there.
MAX_BUFFERED_BYTES = 3 * MAX_BODY_BYTES
ROOM_WAIT_S = 2


class BodyRoom:
    """Bounds the large bodies in memory. Refusing at once would keep the loop busy draining repeats."""

    def __init__(self) -> None:
        self._free_bytes = MAX_BUFFERED_BYTES

    @asynccontextmanager
    async def hold(self, size_bytes: int) -> AsyncIterator[None]:
        deadline_ms = monotonic_ms() + ROOM_WAIT_S * 1000
        while size_bytes > self._free_bytes:
            if monotonic_ms() > deadline_ms:
                raise Overloaded("Too many large requests are waiting. This one was not applied.")
            await asyncio.sleep(0.05)
        self._free_bytes -= size_bytes
        try:
            yield
        finally:
            self._free_bytes += size_bytes


class AsgiApp:
    def __init__(self, dispatcher: Dispatcher, django: Any) -> None:
        self.dispatcher = dispatcher
        self._django = DjangoPool(django)
        # Apart, so that someone without a token cannot take the room of those with one.
        self._room_for_tokens, self._room_for_others = BodyRoom(), BodyRoom()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = await self._answer(scope, dict(scope["headers"]), receive)
        except Exception as error:
            reply = http.problem(error)
        if isinstance(reply, Stream):
            await _send_stream(scope, receive, send, reply)
        else:
            await _send(send, *reply)

    async def _answer(self, scope: Scope, headers: http.Headers, receive: Receive) -> http.HttpReply | Stream:
        size_bytes, body = int(headers.get(b"content-length", 0)), bytearray()
        if size_bytes <= lane.MAX_SHORTCUT_BYTES and await _read(receive, body, lane.MAX_SHORTCUT_BYTES):
            return await self._route(scope, headers, bytes(body))
        if size_bytes <= MAX_BODY_BYTES:
            room = self._room_for_others
            if lane.takes(scope["raw_path"], scope["query_string"], headers):
                await self.dispatcher.run(http.CHECK_CREDENTIALS, http.credentials(headers, None))
                room = self._room_for_tokens
            async with room.hold(size_bytes or MAX_BODY_BYTES):
                if await _read(receive, body, MAX_BODY_BYTES):
                    whole = bytes(body)
                    del body
                    return await self._route(scope, headers, whole)
        raise TooLarge(f"The request body is past the limit of {MAX_BODY_BYTES:,} bytes (8 MiB).")

    async def _route(self, scope: Scope, headers: http.Headers, body: bytes) -> http.HttpReply | Stream:
        dispatcher, path, query = self.dispatcher, scope["raw_path"], scope["query_string"]
        if lane.takes(path, query, headers):
            return await lane.answer(dispatcher, scope["method"], path, query, headers, body, scope["client"])
        match path:
            case b"/healthz":
                await dispatcher.node.read(lambda _: None, monotonic_ms() + 2000, False)
                return 200, http.JSON_HEADERS, b'{"status":"ok"}'
            case b"/readyz":
                if not await dispatcher.peers.is_ready() or dispatcher.node.watches.is_closed:
                    raise Unavailable("This node has no quorum, is catching up, or is stopping.")
                return 200, http.JSON_HEADERS, b'{"status":"ready"}'
            case b"/metrics":
                await dispatcher.run(http.CHECK_CREDENTIALS, http.credentials(headers, None))
                return (
                    200,
                    http.encoded({"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}),
                    metrics.render(dispatcher),
                )
        return await self._django.serve(scope, headers, body)


async def _read(receive: Receive, body: bytearray, enough_bytes: int) -> bool:
    """Adds to the body until it is whole, which it says, or is longer than that."""
    while len(body) <= enough_bytes:
        event = await receive()
        if event["type"] != "http.request":
            raise Invalid("The connection closed before the body was complete.")
        body += event["body"]
        if not event["more_body"]:
            return len(body) <= MAX_BODY_BYTES
    return False


async def _send(send: Send, status: int, headers: http.HeaderList, body: bytes) -> None:
    if all(name != b"content-length" for name, _ in headers):
        headers = [*headers, (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def _send_stream(scope: Scope, receive: Receive, send: Send, stream: Stream) -> None:
    async def hang_up_with_client() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        limit.reschedule(0)

    headers = {"Cache-Control": "no-store"} | stream.headers
    await send({"type": "http.response.start", "status": 200, "headers": http.encoded(headers)})
    listener = asyncio.create_task(hang_up_with_client())
    try:
        async with asyncio.timeout(None) as limit, aclosing(stream.chunks) as chunks:
            while scope["method"] != "HEAD" and (chunk := await anext(chunks, None)):
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
    except TimeoutError:
        return
    finally:
        listener.cancel()
    await send({"type": "http.response.body"})
