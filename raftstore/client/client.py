"""The Python client."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from copy import copy
from typing import Self, cast
from urllib.parse import quote

import httpx
import msgspec

from raftstore.client.nodes import Nodes
from raftstore.client.watching import Watch
from raftstore.model import requests
from raftstore.model.errors import Invalid, StoreError, Unavailable
from raftstore.model.requests import R, Request
from raftstore.model.rights import EVERYTHING, Acting
from raftstore.model.store import Store


class Client(Store):
    """Finds a live node, and repeats a request on others until `timeout` seconds have passed.

    Every write carries an idempotency key, so it takes effect once. Safe across threads and forks.
    """

    def __init__(
        self, urls: str | Sequence[str], token: str, *, timeout: float = 10, ca_file: str | None = None
    ) -> None:
        self._nodes = Nodes(urls, token, ca_file or os.environ.get("RAFTSTORE_CA_FILE"))
        self._timeout_s = timeout
        self._headers: dict[str, str] = {}
        self._limit = EVERYTHING

    def __repr__(self) -> str:
        return f"Client({list(self.urls)})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._nodes.close()

    @property
    def urls(self) -> Sequence[str]:
        return self._nodes.urls

    def acting(self, acting: Acting) -> Self:
        """A client on the same connections, whose writes name a person, and that has at most their rights."""
        client = copy(self)
        client._limit = acting.rights if self._limit is EVERYTHING else acting.rights.within(self._limit)
        header = msgspec.json.encode(Acting(acting.person, client._limit))
        client._headers = {requests.ACTING_HEADER: quote(header)}
        return client

    def call(self, request: Request[R], *, idempotency_key: str | None = None) -> R:
        if isinstance(request.reply_type, str):
            raise Invalid("That reply is a stream. Use the client's `watch` or `backup`.")
        headers = self._headers
        if isinstance(request, requests.Write):
            headers = headers | {
                "Idempotency-Key": quote(idempotency_key) if idempotency_key else secrets.token_hex(16)
            }
        url, response = self._nodes.send(request, headers, self._timeout_s)
        try:
            return cast(R, msgspec.json.decode(response.content, type=request.reply_type))
        except msgspec.DecodeError as error:
            raise StoreError(f"{url} did not answer like a raftstore node: {error}.") from None

    def watch(
        self,
        prefix: str | Sequence[str] = "",
        *,
        after: int | None = None,
        cluster_id: str | None = None,
        progress: bool = False,
    ) -> Watch:
        """The revisions that touch any of the prefixes: those after `after`, or else from now."""
        prefixes = [prefix] if isinstance(prefix, str) else prefix
        return Watch(
            self._nodes,
            self._headers,
            self._timeout_s,
            prefixes,
            after,
            cluster_id=cluster_id,
            progress=progress,
        )

    @contextmanager
    def backup(self) -> Iterator[tuple[int, Iterator[bytes]]]:
        """A backup's size and its bytes."""
        # A backup may be long in coming, so a frozen node would be waited for. This settles on a live one.
        self._nodes.send(requests.WhoAmI(), self._headers, self._timeout_s)
        url, response = self._nodes.send(
            requests.Backup(), self._headers, self._timeout_s, stream_s=self._timeout_s
        )
        with closing(response):
            try:
                yield int(response.headers["Content-Length"]), response.iter_bytes()
            except httpx.TransportError as error:
                raise Unavailable(f"The backup from {url} broke off: {error}. Try again.") from None
