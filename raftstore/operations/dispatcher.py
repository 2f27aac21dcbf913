"""Runs operations: lets the caller in, and tries again when this node's state was behind."""

import asyncio
from typing import Any

import msgspec

from raftstore import operations
from raftstore.model import errors, requests
from raftstore.model.limits import MAX_IDEMPOTENCY_KEY_CHARS, MAX_PAGE_ITEMS
from raftstore.model.names import check_text
from raftstore.model.replies import Done, Written
from raftstore.node.node import Node
from raftstore.node.peers import wire
from raftstore.node.peers.questions import Peers
from raftstore.node.quota import Quota
from raftstore.node.thread import monotonic_ms
from raftstore.operations.attempt import OPERATIONS, Call, new_deadline_ms
from raftstore.operations.principal import Credentials, identify
from raftstore.state.commands import Stale
from raftstore.state.machine import recall

# Refusals that rest on the state, and so stand only once it is known to be current.
STATE_ERRORS = (
    errors.Unauthenticated,
    errors.Forbidden,
    errors.NotFound,
    errors.Conflict,
    errors.Compacted,
    errors.SchemaViolation,
    errors.QuotaExceeded,
)
RETRY_PAUSE_S = 0.005
UNKNOWN_CALLER_TIMEOUT_MS = 1500


class Service:
    def __init__(self, node: Node, quota: Quota) -> None:
        self.node, self.quota = node, quota
        self.peers = Peers(node, self._operate)

    async def run(
        self,
        request: requests.Request[Any],
        credentials: Credentials,
        idempotency_key: str | None = None,
        deadline_ms: float | None = None,
    ) -> Any:
        node, deadline_ms = self.node, deadline_ms or new_deadline_ms()
        attempt = 0
        while True:
            call = None
            try:
                caller = identify(node.state, credentials)
                call = Call(
                    node, self.peers, self.quota, request, credentials, caller, deadline_ms, attempt > 0
                )
                _check_common(call, idempotency_key)
                return await OPERATIONS[type(request)](call, request)
            except Stale:
                await asyncio.sleep(RETRY_PAUSE_S * min(attempt, 10))
            except STATE_ERRORS as error:
                if attempt or credentials.is_anonymous or (call and (call.is_fresh or _is_local(request))):
                    return _replay(call, error)
            await self._catch_up(request, deadline_ms, is_known=call is not None)
            attempt += 1

    async def _catch_up(self, request: requests.Request[Any], deadline_ms: float, *, is_known: bool) -> None:
        if monotonic_ms() >= deadline_ms:
            raise errors.Unavailable("What the request depends on kept changing. It was not applied.")
        if not is_known:
            deadline_ms = min(deadline_ms, monotonic_ms() + UNKNOWN_CALLER_TIMEOUT_MS)
        try:
            await self.node.read(lambda _: None, deadline_ms, not (is_known and _is_local(request)))
        except errors.Unavailable:
            unknown = "This node does not know the credentials, and has no quorum to ask."
            raise errors.Unavailable(
                "No quorum answered in time. Nothing was applied." if is_known else unknown
            ) from None

    async def _operate(self, question: wire.Enrol | wire.Operate) -> Any:
        request: requests.Request[Any]
        if isinstance(question, wire.Enrol):
            request = operations.cluster.Enrol(question.member, question.cluster_id)
        else:
            request = msgspec.json.decode(question.json, type=getattr(requests, question.name))
        return await self.run(request, Credentials(is_operator=True))


def _is_local(request: requests.Request[Any]) -> bool:
    return isinstance(request, requests.Read) and request.consistency == "local"


def _check_common(call: Call, idempotency_key: str | None) -> None:
    request, caller = call.request, call.caller
    if isinstance(request, requests.Write):
        if request.comment:
            check_text("comment", request.comment)
        if idempotency_key:
            check_text("Idempotency-Key", idempotency_key, MAX_IDEMPOTENCY_KEY_CHARS)
            vault = call.node.vault
            call.receipt_key = vault.digest(
                msgspec.json.encode((caller.account.created, caller.person, idempotency_key))
            )
            call.fingerprint = vault.digest(msgspec.json.encode((type(request).__name__, request)))
    elif isinstance(request, requests.Paged) and request.limit > MAX_PAGE_ITEMS:
        raise errors.TooLarge(f"The limit of a page is at most {MAX_PAGE_ITEMS:,}.")


def _replay(call: Call | None, error: errors.StoreError) -> Any:
    """A repeat that could not be made now still gets its first reply, if the caller may still make it."""
    if call is None or isinstance(error, errors.Forbidden) or call.request.route.reply not in (Done, Written):
        raise error
    first = recall(call.node.state, call.receipt_key, call.fingerprint)
    if not isinstance(first, int):
        raise first or error
    return (
        operations.writes.put_reply(call.request, first)
        if isinstance(call.request, requests.PutKey)
        else Done(first)
    )
