"""The past: who changed what, differences, undo, and compaction."""

import asyncio
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from sqlite_utils import Database

from raftstore.model import replies, requests
from raftstore.model.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge
from raftstore.model.keys import Span, only, spans
from raftstore.model.limits import MAX_KEYS_PER_REVISION, MAX_PAGE_BYTES, MAX_REVISION
from raftstore.operations.attempt import Attempt, operation, to_datetime, to_ms
from raftstore.operations.paging import numeric_cursor, op_of, shown, take_page
from raftstore.operations.reads import check_kept, check_revision
from raftstore.operations.writes import check_room, plan_put
from raftstore.state import commands
from raftstore.state.documents import KeyOp
from raftstore.state.keys import check_unchanged
from raftstore.storage import history
from raftstore.storage.database import read_summary
from raftstore.storage.history import Step, first_id, revision_of

LAST_ID = 2**63 - 1


@operation
async def list_history(attempt: Attempt, request: requests.History) -> replies.HistoryPage:
    if request.key is not None and request.prefix:
        raise Invalid("Give `key` or `prefix`, not both.")
    principal = attempt.principal
    ranges = (
        spans(principal.visible(request.prefix))
        if request.key is None
        else only(principal.readable_key(request.key))
    )
    since, until, before_id = (
        _bound(request.since),
        _bound(request.until),
        numeric_cursor(request.after, LAST_ID),
    )
    latest = await attempt.revision()

    def find(db: Database) -> tuple[list[Step], str | None]:
        first = max(read_summary(db).oldest_revision, 0 if since is None else _first_at(db, since, latest))
        end = latest + 1 if until is None else min(latest + 1, _first_at(db, until, latest, past=True))
        ids = range(first_id(first), min(first_id(end), before_id))
        found = history.steps(db, ranges, ids, request.author, request.limit + 1)
        return take_page(found, request.limit, _size, lambda step: step.id)

    page, following = await attempt.query(find, latest)
    items = [
        replies.HistoryItem(
            **_difference(attempt, step),
            revision=revision_of(step.id),
            author=step.author,
            at=to_datetime(step.time_ms),
            comment=step.comment,
            on_behalf_of=step.person,
        )
        for step in page
    ]
    return replies.HistoryPage(items, following)


@operation
async def list_audit(attempt: Attempt, request: requests.Audit) -> replies.AuditPage:
    attempt.principal.require_admin()
    before_id = numeric_cursor(request.after, LAST_ID)
    await attempt.revision()
    await attempt.node.saved(attempt.deadline_ms)
    page, following = await attempt.query(
        lambda db: take_page(
            history.audit_rows(db, before_id), request.limit, lambda row: len(row[1][2]), lambda row: row[0]
        ),
        0,
    )
    items = [
        replies.AuditItem(action, subject, detail, author, to_datetime(time_ms), comment, person)
        for _, (action, subject, detail, author, person, time_ms, comment) in page
    ]
    return replies.AuditPage(items, following)


@operation
async def diff(attempt: Attempt, request: requests.Diff) -> replies.Differences:
    ranges, old = spans(attempt.principal.visible(request.prefix), request.after), request.from_revision
    latest = await attempt.revision()
    new = latest if request.to_revision is None else request.to_revision
    check_revision(attempt.node.state.summary, max(old, new))

    def find(db: Database) -> tuple[list[Step], str | None]:
        # To a reader without the right, a secret that was written differs, even if only from itself.
        found = _differing(attempt, db, ranges, old, new, attempt.principal.rights.sees_secrets)
        return take_page(found, request.limit, _size, lambda step: step.key)

    page, following = await attempt.query(find, max(old, new))
    return replies.Differences(
        new, [replies.Difference(**_difference(attempt, step)) for step in page], following
    )


@operation
async def revert(attempt: Attempt, request: requests.Revert) -> replies.Done:
    if request.revision is not None and request.prefix is None and request.to_revision is None:
        if request.if_revision is not None or request.partial:
            raise Invalid("`if_revision` and `partial` go with `prefix`. An undo checks its own keys.")
        return await _undo(attempt, request.revision)
    if request.revision is not None or request.prefix is None or (target := request.to_revision) is None:
        raise Invalid("Give either `revision`, or both `prefix` and `to_revision`.")
    prefix, latest = attempt.principal.writable_prefix(request.prefix), await attempt.revision()
    check_revision(attempt.node.state.summary, target)
    if (seen := request.if_revision) is not None:
        await attempt.read(lambda state: check_unchanged(state, prefix, seen))
    steps, has_more = await attempt.query(
        lambda db: _one_revision(_differing(attempt, db, spans([prefix]), target, latest, True)), latest
    )
    if has_more and not request.partial:
        raise _too_much()
    stamp, ops = await _plan_back(attempt, steps)
    return await attempt.do(commands.WriteKeys(ops, stamp, planned_at=(prefix, latest)))


@operation
async def compact(attempt: Attempt, request: requests.Compact) -> replies.Done:
    attempt.principal.require_admin()
    before, latest = _bound(str(request.before)) or 0, await attempt.revision()
    if isinstance(before, int) and before > latest:
        check_revision(attempt.node.state.summary, before)
    done = await attempt.do(
        commands.CompactHistory(await attempt.query(lambda db: _first_at(db, before, latest), latest))
    )
    await attempt.node.saved(None, swept=True)
    await attempt.peers.measure()
    return done


async def _undo(attempt: Attempt, revision: int) -> replies.Done:
    latest = await attempt.revision()
    check_revision(attempt.node.state.summary, revision)

    def find(db: Database) -> list[Step]:
        check_kept(read_summary(db), revision)
        ids = range(first_id(revision), first_id(revision + 1))
        steps, has_more = _one_revision(history.steps(db, spans([""]), ids, None, MAX_KEYS_PER_REVISION))
        if not all(attempt.principal.rights.may_write(step.key) for step in steps):
            raise Forbidden(
                f"Revision {revision} changed keys that {attempt.principal.author} may not write."
            )
        if has_more:
            raise _too_much()
        # The command checks only that these are absent, which they are too if they came and went since.
        for key in (step.key for step in steps if step.value is None):
            if (changed := history.last_revision(db, key)) > revision:
                detail = f"The key {key!r} has changed since revision {revision}, at {changed}."
                raise Conflict(detail, key=key, revision=changed)
        return steps[::-1]

    if not (steps := await attempt.query(find, latest)):
        raise NotFound(f"Revision {revision} changed no keys.")
    stamp, ops = await _plan_back(attempt, steps)
    checks = tuple((step.key, 0 if step.value is None else revision) for step in steps)
    return await attempt.do(commands.WriteKeys(ops, stamp, checks))


async def _plan_back(attempt: Attempt, steps: list[Step]) -> tuple[int, list[KeyOp]]:
    """The operations that take each step back, and the stamp of the schemas that they meet."""
    state = attempt.node.state
    stamp = state.summary.schemas_stamp

    def plan(step: Step) -> KeyOp:
        if step.previous is None:
            return KeyOp(step.key, None)
        was_secret = state.is_secret(step.key, revision_of(step.previous_id))
        return plan_put(attempt, step.key, attempt.opened(step.key, step.previous), was_secret or None)

    ops = await asyncio.to_thread(lambda: [plan(step) for step in steps])
    check_room(attempt, ops)
    return stamp, ops


def _one_revision(steps: Iterable[Step]) -> tuple[list[Step], bool]:
    """As many as one revision can take back, and whether there are more."""
    slim = (step._replace(value=step.value and b"?") for step in steps)
    page, following = take_page(slim, MAX_KEYS_PER_REVISION, _size, lambda step: step.key)
    return page, following is not None


def _too_much() -> TooLarge:
    return TooLarge(
        f"One revision puts back at most {MAX_KEYS_PER_REVISION:,} keys and {MAX_PAGE_BYTES >> 20} MiB. "
        "Put the prefix back in parts, as raft_config revert --batches does."
    )


def _differing(
    attempt: Attempt, db: Database, ranges: list[Span], old: int, new: int, opens: bool
) -> Iterator[Step]:
    check_kept(read_summary(db), min(old, new))
    for step in history.differences(db, ranges, old, new):
        secrecy = {
            attempt.node.state.is_secret(step.key, revision_of(at)) for at in (step.id, step.previous_id)
        }
        if not (step.value and step.previous):
            is_same = step.value == step.previous
        elif secrecy == {False} or (opens and secrecy == {True}):
            is_same = attempt.opened(step.key, step.value) == attempt.opened(step.key, step.previous)
        else:
            is_same = False
        if not is_same:
            yield step


def _difference(attempt: Attempt, step: Step) -> dict[str, Any]:
    state, key = attempt.node.state, step.key
    is_secret = state.is_secret(key, revision_of(step.id))
    was_secret = state.is_secret(key, revision_of(step.previous_id))
    return {
        "key": key,
        "op": op_of(step.value),
        "raw": shown(attempt, key, step.value, is_secret),
        "raw_previous": shown(attempt, key, step.previous, was_secret),
        "secret": (is_secret and step.value is not None) or (was_secret and step.previous is not None),
        "created": step.previous is None,
    }


def _size(step: Step) -> int:
    return len(step.value or b"") + len(step.previous or b"") + len(step.comment)


def _bound(text: str | None) -> int | datetime | None:
    """A revision, or an ISO 8601 time, which is in UTC unless it has an offset."""
    if text is None:
        return None
    if text.isascii() and text.isdigit() and len(text) < 20:
        return min(int(text), MAX_REVISION)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Invalid(
            f"{text[:60]!r} is not a revision or a time like 2027-01-31T12:00:00Z. In a URL, + is %2B."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _first_at(db: Database, bound: int | datetime, latest: int, *, past: bool = False) -> int:
    """The first revision at the bound, or past it."""
    return (
        bound + past if isinstance(bound, int) else history.first_revision_at(db, to_ms(bound) + past, latest)
    )
