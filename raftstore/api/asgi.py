"""The ASGI entry. API calls with a token go straight to the operations, and everything else to Django.

Django's handler costs more than the whole of Raft. `?format=` sends a call through its DRF view instead.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

import msgspec
from a2wsgi import WSGIMiddleware
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from raftstore.api import http, metrics
from raftstore.api.call import Stream, new_deadline_ms
from raftstore.api.caller import no_credentials
from raftstore.api.service import Service
from raftstore.model import requests
from raftstore.model.errors import Invalid, Overloaded, StoreError, TooLarge, Unavailable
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
DEADLINE, STREAM = "raftstore.deadline_ms", "raftstore.stream"
_ROOT = requests.API_ROOT.encode()
_JSON = [(b"content-type", b"application/json"), (b"cache-control", b"no-store")]
_encode = msgspec.json.Encoder().encode


class Entry:
    def __init__(self, service: Service, django: Any) -> None:
        self._service = service
        self._django: Any = WSGIMiddleware(django, workers=DJANGO_THREADS)
        self._waiting_threads = asyncio.Semaphore(DJANGO_THREADS // 2)
        self._buffered_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path, query = dict(scope["headers"]), scope["raw_path"], scope["query_string"]
        body = bytearray()
        try:
            if b"content-length" in headers or b"transfer-encoding" in headers:
                await self._read_body(headers, receive, body)
            token = http.bearer_token(headers)
            if token is None or not _is_for_fast_lane(path, query):
                return await self._serve_other(scope, headers, bytes(body), receive, send)
            request = http.parse(scope["method"], path, query, headers, bytes(body))
            credentials = http.credentials(token, headers, scope["client"])
            reply = await self._service.run(request, credentials, http.idempotency_key(headers))
        except StoreError as error:
            return await _send_problem(send, error)
        finally:
            self._buffered_bytes -= len(body)
        if isinstance(reply, Stream):
            return await _send_stream(scope, receive, send, request.route.reply, reply)
        return await _send(send, http.status_of(request, reply), _JSON, _encode(reply))

    async def _read_body(self, headers: http.Headers, receive: Receive, body: bytearray) -> None:
        expected_bytes = int(headers.get(b"content-length", 0))
        while max(expected_bytes, len(body)) <= MAX_BODY_BYTES:
            if self._buffered_bytes > MAX_BUFFERED_BYTES:
                raise Overloaded("Too many large requests are waiting. This one was not applied.")
            event = await receive()
            if event["type"] != "http.request":
                raise Invalid("The connection closed before the body was complete.")
            body += event["body"]
            self._buffered_bytes += len(event["body"])
            if not event["more_body"] and len(body) <= MAX_BODY_BYTES:
                return
        raise TooLarge(f"The request body is past the limit of {MAX_BODY_BYTES:,} bytes (8 MiB).")

    async def _serve_other(
        self, scope: Scope, headers: http.Headers, body: bytes, receive: Receive, send: Send
    ) -> None:
        service = self._service
        match scope["path"]:
            case "/healthz":
                await service.node.read(lambda _: None, monotonic_ms() + 2000, False)
                await _send(send, 200, _JSON, b'{"status":"ok"}')
            case "/readyz":
                if not await service.peers.is_ready() or service.node.watches.is_closed:
                    raise Unavailable("This node has no quorum, is catching up, or is stopping.")
                await _send(send, 200, _JSON, b'{"status":"ready"}')
            case "/metrics":
                if (token := http.bearer_token(headers)) is None:
                    raise no_credentials()
                await service.run(
                    requests.WhoAmI(consistency="local"), http.credentials(token, headers, None)
                )
                await _send(
                    send, 200, [(b"content-type", CONTENT_TYPE_PLAIN_0_0_4.encode())], metrics.render(service)
                )
            case _:
                await self._serve_django(scope, body, send)
                if STREAM in scope:
                    await _send_stream(scope, receive, send, *scope[STREAM])

    async def _serve_django(self, scope: Scope, body: bytes, send: Send) -> None:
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
        scope[DEADLINE] = new_deadline_ms()
        if may_wait := _may_wait_for_quorum(scope):
            try:
                await asyncio.wait_for(self._waiting_threads.acquire(), POOL_WAIT_S)
            except TimeoutError:
                raise Overloaded("Too many requests are waiting. This one was not applied.") from None
        try:
            await self._django(scope, whole_body, collect)
        finally:
            if may_wait:
                self._waiting_threads.release()
        if STREAM not in scope:
            for event in events:
                await send(event)


def _is_for_fast_lane(path: bytes, query: bytes) -> bool:
    asks_for_view = query.startswith(b"format=") or b"&format=" in query
    return path.startswith(_ROOT) and not asks_for_view and http.stem_of(path)[0] in http.ENDPOINTS


def _may_wait_for_quorum(scope: Scope) -> bool:
    """Such requests get half the pool at most, so that the cluster page answers when it is needed most."""
    path: str = scope["path"]
    if path.startswith(requests.API_ROOT):
        return path != requests.API_ROOT + requests.GetCluster.route.path
    return scope["method"] != "GET" and not path.endswith("/login/")


async def _send(send: Send, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
    await send(
        {
            "type": "http.response.start",
            "status": status,
            "headers": [*headers, (b"content-length", b"%d" % len(body))],
        }
    )
    await send({"type": "http.response.body", "body": body})


async def _send_problem(send: Send, error: StoreError) -> None:
    headers = {"Content-Type": http.PROBLEM} | http.problem_headers(error)
    await _send(send, error.status, _encoded(headers), _encode(error.to_problem()))


async def _send_stream(scope: Scope, receive: Receive, send: Send, content_type: str, stream: Stream) -> None:
    async def hang_up_with_client() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        limit.reschedule(0)

    headers = {"Content-Type": content_type, "Cache-Control": "no-store"} | stream.headers
    await send({"type": "http.response.start", "status": 200, "headers": _encoded(headers)})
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


def _encoded(headers: dict[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers.items()]
