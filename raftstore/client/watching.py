"""A watch that resumes by itself, on any node."""

import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from urllib.parse import quote

import httpx
import msgspec
from httpx_sse import EventSource

from raftstore.client.nodes import Nodes
from raftstore.model import requests
from raftstore.model.errors import Compacted, Overloaded, StoreError, Unavailable
from raftstore.model.replies import Event, Progress

# A node speaks every second, so one that is silent for this long is frozen or cut off.
SILENCE_S = 3
RECONNECT_PAUSE_S = 0.01
_decode_event = msgspec.json.Decoder(Event).decode
_decode_progress = msgspec.json.Decoder(Progress).decode


class Watch:
    """Yields one `Event` for each revision, in order. It is connected from the moment it is made.

    Raises `Compacted` when the changes since `revision` are lost to a compaction or a restore: list the keys
    again, and watch from there. With `progress`, an event without changes comes each quiet second, and the
    watch raises `Unavailable` when no node serves it in time; otherwise it keeps trying.
    """

    def __init__(
        self,
        nodes: Nodes,
        headers: dict[str, str],
        timeout_s: float,
        prefixes: Sequence[str],
        after: int | None,
        *,
        cluster_id: str | None = None,
        progress: bool = False,
    ) -> None:
        self._nodes, self._timeout_s = nodes, timeout_s
        self._prefixes, self._progress = list(prefixes), progress
        self._is_closed = False
        self._headers = headers | {requests.HOST_HEADER: quote(socket.gethostname())}
        self.cluster_id = cluster_id
        self._connect(after)
        self._events = self._follow()

    def __iter__(self) -> Iterator[Event]:
        return self

    def __next__(self) -> Event:
        if self._pid != os.getpid() and not self._is_closed:  # the connection is the parent's
            self._connect(self.revision)
            self._events = self._follow()
        return next(self._events)

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Also from another thread, which ends the iteration with the node's next word at the latest."""
        self._is_closed, self._events = True, iter(())
        if self._pid == os.getpid():
            self._response.close()

    def _connect(self, after: int | None) -> None:
        request = requests.Watch(self._prefixes, after)
        self.url, self._response = self._nodes.send(
            request, self._headers, self._timeout_s, stream_s=SILENCE_S
        )
        known_id, cluster_id = self.cluster_id, self._response.headers.get(requests.CLUSTER_HEADER)
        if cluster_id is None:
            self._response.close()
            raise StoreError(f"{self.url} did not answer like a raftstore node.")
        if known_id not in (None, cluster_id):
            self._response.close()
            raise Compacted(f"The cluster was {known_id} and is now {cluster_id}. Read the keys again.")
        self.cluster_id, self.revision = cluster_id, int(self._response.headers[requests.REVISION_HEADER])
        self._pid = os.getpid()

    def _follow(self) -> Iterator[Event]:
        heard_at = time.monotonic()
        while not self._is_closed:
            with suppress(httpx.TransportError, httpx.StreamClosed):
                for event in self._read():
                    yield event
                    heard_at = time.monotonic()
            if self._progress and time.monotonic() - heard_at > SILENCE_S + self._timeout_s:
                raise Unavailable(f"{self.url} takes the watch but sends nothing. Does a proxy buffer it?")
            time.sleep(RECONNECT_PAUSE_S)
            self._reconnect()
        self._response.close()

    def _read(self) -> Iterator[Event]:
        with closing(self._response):
            for message in EventSource(self._response).iter_sse():
                if self._is_closed:
                    return
                if message.event == "change":
                    event = _decode_event(message.data)
                    self.revision = event.revision
                    yield event
                elif message.event == "progress":
                    self.revision = _decode_progress(message.data).revision
                    if self._progress:
                        yield Event(self.revision, [])

    def _reconnect(self) -> None:
        while not self._is_closed:
            try:
                self._nodes.move_on(self.url)
                self._connect(self.revision)
                return
            except (Unavailable, Overloaded):
                if self._progress:
                    raise
