"""The ASGI entry: the fast lane, the probes, and Django in a small pool of threads."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

from a2wsgi import WSGIMiddleware
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from raftstore.api import http, lane, metrics
from raftstore.api.call import Stream
from raftstore.api.service import Service
from raftstore.model import requests
from raftstore.model.errors import Invalid, Overloaded, TooLarge, Unavailable
from raftstore.model.limits import MAX_BODY_BYTES
from raftstore.node.thread import monotonic_ms

Scope = dict[str, Any]
Event = dict[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]

# Few, since each busy thread delays the Raft thread.
DJANGO_THREADS = 4
POOL_WAIT_S = 3
MAX_BUFFERED_BYTES = 16 * MAX_BODY_BYTES
# Keys of the ASGI scope. A DRF view leaves a stream there, since streaming would hold its thread.
BODY, DEADLINE, STREAM = "raftstore.body", "raftstore.deadline_ms", "raftstore.stream"


class Entry:
    def __init__(self, service: Service, django: Any) -> None:
        self.service = service
        self._django: Any = WSGIMiddleware(django, workers=DJANGO_THREADS)
        self._waiting_threads = asyncio.Semaphore(DJANGO_THREADS // 2)
        self._buffered_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, body = dict(scope["headers"]), bytearray()
        try:
            await self._read_body(headers, receive, body)
            reply = await self._route(scope, headers, bytes(body))
        except Exception as error:
            reply = http.problem(error)
        finally:
            self._buffered_bytes -= len(body)
        del body
        if isinstance(reply, Stream):
            await _send_stream(scope, receive, send, reply)
        else:
            await _send(send, *reply)

    async def _read_body(self, headers: http.Headers, receive: Receive, body: bytearray) -> None:
        expected_bytes = int(headers.get(b"content-length", 0))
        while max(expected_bytes, len(body)) <= MAX_BODY_BYTES:
            if self._buffered_bytes > MAX_BUFFERED_BYTES and (expected_bytes or body):
                raise Overloaded("Too many large requests are waiting. This one was not applied.")
            event = await receive()
            if event["type"] != "http.request":
                raise Invalid("The connection closed before the body was complete.")
            body += event["body"]
            self._buffered_bytes += len(event["body"])
            if not event["more_body"] and len(body) <= MAX_BODY_BYTES:
                return
        raise TooLarge(f"The request body is past the limit of {MAX_BODY_BYTES:,} bytes (8 MiB).")

    async def _route(self, scope: Scope, headers: http.Headers, body: bytes) -> http.Reply | Stream:
        service, path, query = self.service, scope["raw_path"], scope["query_string"]
        if lane.takes(path, query, headers):
            return await lane.answer(service, scope["method"], path, query, headers, body, scope["client"])
        match path:
            case b"/healthz":
                await service.node.read(lambda _: None, monotonic_ms() + 2000, False)
                return 200, http.JSON_HEADERS, b'{"status":"ok"}'
            case b"/readyz":
                if not await service.peers.is_ready() or service.node.watches.is_closed:
                    raise Unavailable("This node has no quorum, is catching up, or is stopping.")
                return 200, http.JSON_HEADERS, b'{"status":"ready"}'
            case b"/metrics":
                await service.run(http.CHECK_CREDENTIALS, http.credentials(headers, None))
                return 200, http.encoded({"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}), metrics.render(service)
        return await self._serve_django(scope, body)

    async def _serve_django(self, scope: Scope, body: bytes) -> http.Reply | Stream:
        """The pool's threads never wait for a client: the request is read, and the reply sent, from here."""
        events: list[Event] = []

        async def whole_body() -> Event:
            return {"type": "http.request", "body": body, "more_body": False}

        async def collect(event: Event) -> None:
            events.append(event)

        framing = (b"content-length", b"transfer-encoding")
        scope["headers"] = [
            *(h for h in scope["headers"] if h[0] not in framing),
            (b"content-length", b"%d" % len(body)),
        ]
        scope[BODY], scope[DEADLINE] = body, http.deadline_ms(dict(scope["headers"]))
        if may_wait := _may_wait_for_quorum(scope):
            try:
                async with asyncio.timeout(min(POOL_WAIT_S, (scope[DEADLINE] - monotonic_ms()) / 1000)):
                    await self._waiting_threads.acquire()
            except TimeoutError:
                raise Overloaded("Too many requests are waiting. This one was not applied.") from None
        try:
            await self._django(scope, whole_body, collect)
        finally:
            if may_wait:
                self._waiting_threads.release()
        if isinstance(stream := scope.get(STREAM), Stream):
            return stream
        start, *parts = events
        return start["status"], start["headers"], b"".join(part["body"] for part in parts)


def _may_wait_for_quorum(scope: Scope) -> bool:
    """Such requests get half the pool at most, so that the cluster page answers when it is needed most."""
    path: str = scope["path"]
    if path.startswith(requests.API_ROOT):
        return path != requests.API_ROOT + requests.GetCluster.route.path
    return scope["method"] != "GET" and not path.endswith("/login/")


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
