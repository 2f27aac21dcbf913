"""The one place that decides what becomes of a plan: checked only, stored for approval, or carried out."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from raftstore.model import requests
from raftstore.model.api.base import Accepted, Done, Preview, Validatable
from raftstore.model.api.keys import Written
from raftstore.model.errors import Forbidden, Invalid, StoreError
from raftstore.node.node import awaitable
from raftstore.node.secrets.masking import Foreseen, Side, differences
from raftstore.operations.core.attempt import Attempt, Lookup, Plan
from raftstore.operations.core.validators import require_validation
from raftstore.operations.schedule_warnings import warn_of_canaries, warn_of_dependents, warning_of
from raftstore.state import approvals, protections, secrets
from raftstore.state.actions import Action, Stale
from raftstore.state.canaries import RUNNING
from raftstore.state.commands import Command
from raftstore.state.documents import Signature
from raftstore.state.keys import WriteKeys
from raftstore.state.machine import is_stale, recall
from raftstore.state.people import identified, known_names, name_of, other_names
from raftstore.state.protections import PROTECTIONS
from raftstore.state.schedules import DEPENDENTS
from raftstore.state.schemas import VALIDATED_KEYS
from raftstore.state.state import State

# Is given the reply, or an exception.
Finish = Callable[[Attempt, Any], None]


def commit(attempt: Attempt, plan: Plan, done: Finish) -> None:
    request, node, by, is_proposal = attempt.request, attempt.node, signature(attempt), False
    if isinstance(request, requests.Reviewable):
        if request.propose or request.emergency:
            by, is_proposal = _sign_for_review(attempt, request, by), request.propose
        if node.state[PROTECTIONS]:
            _screen(attempt, plan.action, by, is_proposal)
    elif plan.replaces:
        comment = by.comment or approvals.find(node.state, plan.replaces).by.comment
        by, is_proposal = _proposer(attempt, replace(by, comment=comment)), True
        _screen(attempt, plan.action, by, is_proposal)
    elif plan.approves:
        by = reviewer(attempt, approvals.find(node.state, plan.approves))
    if node.state[RUNNING] and not is_proposal:
        plan = warn_of_canaries(node.state, plan)
    notes = approvals.ProposalNotes(plan.warning or "", plan.replaces) if is_proposal else None
    command = Command(
        plan.action, by, attempt.receipt_key, attempt.fingerprint, is_proposal, plan.approves, notes
    )
    if isinstance(request, Validatable) and (
        node.state[VALIDATED_KEYS] or request.validated or request.skip_validators
    ):
        command = require_validation(attempt, request, command)
    if node.state[DEPENDENTS] and isinstance(plan.action, WriteKeys) and not is_proposal:
        plan = warn_of_dependents(node.state, plan, command.validated_with)
    if isinstance(request, requests.KeyWrite) and request.dry_run:
        node.encode(command)
        look_up(attempt, Lookup(partial(_foresee, command), partial(_preview, attempt, plan)), done)
    elif attempt.retries and (first := first_outcome(attempt)) is not None:
        _settle(attempt, plan, done, first)
    else:
        node.propose(command, attempt.deadline_ms, partial(_settle, attempt, plan, done))


async def committed(attempt: Attempt, work: Plan | Action) -> Any:
    """For an operation that has more to do afterwards."""
    plan = work if isinstance(work, Plan) else Plan(work)
    return await awaitable(lambda done: commit(attempt, plan, lambda _, result: done(result)))


def signature(attempt: Attempt) -> Signature:
    by, request = attempt.principal.signature, attempt.request
    if isinstance(request, requests.Write) and request.comment:
        return replace(by, comment=request.comment)
    return by


def reviewer(attempt: Attempt, proposal: approvals.ProposalRecord) -> Signature:
    """The caller's signature, in a form that can be compared with those on the proposal."""
    by, state = signature(attempt), attempt.node.state
    return identified(by, proposal.signatures, other_names(state, by, proposal.signatures))


def look_up(attempt: Attempt, lookup: Lookup, done: Finish) -> None:
    def finish(found: Any) -> None:
        try:
            result = found if isinstance(found, Exception) else lookup.reply(found)
        except Exception as error:
            result = error
        done(attempt, result)

    attempt.look_up(lookup.find, finish)


def first_outcome(attempt: Attempt) -> int | Exception | None:
    """Of an earlier request with the same idempotency key."""
    return recall(attempt.node.state, attempt.receipt_key, attempt.fingerprint)


def is_repeat(attempt: Attempt) -> bool:
    """Whether an earlier request with the same idempotency key succeeded. Raises its error if it failed."""
    if isinstance(first := first_outcome(attempt), Exception):
        raise first
    return first is not None


def usual_reply(request: requests.Request[Any], outcome: int, warning: str | None = None) -> Any:
    if isinstance(request, requests.PutKey):
        if not (request.propose or request.apply_at or request.canary):
            return Written(request.key, outcome, warning)
    elif request.reply_type is not Accepted:
        return Done(outcome, warning)
    return Accepted(outcome, warning)


def _sign_for_review(attempt: Attempt, request: requests.Reviewable[Any], by: Signature) -> Signature:
    principal = attempt.principal
    if request.propose and request.emergency:
        raise Invalid("Give `propose` or `emergency`, not both.")
    if request.propose:
        return _proposer(attempt, by)
    principal.require(principal.rights.emergency, "emergency")
    if not by.comment.strip():
        raise Invalid("An emergency change needs a comment that says why.", field="comment")
    return replace(by, is_emergency=True)


def _proposer(attempt: Attempt, by: Signature) -> Signature:
    """It counts for the token's owner too, whomever the token acts for."""
    account = attempt.principal.account
    if account.rights.approve and not name_of(by).strip():
        raise Forbidden(
            "This token can approve changes, so its proposals must name the person that it acts for."
        )
    return identified(by, also=[account.owner, *known_names(attempt.node.state, by)])


def _screen(attempt: Attempt, action: Action, by: Signature, is_proposal: bool) -> None:
    """Apply has the last word. This keeps out of the log the values that it would plainly refuse."""
    try:
        protections.check_allowed(
            attempt.node.state, action, list(action.carried()), by, is_proposal=is_proposal
        )
    except StoreError:
        attempt.require_fresh()
        raise


def _settle(attempt: Attempt, plan: Plan, done: Finish, outcome: int | Exception) -> None:
    if isinstance(outcome, int):
        attempt.has_effect = True
        done(
            attempt, plan.reply or usual_reply(attempt.request, outcome, warning_of(attempt.node.state, plan))
        )
    else:
        attempt.is_fresh |= not isinstance(outcome, Stale)
        done(attempt, outcome)


def _foresee(command: Command, state: State) -> tuple[int, list[Foreseen]]:
    if is_stale(state, command):
        raise Stale
    approvals.check(state, command.action, command.by, is_proposal=command.is_proposal)
    foreseen = []
    for op in command.action.changes(state):
        previous = record.value if (record := state.keys.records.get(op.key)) else None
        old = Side(previous, secrets.is_secret(state, op.key))
        foreseen.append((op.key, old, Side(op.value, secrets.will_be_secret(state, op))))
    return state.summary.revision, foreseen


def _preview(attempt: Attempt, plan: Plan, found: tuple[int, list[Foreseen]]) -> Preview:
    revision, foreseen = found
    changes, is_abridged = differences(foreseen, attempt.reveal)
    warning = warning_of(attempt.node.state, plan)
    return Preview(revision, changes, warning, dry_run=True, is_abridged=is_abridged)
