"""uvicorn's HTTP connection, with the bounds that it lacks."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from raftstore.model.limits import MAX_HEADER_BYTES

# A client that takes none of its reply for this long is cut off, and one that is this slow to send a request.
STALLED_READER_S = 5
SLOW_REQUEST_S = 60
HEADERS_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n\r\n"
    b"The URL and headers are past the limit of %d bytes.\n" % MAX_HEADER_BYTES
)


class Connection(HttpToolsProtocol):
    _header_bytes = 0
    _is_in_headers = True
    _is_in_request = False
    _reading_timer: asyncio.TimerHandle | None = None
    _writing_timer: asyncio.TimerHandle | None = None

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._is_in_request and not self.transport.is_closing():
            self._reading_timer = self._reading_timer or self.loop.call_later(
                SLOW_REQUEST_S, self.transport.abort
            )
            self._header_bytes += len(data) if self._is_in_headers else 0
            if self._header_bytes > MAX_HEADER_BYTES:
                self.transport.write(HEADERS_TOO_LARGE)
                self.transport.close()

    def on_message_begin(self) -> None:
        self._header_bytes, self._is_in_headers, self._is_in_request = 0, True, True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._is_in_headers = False
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_in_request = False
        if self._reading_timer:
            self._reading_timer.cancel()
            self._reading_timer = None
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_reader(None)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._writing_timer:
            self._writing_timer.cancel()

    def _check_reader(self, unsent_before: int | None) -> None:
        if (unsent := self.transport.get_write_buffer_size()) == unsent_before:
            self.transport.abort()
        elif unsent:
            self._writing_timer = self.loop.call_later(STALLED_READER_S, self._check_reader, unsent)
