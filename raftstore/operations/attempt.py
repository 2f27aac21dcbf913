"""One attempt at one request: what an operation works with."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from sqlite_utils import Database

from raftstore.model import requests
from raftstore.model.errors import StoreError
from raftstore.model.limits import REQUEST_TIMEOUT_S
from raftstore.model.replies import Done
from raftstore.node.node import Node
from raftstore.node.peers.questions import Peers
from raftstore.node.quota import Quota
from raftstore.node.thread import monotonic_ms
from raftstore.operations.principal import Credentials, Principal
from raftstore.state.commands import Action, Command, Stale
from raftstore.state.documents import SEALED, Signature
from raftstore.state.state import State

T = TypeVar("T")
Operation = Callable[["Attempt", Any], Awaitable[Any]]
OPERATIONS: dict[type[requests.Request[Any]], Operation] = {}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def operation(function: Operation) -> Operation:
    """Makes the function the one that serves the class of its `request`.

    It may run more than once for a request, so it changes nothing but through `Attempt.propose`.
    """
    OPERATIONS[function.__annotations__["request"]] = function
    return function


@dataclass(slots=True)
class Stream:
    """A reply that is sent as it is made, from the server's loop."""

    chunks: AsyncGenerator[bytes, None]
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Attempt:
    """`is_fresh` once this node is known to have applied all that was committed when the request came."""

    node: Node
    peers: Peers
    quota: Quota
    request: requests.Request[Any]
    credentials: Credentials
    principal: Principal
    deadline_ms: float
    is_fresh: bool
    receipt_key: bytes = b""
    fingerprint: bytes = b""

    async def read(self, query: Callable[[State], T]) -> T:
        """Linearizable, unless the request asks for less. An attempt waits for the leader only once."""
        request, principal = self.request, self.principal
        is_local, min_revision = False, 0
        if isinstance(request, requests.Read):
            is_local, min_revision = request.consistency == "local", request.min_revision

        def checked(state: State) -> T:
            if not principal.is_current(state):
                raise Stale
            return query(state)

        needs_leader, self.is_fresh = not (is_local or self.is_fresh), True
        return await self.node.read(checked, self.deadline_ms, needs_leader, min_revision)

    async def revision(self) -> int:
        return await self.read(lambda state: state.summary.revision)

    async def query(self, query: Callable[[Database], T], revision: int) -> T:
        return await self.node.query(query, revision, self.deadline_ms)

    def command(self, action: Action) -> Command:
        principal, request = self.principal, self.request
        comment = request.comment if isinstance(request, requests.Write) else ""
        by = Signature(principal.author, principal.account.stamp, principal.person, comment)
        return Command(action, by, self.receipt_key, self.fingerprint)

    async def propose(self, action: Action) -> int:
        outcome = self.node.propose(self.command(action), self.deadline_ms)
        try:
            return await outcome
        except StoreError:
            self.is_fresh = True
            raise

    async def do(self, action: Action) -> Done:
        return Done(await self.propose(action))

    def opened(self, key: str, value: bytes) -> bytes:
        return self.node.vault.open(key, value) if value.startswith(SEALED) else value


def new_deadline_ms(timeout_s: float = REQUEST_TIMEOUT_S) -> float:
    return monotonic_ms() + timeout_s * 1000


def to_datetime(time_ms: int) -> datetime:
    return datetime.fromtimestamp(time_ms / 1000, UTC)


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(milliseconds=1)
