"""uvicorn's HTTP connection, with the bounds that it lacks.

`ConnectionLimits` bounds all of a node's connections together: their number, their input, and the time to
parse it. Where there is too much, the connections that have been quiet for longest are evicted.
"""

import asyncio
import resource
import time
import weakref
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import CLOSE_HEADER, HIGH_WATER_LIMIT, FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from raftstore.model.errors import Invalid, Overloaded, StoreError, TooLarge
from raftstore.model.limits import (
    KIB,
    MAX_CONNECTIONS,
    MAX_HEADER_BYTES,
    MAX_HEADERS,
    MAX_HELD_INPUT_BYTES,
    MAX_WEBHOOKS,
    MIB,
    PIECE_BYTES,
)
from raftstore.node.limits.acceptor import MAX_HANDSHAKES
from raftstore.server import http
from raftstore.server.long_replies import ReplyWriter

# The key under which a request's ASGI scope has its connection.
CONNECTION = "raftstore.connection"
# A client that takes none of its reply for this long is cut off.
STALLED_READER_S = 5
# So is one that completes no request. Common clients and proxies close an idle connection sooner.
IDLE_S = 75
# Closing on input that is still arriving resets the connection, and the client may lose the refusal.
LINGER_S = 1
# Input past this much of a request is counted, and parsed a slice at a time in turn with other connections.
SLICE_BYTES = KIB
# Only requests without a token can be short enough for so many to fit in a slice.
MAX_PIPELINED = 32
PIPELINED_BYTES = 4 * KIB
HEADER_OVERHEAD_BYTES = 200
# The most of a body that is read before there is room for all of it.
READ_AHEAD_BYTES = 384 * KIB
# For the log, the database and its readers, peers, their handshakes, and the workers that check schemas.
RESERVED_DESCRIPTORS = MAX_HANDSHAKES + MAX_WEBHOOKS + 96
MIN_CONNECTIONS = 32
PARSING_PER_PASS_S = 0.002
SHED_INTERVAL_S = 0.02
# In a flood, all of its connections are newer than a busy client's last request. That client would be the
# first to go, and would then queue behind the whole flood.
SERVED_CREDIT_S = 1


class _Flow(FlowControl):
    """Reads nothing more while input waits to be parsed or answered, so that both are bounded."""

    def __init__(self, connection: "Connection") -> None:
        super().__init__(connection.transport)
        self._connection = weakref.proxy(connection)

    def pause_reading(self) -> None:
        if len(self._connection.pipeline) >= MAX_PIPELINED:
            raise TooLarge(f"At most {MAX_PIPELINED} requests can be pipelined on one connection.")
        super().pause_reading()

    def resume_reading(self) -> None:
        if self.read_paused and self._connection.wants_input():
            super().resume_reading()


class Connection(HttpToolsProtocol):
    """Its subclass has the parser's callbacks, and there it does four things.

    It keeps `header_bytes` at None outside headers, calls `check_header_size` if they `may_be_large`, passes
    over a request that asks for an upgrade, and sets `request_bytes` to 0 and clears `is_idle` after each.
    """

    # What every request touches, uvicorn's own too. There are too many attributes for a quick dictionary.
    __slots__ = (
        *("cycle", "flow", "headers", "loop", "parser", "pipeline", "server_state", "transport", "url"),
        *("_is_refused", "_unparsed", "active_at", "header_bytes", "is_idle", "may_be_large"),
        *("request_bytes", "timeout_keep_alive_task", "was_served"),
    )
    limits: "ConnectionLimits"
    is_streaming = False
    _last_request_bytes = 0
    _running: RequestResponseCycle | None = None
    _writing_timer: asyncio.TimerHandle | None = None

    @property
    def is_answering(self) -> bool:
        return self.cycle is not None and not (self.cycle.response_complete or self.cycle.more_body)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow, self.url, self.headers = _Flow(self), b"", []
        self.header_bytes: int | None = None
        self.request_bytes, self._unparsed = 0, memoryview(b"")
        self.is_idle, self.may_be_large, self._is_refused = True, False, False
        self.was_served = False  # whether its last call with a token succeeded
        self.active_at, self.closed = self.loop.time(), self.loop.create_future()
        self.limits.connections.add(self)
        transport.set_write_buffer_limits(high=PIECE_BYTES)
        self._idle_timer = self.loop.call_later(IDLE_S, self._check_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        # uvicorn tells the last request, but with pipelining an earlier one is being answered.
        self.cycle = self._running if self.pipeline and self._running else self.cycle
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self._idle_timer.cancel()
        self.closed.set_result(None)
        self._forget_input()
        self.pipeline.clear()
        self.limits.leave(self)

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        if self.timeout_keep_alive_task:
            self._unset_keepalive_if_required()
        self.active_at = self.loop.time()
        if self.request_bytes + len(data) <= SLICE_BYTES and not self._unparsed:
            self._feed(data)
            if self.pipeline:
                self.limits.count_input(self)
            return
        self._unparsed = memoryview(bytes(self._unparsed) + data)
        self.limits.count_input(self)
        self.limits.parse(self)
        if self._unparsed:
            FlowControl.pause_reading(self.flow)

    def parse_slice(self) -> bool:
        """Says whether there is more that can be parsed now."""
        if self.pipeline or not self._unparsed:
            return False
        size_bytes = SLICE_BYTES
        if self.header_bytes is None and self.request_bytes:  # a body of a known length has no surprises
            declared = int(dict(self.headers).get(b"content-length", 0))
            size_bytes = max(size_bytes, declared - self.request_bytes - SLICE_BYTES)
        data, self._unparsed = self._unparsed[:size_bytes], self._unparsed[size_bytes:] or memoryview(b"")
        self._last_request_bytes = self.request_bytes + len(data)
        self._feed(bytes(data))
        if not self._unparsed and len(getattr(self.cycle, "body", b"")) <= HIGH_WATER_LIMIT:
            self.flow.resume_reading()
        return bool(self._unparsed)

    def wants_input(self) -> bool:
        """If it has some left over instead, that is parsed now."""
        if self._unparsed and not self.pipeline:
            self.loop.call_soon(self.limits.parse, self)
        return not (self._unparsed or self.pipeline or self._is_refused)

    def held_bytes(self) -> int:
        held = len(self._unparsed.obj) + len(self.pipeline) * PIPELINED_BYTES  # type: ignore[arg-type]
        if self.request_bytes or (self.is_answering and not self.is_streaming):
            request_bytes = min(self.request_bytes or self._last_request_bytes, READ_AHEAD_BYTES)
            return held + request_bytes + len(self.headers) * HEADER_OVERHEAD_BYTES
        return held + len(self.url) + sum(len(name) + len(value) for name, value in self.headers)

    def drop_input(self) -> bool:
        """Lets go of what it holds, unless that is one whole request which is being answered."""
        if self.is_answering and not (self._unparsed or self.pipeline or self.request_bytes):
            return False
        if self.is_answering or self.pipeline:
            self._forget_input()
            self.transport.abort()
        elif self.request_bytes or self._unparsed:
            self._refuse(
                Overloaded(
                    f"This node has reached its limit of {MAX_HELD_INPUT_BYTES // MIB} MiB for partly "
                    "received requests. This attempt was not applied. Try again shortly."
                )
            )
        else:
            self._forget_request()
        return True

    def evict(self) -> None:
        """Frees its descriptor: at once, or after the reply that it owes."""
        if self.is_answering and not self.pipeline:
            self.cycle.keep_alive = False
        else:
            self.transport.abort()

    def reply_writer(self, *, is_chunked: bool = False) -> ReplyWriter:
        return ReplyWriter(self.transport, self.flow, self.limits.writing, is_chunked=is_chunked)

    def start_streaming(self) -> None:
        """A stream may last for days, and needs nothing of its request."""
        self.is_streaming = True
        if not (self.pipeline or self.request_bytes):
            self._forget_request()

    def on_response_complete(self) -> None:
        self.is_streaming = False
        super().on_response_complete()

    def _feed(self, data: bytes) -> None:
        self.request_bytes += len(data)
        self.may_be_large = self.header_bytes is not None
        if self.header_bytes is not None:
            self.header_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as stop:
            self._decline_upgrade(data[stop.args[0] :])
        except httptools.HttpParserError as error:
            cause = error.__context__
            malformed = Invalid(f"The request is not valid HTTP ({error}). A URL must be percent-encoded.")
            self._refuse(cause if isinstance(cause, StoreError) else malformed)
        else:
            if self.header_bytes and (
                self.header_bytes > MAX_HEADER_BYTES or len(self.headers) > MAX_HEADERS
            ):
                self._refuse(_headers_too_large())

    def _forget_request(self) -> None:
        self.url, self.headers = b"", []
        if self.scope:
            self.scope.update({"headers": (), "query_string": b"", "raw_path": b"", "path": ""})

    def _forget_input(self) -> None:
        self._is_refused, self._unparsed, self.request_bytes = True, memoryview(b""), 0
        self.url, self.headers, self.parser = b"", [], None  # type: ignore[assignment]

    def on_chunk_header(self) -> None:
        """What follows the last chunk is headers again."""
        self.header_bytes = 0

    def check_header_size(self) -> None:
        if (
            len(self.url) + len(header_lines(self.headers)) > MAX_HEADER_BYTES
            or len(self.headers) > MAX_HEADERS
        ):
            raise _headers_too_large()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_reader(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._writing_timer:
            self._writing_timer.cancel()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        cycle.scope[CONNECTION] = weakref.proxy(self)  # type: ignore[literal-required]
        super()._start_asgi_task(cycle, app)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client and `curl --http2` offer one. The parser then skips the body, so it starts again."""
        if (method := self.parser.get_method()) == b"CONNECT":
            self._refuse(Invalid("This is a raftstore node, not a proxy."))
            return
        # Closed after the reply, which also bounds how often one packet can bring us here.
        headers = [header for header in self.headers if header[0] not in (b"upgrade", b"connection")]
        head = b"%b %b HTTP/1.1\r\n%b\r\n" % (method, self.url, header_lines([*headers, CLOSE_HEADER]))
        self.parser = httptools.HttpRequestParser(self)
        self.header_bytes, self.request_bytes = None, 0
        self._feed(head + rest)

    def _refuse(self, error: StoreError) -> None:
        self._forget_input()
        # An earlier request that still waits for its reply would take the refusal for it.
        if self.is_answering:
            self.cycle.keep_alive = False
            return
        if self.pipeline:
            self.transport.close()
            return
        if self.cycle and not self.cycle.response_complete:  # its task is waiting for the body
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        FlowControl.resume_reading(self.flow)
        status, headers, body = http.problem(error)
        headers += [CLOSE_HEADER, (b"content-length", b"%d" % len(body))]
        self.transport.write(b"%b%b\r\n%b" % (STATUS_LINE[status], header_lines(headers), body))
        self.loop.call_later(LINGER_S, self.transport.close)

    def _check_idle(self) -> None:
        if self.is_idle and not self.is_answering:
            self.transport.abort()
        else:
            self.is_idle, self._idle_timer = True, self.loop.call_later(IDLE_S, self._check_idle)

    def _check_reader(self, unsent_before: int | None) -> None:
        if (unsent := self.transport.get_write_buffer_size()) == unsent_before:
            self.transport.abort()
        elif unsent:
            self._writing_timer = self.loop.call_later(STALLED_READER_S, self._check_reader, unsent)


def connection_limit() -> int:
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(min(descriptors - RESERVED_DESCRIPTORS, MAX_CONNECTIONS), MIN_CONNECTIONS)


def _eviction_order(connection: Connection) -> float:
    return connection.active_at + (SERVED_CREDIT_S if connection.was_served else 0)


class ConnectionLimits:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.connections: set[Connection] = set()
        # Taken by whoever writes a long reply; see `ReplyWriter`.
        self.writing = asyncio.Lock()
        self._shed_at = 0.0
        # What each held when it was last asked. Those with only a small request are not listed.
        self._input: dict[Connection, int] = {}
        self._input_bytes = 0
        self._unparsed: dict[Connection, None] = {}
        self._parsing_s = 0.0

    def leave(self, connection: Connection) -> None:
        self.connections.discard(connection)
        self._unparsed.pop(connection, None)
        self._input_bytes -= self._input.pop(connection, 0)

    def has_room(self, connecting: Iterable[object]) -> bool:
        """If not, it starts to make some."""
        if len(self.connections) + sum(each not in self.connections for each in connecting) < self.limit:
            return True
        if time.monotonic() - self._shed_at > SHED_INTERVAL_S:
            others = [connection for connection in self.connections if not connection.is_streaming]
            for connection in sorted(others, key=_eviction_order)[: len(others) // 16 + 1]:
                connection.evict()
            self._shed_at = time.monotonic()
        return False

    def count_input(self, connection: Connection) -> None:
        """Call it when the connection has taken more input."""
        self._recount(connection)
        if self._input_bytes <= MAX_HELD_INPUT_BYTES:
            return
        for listed in list(self._input):
            self._recount(listed)
        for listed in sorted(self._input, key=attrgetter("active_at")):
            if self._input_bytes > MAX_HELD_INPUT_BYTES * 7 // 8 and listed.drop_input():
                self._input_bytes -= self._input.pop(listed)

    def parse(self, connection: Connection) -> None:
        """Has its input parsed now, or in turn with the others if this pass of the loop has had its share."""
        self._unparsed[connection] = None
        if not self._parsing_s:
            asyncio.get_running_loop().call_soon(self._next_pass)
            self._parsing_s = 1e-9
        while self._unparsed and self._parsing_s < PARSING_PER_PASS_S:
            started_s, first = time.monotonic(), next(iter(self._unparsed))
            del self._unparsed[first]
            if first.parse_slice():
                self._unparsed[first] = None
            self._parsing_s += time.monotonic() - started_s

    def _next_pass(self) -> None:
        self._parsing_s = 0
        if self._unparsed:
            self.parse(next(iter(self._unparsed)))

    def _recount(self, connection: Connection) -> None:
        self._input_bytes -= self._input.pop(connection, 0)
        if held_bytes := connection.held_bytes():
            self._input[connection] = held_bytes
            self._input_bytes += held_bytes


def header_lines(headers: http.HeaderList) -> bytes:
    return b"\r\n".join([*map(b": ".join, headers), b""])


def _headers_too_large() -> TooLarge:
    return TooLarge(
        f"The URL and headers exceed the limit of {MAX_HEADER_BYTES:,} bytes or {MAX_HEADERS} lines."
    )
