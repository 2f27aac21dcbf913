"""Turns a planned write into the start of a canary, or says why it cannot be one."""

from math import ceil

from msgspec.structs import replace

from raftstore.model.api.canaries import CanaryOptions
from raftstore.model.errors import Invalid, TooLarge
from raftstore.model.flags.context import BUILT_IN
from raftstore.model.flags.mistakes import check_attribute
from raftstore.model.limits import MAX_CANARY_KEYS
from raftstore.model.schemas import marks_of
from raftstore.model.wording import joined
from raftstore.operations.core.attempt import Attempt, Plan
from raftstore.state import secrets
from raftstore.state.canary_actions import StartCanary
from raftstore.state.documents import KeyOp
from raftstore.state.keys import WriteKeys
from raftstore.state.revisions import TEMPORARIES
from raftstore.state.schemas import SCHEMAS


def plan_canary(
    attempt: Attempt,
    write: WriteKeys,
    options: CanaryOptions,
    warning: str | None,
    if_revision: int | None = None,
) -> Plan:
    options.check()
    ops, (first, *later) = write.ops, options.percents
    conditions = replace(write, ops=[], schemas_stamp=0, expiries=(), tried=None)
    start = StartCanary(
        ops[0],
        write.schemas_stamp,
        first,
        ceil(options.seconds * 1000),
        options.min_requests,
        if_revision,
        more_ops=tuple(ops[1:]),
        later_steps=tuple(later),
        split_by=options.by or _declared_split(attempt, ops),
        max_slowdown=options.max_slowdown,
        conditions=None if conditions == WriteKeys([], 0) else conditions,
    )
    return Plan(start, joined(_check_split(attempt, ops, options.by), warning))


def changed_ops(attempt: Attempt, write: WriteKeys) -> list[KeyOp]:
    """The operations of a transaction that take part in its canary."""
    attempt.require_fresh()
    attempt.may_block()
    if deleted := [*write.clear, *(op.key for op in write.ops if op.value is None)]:
        raise Invalid(
            f"The deletion of {deleted[0]!r} cannot be rolled out. Roll out the new values, and delete it "
            "in a separate change."
        )
    if not (ops := [op for op in write.ops if not _is_unchanged(attempt, op)]):
        raise Invalid("Every key already has its new value, so there is nothing to roll out.")
    if len(ops) > MAX_CANARY_KEYS:
        raise TooLarge(f"One rollout can change at most {MAX_CANARY_KEYS} keys. Split the change.")
    return ops


def _is_unchanged(attempt: Attempt, op: KeyOp) -> bool:
    """Someone who may not see a secret must not learn that they have guessed it."""
    state, key = attempt.node.state, op.key
    record, is_secret = state.keys.records.get(key), secrets.is_secret(state, key)
    if record is None or key in state[TEMPORARIES] or is_secret != secrets.will_be_secret(state, op):
        return False
    if is_secret and not attempt.principal.shows_secrets:
        return False
    return attempt.decrypted(key, record.value) == attempt.decrypted(key, op.value or b"")


def _declared_split(attempt: Attempt, ops: list[KeyOp]) -> str:
    """Workers know it for one key. For several they must be told, since each may declare only some."""
    if len(ops) == 1:
        return ""
    declared = {marks_of(attempt.node.state[SCHEMAS].get(op.key)).by for op in ops} - {"id"}
    if len(declared) > 1:
        raise Invalid(
            f"These keys are split by different attributes: {', '.join(map(repr, sorted(declared)))}. Choose "
            "one with `by`, or roll them out separately.",
            option="by",
        )
    return declared.pop() if declared else "id"


def _check_split(attempt: Attempt, ops: list[KeyOp], by: str) -> str | None:
    """Refuses an attribute that the application does not list. Returns a warning of a likely mistake."""
    mistakes: list[str] = []
    for op in ops:
        marks = marks_of(attempt.node.state[SCHEMAS].get(op.key))
        if by not in ("", marks.by, *BUILT_IN):
            mistakes += check_attribute(by, marks.attributes)
    return f"In `by`, {mistakes[0]}." if mistakes else None
