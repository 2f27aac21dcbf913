"""uvicorn's HTTP connection, with the bounds that it lacks."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from raftstore.model.limits import MAX_HEADER_BYTES

# A client that takes none of its reply for this long is cut off.
STALLED_READER_S = 5
# So is one that completes no request. Common clients and proxies close an idle connection sooner.
IDLE_S = 75
HEADERS_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n\r\n"
    b"The URL and headers are past the limit of %d bytes.\n" % MAX_HEADER_BYTES
)


class Connection(HttpToolsProtocol):
    """Its subclass keeps `header_bytes` at None outside headers, and clears `is_idle` with each request."""

    header_bytes: int | None = None
    is_idle = True
    _writing_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle_timer = self.loop.call_later(IDLE_S, self._check_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle_timer.cancel()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.header_bytes is not None and not self.transport.is_closing():
            self.header_bytes += len(data)
            if self.header_bytes > MAX_HEADER_BYTES:
                self.transport.write(HEADERS_TOO_LARGE)
                self.transport.close()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_reader(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._writing_timer:
            self._writing_timer.cancel()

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
