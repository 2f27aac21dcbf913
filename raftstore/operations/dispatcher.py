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
from raftstore.operations.attempt import OPERATIONS, Attempt, new_deadline_ms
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


class Dispatcher:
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
        retries = 0
        while True:
            attempt = None
            try:
                principal = identify(node.state, credentials)
                attempt = Attempt(
                    node, self.peers, self.quota, request, credentials, principal, deadline_ms, retries > 0
                )
                _check_common(attempt, idempotency_key)
                return await OPERATIONS[type(request)](attempt, request)
            except Stale:
                await asyncio.sleep(RETRY_PAUSE_S * min(retries, 10))
            except STATE_ERRORS as error:
                if (
                    retries
                    or credentials.is_anonymous
                    or (attempt and (attempt.is_fresh or _is_local(request)))
                ):
                    return _replay(attempt, error)
            await self._catch_up(request, deadline_ms, is_known=attempt is not None)
            retries += 1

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

    async def _operate(self, question: wire.Enrol | wire.OperatorRequest) -> Any:
        request: requests.Request[Any]
        if isinstance(question, wire.Enrol):
            request = operations.cluster.EnrolMember(question.member, question.cluster_id)
        else:
            request = msgspec.json.decode(question.json, type=getattr(requests, question.name))
        return await self.run(request, Credentials(is_operator=True))


def _is_local(request: requests.Request[Any]) -> bool:
    return isinstance(request, requests.Read) and request.consistency == "local"


def _check_common(attempt: Attempt, idempotency_key: str | None) -> None:
    request, principal = attempt.request, attempt.principal
    if isinstance(request, requests.Write):
        if request.comment:
            check_text("comment", request.comment)
        if idempotency_key:
            check_text("Idempotency-Key", idempotency_key, MAX_IDEMPOTENCY_KEY_CHARS)
            vault = attempt.node.vault
            attempt.receipt_key = vault.digest(
                msgspec.json.encode((principal.account.created, principal.person, idempotency_key))
            )
            attempt.fingerprint = vault.digest(msgspec.json.encode((type(request).__name__, request)))
    elif isinstance(request, requests.Paged) and request.limit > MAX_PAGE_ITEMS:
        raise errors.TooLarge(f"The limit of a page is at most {MAX_PAGE_ITEMS:,}.")


def _replay(attempt: Attempt | None, error: errors.StoreError) -> Any:
    """A repeat that could not be made now still gets its first reply, if the caller may still make it."""
    if (
        attempt is None
        or isinstance(error, errors.Forbidden)
        or attempt.request.route.reply not in (Done, Written)
    ):
        raise error
    first = recall(attempt.node.state, attempt.receipt_key, attempt.fingerprint)
    if not isinstance(first, int):
        raise first or error
    return (
        operations.writes.put_reply(attempt.request, first)
        if isinstance(attempt.request, requests.PutKey)
        else Done(first)
    )
