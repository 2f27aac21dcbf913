"""uvicorn's HTTP connection, with the bounds that it lacks."""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import CLOSE_HEADER, FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from raftstore.model.errors import Invalid, StoreError, TooLarge
from raftstore.model.limits import MAX_HEADER_BYTES
from raftstore.server import http

# A client that takes none of its reply for this long is cut off.
STALLED_READER_S = 5
# So is one that completes no request. Common clients and proxies close an idle connection sooner.
IDLE_S = 75
# Closing on input that is still arriving resets the connection, and the client may lose the refusal.
LINGER_S = 1


class _Flow(FlowControl):
    """Reads nothing more while pipelined requests wait, so that their queue is bounded."""

    def __init__(self, connection: HttpToolsProtocol) -> None:
        super().__init__(connection.transport)
        self._pipeline = connection.pipeline

    def resume_reading(self) -> None:
        if not self._pipeline:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    """Its subclass has the parser's callbacks, and there it does four things.

    It keeps `header_bytes` at None outside headers, calls `check_header_size` if they `may_be_large`, passes
    over a request that asks for an upgrade, and clears `is_idle` with each request.
    """

    header_bytes: int | None = None
    may_be_large = False
    is_idle = True
    _is_refused = False
    _running: RequestResponseCycle | None = None
    _writing_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(self)
        self._idle_timer = self.loop.call_later(IDLE_S, self._check_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        # uvicorn tells the last request, but with pipelining an earlier one is being answered.
        self.cycle = self._running if self.pipeline and self._running else self.cycle
        super().connection_lost(exc)
        self._idle_timer.cancel()

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        if self.timeout_keep_alive_task:
            self._unset_keepalive_if_required()
        self.may_be_large = len(data) > MAX_HEADER_BYTES
        if self.header_bytes is not None:
            self.header_bytes += len(data)
            self.may_be_large = True
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as stop:
            self._decline_upgrade(data[stop.args[0] :])
        except httptools.HttpParserError as error:
            cause = error.__context__
            malformed = Invalid(f"The request is not valid HTTP ({error}). A URL must be percent-encoded.")
            self._refuse(cause if isinstance(cause, StoreError) else malformed)
        else:
            if self.header_bytes and self.header_bytes > MAX_HEADER_BYTES:
                self._refuse(_headers_too_large())

    def on_chunk_header(self) -> None:
        """What follows the last chunk is headers again."""
        self.header_bytes = 0

    def check_header_size(self) -> None:
        if len(self.url) + len(header_lines(self.headers)) > MAX_HEADER_BYTES:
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
        self.data_received(head + rest)

    def _refuse(self, error: StoreError) -> None:
        self._is_refused, cycle = True, self.cycle
        # An earlier request that still waits for its reply would take the refusal for it.
        if cycle and not (cycle.response_complete or cycle.more_body):
            cycle.keep_alive = False
            return
        if self.pipeline:
            self.transport.close()
            return
        status, headers, body = http.problem(error)
        headers += [CLOSE_HEADER, (b"content-length", b"%d" % len(body))]
        self.transport.write(b"%b%b\r\n%b" % (STATUS_LINE[status], header_lines(headers), body))
        self.loop.call_later(LINGER_S, self.transport.close)

    def _check_idle(self) -> None:
        is_answering = self.cycle is not None and not (self.cycle.response_complete or self.cycle.more_body)
        if self.is_idle and not is_answering:
            self.transport.abort()
        else:
            self.is_idle, self._idle_timer = True, self.loop.call_later(IDLE_S, self._check_idle)

    def _check_reader(self, unsent_before: int | None) -> None:
        if (unsent := self.transport.get_write_buffer_size()) == unsent_before:
            self.transport.abort()
        elif unsent:
            self._writing_timer = self.loop.call_later(STALLED_READER_S, self._check_reader, unsent)


def header_lines(headers: http.HeaderList) -> bytes:
    return b"".join(b"%b: %b\r\n" % header for header in headers)


def _headers_too_large() -> TooLarge:
    return TooLarge(f"The URL and headers are past the limit of {MAX_HEADER_BYTES:,} bytes.")
