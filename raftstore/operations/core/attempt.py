"""What an operation works with, and what it may return."""

import threading
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct
from sqlite_utils import Database

from raftstore.model import requests
from raftstore.model.api.accounts import Identity
from raftstore.node.limits.quota import Quota
from raftstore.node.node import Callback, Node, awaitable
from raftstore.node.questions import Peers
from raftstore.node.secrets.masking import Decrypt
from raftstore.operations.core.principal import NOBODY, Credentials, Principal
from raftstore.state.actions import Action, Stale
from raftstore.state.backups import restored_revisions
from raftstore.state.documents import ENCRYPTED
from raftstore.state.state import State

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
OPERATIONS: dict[type[requests.Request[Any]], Callable[["Attempt", Any], Any]] = {}


def operation(function: F) -> F:
    """Makes the function the one that serves the class of its `request`.

    It returns a `Plan`, a `Lookup` or the reply. It is a plain function unless it has to wait. It may run
    more than once for a request, so it changes nothing itself.
    """
    OPERATIONS[function.__annotations__["request"]] = function
    return function


def admin_operation(function: F) -> F:
    """An `operation` that only an administrator may ask for."""

    def guarded(attempt: "Attempt", request: Any) -> Any:
        attempt.principal.require_admin()
        return function(attempt, request)

    OPERATIONS[function.__annotations__["request"]] = guarded
    return function


class Plan(Struct):
    """What a write would do. The reply is the usual one for its request, unless `reply` is given."""

    action: Action
    warning: str | None = None
    reply: Any = None
    # The proposal whose action this is.
    approves: str = ""
    # The proposal that this proposes again.
    replaces: str = ""


class Lookup(Struct):
    """A read of the state: `find` runs on the Raft thread, and `reply` is given what it found."""

    find: Callable[[State], Any]
    reply: Callable[[Any], Any] = lambda found: found


@dataclass(slots=True)
class Stream:
    """A reply that is sent as it is made, from the server's loop.

    `attach` is given a function that sends a small piece at once if it can, while `chunks` is waiting.
    `admit` may still refuse it. Nothing else runs between that and the start of `chunks`.
    """

    chunks: AsyncGenerator[bytes, None]
    headers: dict[str, str] = field(default_factory=dict)
    attach: Callable[[Callable[[bytes], bool]], None] = lambda _: None
    admit: Callable[[], None] = lambda: None


class WouldBlock(Exception):
    """The operation must start again on a thread, where it may take its time."""


class NeedsAdmission(Exception):
    """The read must start again in its turn, since its reply is large."""


class Attempt(Struct):
    """One request on its way to a reply.

    `is_fresh` once this node is known to have applied all that was committed when the request came.
    """

    node: Node
    peers: Peers
    quota: Quota
    request: requests.Request[Any]
    credentials: Credentials
    deadline_ms: float
    respond: Callback
    idempotency_key: str | None = None
    principal: Principal = NOBODY
    retries: int = 0
    is_fresh: bool = False
    has_effect: bool = False
    is_admitted: bool = False
    # Of the schema checks so far.
    check_cost: float = 0
    receipt_key: bytes = b""
    fingerprint: bytes = b""

    @property
    def is_local(self) -> bool:
        return isinstance(self.request, requests.Read) and self.request.consistency == "local"

    def may_block(self) -> None:
        """Call it before slow work in a plain function, so that other requests do not wait behind it."""
        if threading.get_ident() == self.node.server_thread_id:
            raise WouldBlock

    def require_reply_budget(self, reply_bytes: int) -> None:
        """Call it before a `Lookup` makes a large reply."""
        if not (self.is_admitted or self.node.budgets.may_reply_at_once(self.principal.author, reply_bytes)):
            raise NeedsAdmission

    def require_fresh(self) -> None:
        """For a plain function whose result would be wrong, rather than refused, on a node that is behind."""
        if not self.is_fresh:
            raise Stale

    def look_up(self, query: Callable[[State], Any], done: Callback) -> None:
        """Linearizable, unless the request asks for less. A request waits for the leader only once."""
        request, principal = self.request, self.principal
        min_revision = request.min_revision if isinstance(request, requests.Read) else 0

        def checked(state: State) -> Any:
            if not principal.is_current(state):
                raise Stale
            return query(state)

        needs_leader, self.is_fresh = not (self.is_local or self.is_fresh), True
        self.node.look_up(checked, self.deadline_ms, needs_leader, min_revision, done)

    def read(self, query: Callable[[State], T]) -> Awaitable[T]:
        return awaitable(partial(self.look_up, query))

    async def revision(self) -> int:
        return await self.read(lambda state: state.summary.revision)

    async def query(self, query: Callable[[Database], T], revision: int) -> T:
        return await self.node.query(query, revision, self.deadline_ms)

    def identity(self, state: State) -> Identity:
        """Who asks, and which cluster answers."""
        who, cluster = self.principal, state.summary
        return Identity(
            who.author,
            who.rights,
            cluster.cluster_id,
            cluster.label,
            cluster.ancestors,
            cluster.version,
            restored_revisions(state),
        )

    @property
    def reveal(self) -> Decrypt:
        """How to decrypt values for this caller, if they may see secrets."""
        return self.decrypted if self.principal.shows_secrets else None

    def decrypted(self, key: str, value: bytes) -> bytes:
        return self.node.vault.decrypt(key, value) if value.startswith(ENCRYPTED) else value
