"""Refuses a write that has not been through its settings' validators, which only applications can run."""

from msgspec.structs import replace

from raftstore.model import requests
from raftstore.model.api.base import Validatable, Validated, checked
from raftstore.model.errors import Conflict, Invalid, ValidationRequired
from raftstore.model.flags.rules import is_switched_off
from raftstore.model.keys import covered_by
from raftstore.operations.core.attempt import Attempt
from raftstore.state.actions import Action
from raftstore.state.approvals import PROPOSALS
from raftstore.state.canary_actions import PromoteCanary
from raftstore.state.commands import Command
from raftstore.state.documents import KeyOp
from raftstore.state.keys import WriteKeys
from raftstore.state.schedules import ResumeScheduled, Schedule
from raftstore.state.schemas import TARGETED_KEYS, VALIDATED_KEYS, is_declared


def require_validation(attempt: Attempt, request: Validatable[object], command: Command) -> Command:
    """Returns the command with a guard on the keys that the validators saw, or marked as skipping them."""
    state = attempt.node.state
    validated = checked(Validated, request.validated) if request.validated else Validated([])
    if request.skip_validators:
        if not request.comment.strip():
            raise Invalid("Skipping validators needs a comment that says why.", field="comment")
        return replace(command, by=replace(command.by, skips_validators=True))
    proposal = state[PROPOSALS].get(command.approves)
    if command.by.is_emergency or (proposal and proposal.by.skips_validators):
        return command
    if validated.seen:
        for key in validated.seen:
            if not is_declared(state, key):
                attempt.principal.readable_key(key)
        if isinstance(action := command.action, Schedule):
            action = replace(action, seen=tuple(sorted({*validated.seen} - {action.op.key})))
        # The application does not know of the deadlines that an undo brings back.
        has_deadlines = isinstance(action, WriteKeys) and action.expiries
        beside = () if has_deadlines else tuple(map(str, validated.scheduled))
        unchanged = tuple(validated.seen), validated.revision
        command = replace(command, action=action, unchanged=unchanged, validated_with=beside)
        if command.has_lost_guard(state):
            detail = "A key that the validators read has changed since they ran. Try again."
            raise Conflict(detail, validated=validated.revision)
    keys = {op.key for op in _ops(attempt, command.action) if _needs_validators(attempt, op)}
    if not (missing := keys.difference(validated.keys)):
        return command
    if isinstance(request, requests.Revert) and request.revision == state.summary.revision:
        return replace(command, unchanged=(("",), state.summary.revision))
    verb = "Approve" if proposal else "Make"
    canary = ", or try the value in a canary" if isinstance(request, requests.PutKey | requests.Txn) else ""
    raise ValidationRequired(
        f"{min(missing)!r} has validators, which only its application can run. {verb} the change in that "
        f"project's admin or with its manage.py{canary}. To write it unchecked, give a "
        'comment and "skip_validators": true, or --skip-validators.',
        key=min(missing),
    )


def _ops(attempt: Attempt, action: Action) -> list[KeyOp]:
    """Workers validate a canary's value, and a way back has been accepted before."""
    if isinstance(action, ResumeScheduled):
        return action.to_approve(attempt.node.state)
    if isinstance(action, Schedule | PromoteCanary):
        return list(action.carried())
    if not isinstance(action, WriteKeys):
        return []
    cleared = (
        filter(covered_by(action.clear), list(attempt.node.state[VALIDATED_KEYS])) if action.clear else ()
    )
    return [*action.ops, *(KeyOp(key, None) for key in cleared)]


def _needs_validators(attempt: Attempt, op: KeyOp) -> bool:
    state = attempt.node.state
    if op.key not in state[VALIDATED_KEYS]:
        return False
    if op.value is None:
        return state[VALIDATED_KEYS][op.key] and op.key in state.keys.records
    return not (state[TARGETED_KEYS].get(op.key) and is_switched_off(attempt.decrypted(op.key, op.value)))
