"""Taking changes back: one revision, or all of a prefix since one."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace
from sqlite_utils import Database

from raftstore.model import requests
from raftstore.model.api.keys import WILL_END_CANARY
from raftstore.model.clock import wall_ms
from raftstore.model.errors import Conflict, Forbidden, Invalid, NotFound, Refusals, TooLarge
from raftstore.model.keys import is_under, spans
from raftstore.model.limits import MAX_KEYS_PER_REVISION, MAX_PAGE_BYTES
from raftstore.operations.core.attempt import Attempt, Plan, operation
from raftstore.operations.core.paging import take_page
from raftstore.operations.history import differs, size_of, written_between
from raftstore.operations.keys import check_room, plan_put
from raftstore.operations.reads import check_kept, check_not_lost, check_revision
from raftstore.operations.validation import Postponed, validate_postponed
from raftstore.state import secrets, versions
from raftstore.state.canaries import RUNNING, CanaryRecord
from raftstore.state.documents import ENCRYPTED, Expiry, KeyOp
from raftstore.state.keys import WriteKeys, check_unchanged
from raftstore.state.revisions import TEMPORARIES
from raftstore.state.state import State
from raftstore.storage import history
from raftstore.storage.database import read_summary
from raftstore.storage.history import Step, first_id, revision_of


@operation
async def revert(attempt: Attempt, request: requests.Revert) -> Plan:
    if request.revision is not None and request.prefix is None and request.to_revision is None:
        if request.if_revision is not None or request.partial or request.after is not None:
            raise Invalid(
                "`if_revision`, `partial` and `after` can only be used with `prefix`. Undoing one revision "
                "always checks that its keys are unchanged."
            )
        return await _undo(attempt, request.revision)
    if request.revision is not None or request.prefix is None or (target := request.to_revision) is None:
        raise Invalid("Give either `revision`, or both `prefix` and `to_revision`.")
    prefix, latest = attempt.principal.writable_prefix(request.prefix), await attempt.revision()
    check_revision(attempt.node.state.summary, target)
    if (seen := request.if_revision) is not None:
        await attempt.read(lambda state: check_unchanged(state, prefix, seen))

    def find(db: Database) -> tuple[list[Step], bool]:
        steps = written_between(db, spans([prefix], request.after), target, latest)
        return _one_revision(step for step in steps if _needs_putting_back(attempt, db, step))

    steps, has_more = await attempt.query(find, latest)
    if has_more and not request.partial:
        raise _too_much()
    write = replace(await _plan_back(attempt, steps, latest), planned_at=(prefix, latest), revert="restore")
    tried = _tried_keys(attempt, lambda canary: any(is_under(key, prefix) for key in canary.keys))
    return Plan(write, tried and f"{WILL_END_CANARY} {tried}.")


async def _undo(attempt: Attempt, revision: int) -> Plan:
    latest = await attempt.revision()
    check_revision(attempt.node.state.summary, revision)

    def find(db: Database) -> list[Step]:
        check_kept(read_summary(db), revision)
        ids = range(first_id(revision), first_id(revision + 1))
        steps, has_more = _one_revision(history.steps(db, spans([""]), ids, None, MAX_KEYS_PER_REVISION))
        if not steps:
            check_not_lost(read_summary(db), revision)
            raise NotFound(f"Revision {revision} changed no keys.")
        if not all(attempt.principal.rights.may_write(step.key) for step in steps):
            raise Forbidden(
                f"Revision {revision} changed keys that {attempt.principal.author} may not write."
            )
        if has_more:
            raise _too_much()
        # The command checks only that these are absent, which they are too if they came and went since.
        for key in (step.key for step in steps if step.value is None):
            if (changed := history.last_revision(db, key)) > revision:
                detail = (
                    f"The key {key!r} has changed since revision {revision}. Its last change was at revision "
                    f"{changed}."
                )
                raise Conflict(detail, key=key, revision=changed)
        if all(_is_already_back(attempt, db, step) for step in steps):
            detail = (
                f"The value before revision {revision} was temporary and has expired, so it cannot be "
                "restored. Set the value that you want instead."
            )
            raise Conflict(detail, key=steps[0].key, revision=revision)
        return steps[::-1]

    steps = await attempt.query(find, latest)
    checks = tuple((step.key, 0 if step.value is None else revision) for step in steps)
    note = await attempt.query(lambda db: history.note(db, revision), latest)
    kind = "redo" if note.takes_back or note.cause == "ended" else "undo"
    write = replace(await _plan_back(attempt, steps, latest), key_checks=checks, revert=kind)
    # A canary makes no revision, so someone who undoes the latest one may mean the canary.
    undone = {step.key for step in steps}
    tried = _tried_keys(
        attempt, lambda canary: canary.revision >= revision and undone.isdisjoint(canary.keys)
    )
    return Plan(
        write, tried and f"This does not stop the canary of {tried}, which began later. Stop it separately."
    )


def _tried_keys(attempt: Attempt, is_wanted: Callable[[CanaryRecord], bool]) -> str | None:
    """Lists a key that the caller may write of each such running canary."""
    if attempt.node.state.summary.version < versions.RESTORES_END_CANARIES:
        return None
    wanted = filter(is_wanted, attempt.node.state[RUNNING].copy().values())
    keys = (next(filter(attempt.principal.rights.may_write, canary.keys), None) for canary in wanted)
    return ", ".join(repr(key) for key in keys if key) or None


async def _plan_back(attempt: Attempt, steps: list[Step], latest: int) -> WriteKeys:
    """A value that was temporary comes back only for the rest of its time."""
    state = attempt.node.state
    stamp, ops, expiries = state.summary.schemas_stamp, [], []

    later: Postponed = {}

    def put_back(step: Step, value: bytes | None, is_secret: bool) -> KeyOp:
        if value is None:
            return KeyOp(step.key, None)
        plain = attempt.decrypted(step.key, value)
        return plan_put(attempt, step.key, plain, is_secret or None, later, step.previous_id)

    def plan(db: Database) -> None:
        for step in steps:
            if (expiry := _expiry_before(db, step)) is None:
                was_secret = secrets.was_secret(state, step.key, revision_of(step.previous_id))
                ops.append(put_back(step, step.previous, was_secret))
                continue
            is_secret = _involves_secret(state, step, expiry)
            way_back = put_back(step, expiry.way_back.value, is_secret)
            if expiry.due_ms <= wall_ms():
                ops.append(way_back)
            else:
                ops.append(put_back(step, step.previous, is_secret))
                expiries.append(Expiry(expiry.due_ms, way_back))
        validate_postponed(later, Refusals())

    await attempt.query(plan, latest)
    check_room(attempt, ops)
    return WriteKeys(ops, stamp, expiries=tuple(expiries))


def _expiry_before(db: Database, step: Step) -> Expiry | None:
    return history.expiry(db, step.key, revision_of(step.previous_id)) if step.previous else None


def _involves_secret(state: State, step: Step, expiry: Expiry) -> bool:
    was_secret = secrets.was_secret(state, step.key, revision_of(step.previous_id))
    return was_secret or bool(expiry.way_back.secret) or secrets.is_secret(state, step.key)


def _holds_copy(attempt: Attempt, step: Step, value: bytes | None) -> bool:
    """Whether a revert or a timer has put that secret back. A writer's correct guess at it does not count."""
    record = attempt.node.state.keys.records.get(step.key)
    if not (value and record and record.value.startswith(ENCRYPTED)):
        return False
    copy = attempt.node.vault.encrypt(step.key, attempt.decrypted(step.key, value), step.previous_id)
    return record.value in (value, copy)


def _needs_putting_back(attempt: Attempt, db: Database, step: Step) -> bool:
    """The same value does too if it is only temporary now, since its timer would undo the revert."""
    if differs(attempt, step) and not _holds_copy(attempt, step, step.previous):
        return not _is_already_back(attempt, db, step)
    return step.key in attempt.node.state[TEMPORARIES] and _expiry_before(db, step) is None


def _is_already_back(attempt: Attempt, db: Database, step: Step) -> bool:
    """Whether the earlier value was temporary, its time is up, and the key holds its way back."""
    state, key = attempt.node.state, step.key
    if (expiry := _expiry_before(db, step)) is None or expiry.due_ms > wall_ms() or key in state[TEMPORARIES]:
        return False
    record, way_back = state.keys.records.get(key), expiry.way_back.value
    if way_back and not attempt.principal.shows_secrets and _involves_secret(state, step, expiry):
        return _holds_copy(attempt, step, way_back)
    return (record and attempt.decrypted(key, record.value)) == (
        way_back and attempt.decrypted(key, way_back)
    )


def _one_revision(steps: Iterable[Step]) -> tuple[list[Step], bool]:
    """As many as one revision can take back, and whether there are more."""
    slim = (step._replace(value=step.value and b"?") for step in steps)
    page, following = take_page(slim, MAX_KEYS_PER_REVISION, size_of, lambda step: step.key)
    return page, following is not None


def _too_much() -> TooLarge:
    return TooLarge(
        f"One revision can restore at most {MAX_KEYS_PER_REVISION:,} keys and {MAX_PAGE_BYTES >> 20} MiB. "
        "Restore the prefix in parts.",
        option="batches",
    )
