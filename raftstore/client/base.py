"""What `Client` and `AsyncClient` share: their options, and each request's way to the nodes."""

import math
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable, Sequence
from copy import copy
from typing import Any, Generic, Self, TypeVar
from urllib.parse import quote

import msgspec

from raftstore.client import clusters, messages
from raftstore.client.clusters import ClusterChoice, ListedCluster
from raftstore.client.leases import Lease, LockTerms, Seconds, seconds
from raftstore.client.network import HttpResponse, Network
from raftstore.client.nodes import Answer, Nodes
from raftstore.client.periods import period_at
from raftstore.client.watching import Subscription
from raftstore.model import requests
from raftstore.model.api import locks
from raftstore.model.api.base import ACTING_HEADER, HOST_HEADER, WORKER_HEADER, R
from raftstore.model.errors import Conflict, Invalid, OutcomeUnknown, StoreError, Unavailable
from raftstore.model.requests import Request
from raftstore.model.rights import EVERYTHING, Acting
from raftstore.store.calling import method

N = TypeVar("N", bound=Network)
S = TypeVar("S", bound=Subscription)


class BaseClient(Generic[N, S]):
    _transport_type: Callable[[Sequence[str], str, str | None], N]
    _watch_type: type[S]

    def __init__(
        self,
        urls: str | Sequence[str],
        token: str,
        *,
        timeout: float = 10,
        ca_file: str | None = None,
        label: str | None = None,
        cluster_id: str | None = None,
    ) -> None:
        given = urls.split(",") if isinstance(urls, str) else urls
        checked = list(dict.fromkeys(messages.check_url(url.strip()) for url in given if url.strip()))
        if not checked:
            raise Invalid("Give the URL of at least one node.")
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise Invalid(
                "The token is empty or contains invalid characters. Check that it was copied correctly."
            )
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise Invalid(f"The timeout must be a number of seconds above 0, not {timeout!r}.")
        label = os.environ.get("RAFTSTORE_LABEL", "") if label is None else label
        self._network = self._transport_type(checked, token, ca_file or os.environ.get("RAFTSTORE_CA_FILE"))
        self._nodes = Nodes(self._network, checked, ClusterChoice(checked, label.strip(), cluster_id or ""))
        self._timeout_s = timeout
        self._headers: dict[str, str] = {}
        self._limit = EVERYTHING

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.urls)})"

    @property
    def urls(self) -> Sequence[str]:
        return self._nodes.urls

    @property
    def served_at(self) -> float:
        """The `time.monotonic()` at which a part of a good reply last arrived, or 0."""
        return self._nodes.served_at

    def acting(self, acting: Acting) -> Self:
        """A client on the same connections, whose writes name a person, and that has at most their rights."""
        client = copy(self)
        client._limit = acting.rights if self._limit is EVERYTHING else acting.rights.within(self._limit)
        header = msgspec.json.encode(Acting(acting.person, client._limit, acting.id))
        client._headers = {ACTING_HEADER: quote(header)}
        return client

    def as_worker(self) -> Self:
        """A client on the same connections, for a mirror whose process reports itself."""
        client = copy(self)
        client._headers = self._headers | {WORKER_HEADER: "1"}
        return client

    def watch(
        self,
        prefix: str | Sequence[str] = "",
        *,
        after: int | None = None,
        cluster_id: str | None = None,
        progress: bool = False,
    ) -> S:
        """The revisions that touch any of the prefixes: those after `after`, or else from now."""
        headers = self._headers | {HOST_HEADER: quote(socket.gethostname())}
        prefixes = [prefix] if isinstance(prefix, str) else prefix
        return self._watch_type(self._nodes, headers, self._timeout_s, prefixes, after, cluster_id, progress)

    @method
    async def clusters(self) -> list[ListedCluster]:
        """The clusters that the nodes name right now, the most named first. More than one is a mistake."""
        return clusters.group(await self._nodes.survey(self._timeout_s))

    @method
    async def claim_period(self, name: str, every: Seconds) -> bool:
        """True for the first of all who ask in this period, by this host's clock."""
        every_s = max(seconds("every", every), 0.001)
        try:
            await self._send(
                locks.ClaimPeriod(every_s, name, period_at(time.time(), every_s).number),
                None,
                self._timeout_s,
            )
        except Conflict:
            return False
        return True

    def _lease(self, terms: LockTerms) -> Lease:
        """Its requests take no turn among the others, where waiters would hold up renewals."""
        client = copy(self)
        client._headers = self._headers | {HOST_HEADER: quote(f"{socket.gethostname()}:{os.getpid()}")}

        async def send(request: Request[Any], timeout_s: float) -> Any:
            return await client._send(request, None, timeout_s)

        return Lease(terms, self._network, send, self._timeout_s)

    async def _send(self, request: Request[R], idempotency_key: str | None, timeout_s: float) -> R:
        if isinstance(request.reply_type, str):
            raise Invalid(
                "This request returns a stream. Use the client's watch() or backup() method instead."
            )
        headers = self._headers
        if isinstance(request, requests.Write):
            key = quote(idempotency_key) if idempotency_key else secrets.token_hex(16)
            headers = headers | {"Idempotency-Key": key}
        answer = await self._nodes.send(request, headers, timeout_s)
        reply: R = messages.decode_reply(answer.url, answer.content, request.reply_type)
        return reply

    async def _start_backup(self) -> tuple[HttpResponse, int, AsyncIterator[bytes]]:
        """The response to close, the size, and the bytes."""
        # A backup may be long in coming, so a frozen node would be waited for. This settles on a live one.
        await self._nodes.send(requests.WhoAmI(), self._headers, self._timeout_s)
        answer = await self._nodes.send(
            requests.Backup(), self._headers, self._timeout_s, stream_s=self._timeout_s
        )
        if "content-length" not in answer.response.headers:
            await answer.response.aclose()
            raise StoreError(
                f"{answer.url} did not send the backup's size. Check that no proxy removes Content-Length."
            )
        return answer.response, int(answer.response.headers["content-length"]), _backup_parts(answer)


async def _backup_parts(answer: Answer) -> AsyncIterator[bytes]:
    try:
        while part := await answer.response.read():
            yield part
    except OutcomeUnknown as error:
        cause = error.detail.removesuffix(".")
        raise Unavailable(f"The backup from {answer.url} was interrupted: {cause}. Try again.") from None
