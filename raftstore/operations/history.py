"""The past: who changed what, differences, and compaction."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import asdict
from sqlite_utils import Database

from raftstore.model import requests
from raftstore.model.api.base import Done
from raftstore.model.api.history import AuditItem, AuditPage, Differences, HistoryItem, HistoryPage
from raftstore.model.clock import to_datetime, to_ms
from raftstore.model.errors import Invalid
from raftstore.model.facts import describe
from raftstore.model.keys import Span, only, spans
from raftstore.model.limits import MAX_REVISION
from raftstore.model.names import check_text
from raftstore.model.times import TIME_EXAMPLES, parse_time
from raftstore.node.secrets.masking import past_difference
from raftstore.operations.core.attempt import Attempt, admin_operation, operation
from raftstore.operations.core.commit import committed
from raftstore.operations.core.paging import LAST_ID, numeric_cursor, take_page
from raftstore.operations.reads import check_kept, check_revision
from raftstore.operations.webhooks import let_webhooks_pass
from raftstore.state.history import CompactHistory
from raftstore.state.secrets import was_secret
from raftstore.storage import history
from raftstore.storage.database import read_summary
from raftstore.storage.history import Step, first_id, revision_of


@operation
async def list_history(attempt: Attempt, request: requests.History) -> HistoryPage:
    if request.key is not None and request.prefix:
        raise Invalid("Give `key` or `prefix`, not both.")
    principal = attempt.principal
    ranges = (
        spans(principal.visible(request.prefix))
        if request.key is None
        else only(principal.readable_key(request.key))
    )
    since, until = _bound(request.since), _bound(request.until, is_last=True)
    before_id = numeric_cursor(request.after)
    latest = await attempt.revision()

    def find(db: Database) -> HistoryPage:
        oldest, asked = read_summary(db).oldest_revision, 0 if since is None else _first_at(db, since, latest)
        end = latest + 1 if until is None else min(latest + 1, _first_at(db, until, latest, past=True))
        ids = range(first_id(max(oldest, asked)), min(first_id(end), before_id))
        found = history.folded_steps(db, ranges, ids, request.author, request.limit + 1, request.fold)
        page, following = take_page(found, request.limit, size_of, lambda step: step.cursor)
        items = [_history_item(attempt, db, step) for step in page]
        return HistoryPage(items, following, oldest if max(asked, 1) < oldest else None)

    return await attempt.query(find, latest)


@admin_operation
async def list_audit(attempt: Attempt, request: requests.Audit) -> AuditPage:
    before_id = numeric_cursor(request.after)
    await attempt.revision()
    await attempt.node.saved(attempt.deadline_ms)
    times_ms = range(
        to_ms(request.since) if request.since else 0, to_ms(request.until) + 1 if request.until else LAST_ID
    )
    texts = {name: check_text(name, getattr(request, name)) for name in ("action", "subject", "author")}
    page, following = await attempt.query(
        lambda db: take_page(
            history.audit_rows(db, before_id, times_ms, **texts),
            request.limit,
            lambda row: len(describe(row[1][2])),
            lambda row: row[0],
        ),
        0,
    )
    items = [
        AuditItem(action, subject, describe(detail), author, to_datetime(time_ms), comment, person)
        for _, (action, subject, detail, author, person, time_ms, comment) in page
    ]
    return AuditPage(items, following)


@operation
async def diff(attempt: Attempt, request: requests.Diff) -> Differences:
    ranges, old = spans(attempt.principal.visible(request.prefix), request.after), request.from_revision
    latest = await attempt.revision()
    new = latest if request.to_revision is None else request.to_revision
    check_revision(attempt.node.state.summary, max(old, new))

    def find(db: Database) -> tuple[list[Step], str | None]:
        found = (step for step in written_between(db, ranges, old, new) if differs(attempt, step))
        return take_page(found, request.limit, size_of, lambda step: step.key)

    page, following = await attempt.query(find, max(old, new))
    return Differences(
        new, [past_difference(attempt.node.state, step, attempt.reveal) for step in page], following
    )


@admin_operation
async def compact(attempt: Attempt, request: requests.Compact) -> Done:
    before, latest = _bound(str(request.before)) or 0, await attempt.revision()
    if isinstance(before, int) and before > latest:
        check_revision(attempt.node.state.summary, before)

    def plan(db: Database) -> CompactHistory:
        oldest = _first_at(db, before, latest)
        oldest_ms = history.time_of(db, oldest) if isinstance(before, int) else to_ms(before)
        oldest_ms = max(oldest_ms or 0, 0)
        return CompactHistory(oldest, oldest_ms if request.audit else 0, oldest_ms)

    action = await attempt.query(plan, latest)
    warning = await let_webhooks_pass(attempt, action.oldest_revision)
    done: Done = await committed(attempt, action)
    done.warning = warning
    await attempt.node.saved(None, swept=True)
    await attempt.peers.measure()
    return done


def written_between(db: Database, ranges: list[Span], old: int, new: int) -> Iterator[Step]:
    check_kept(read_summary(db), min(old, new))
    return history.differences(db, ranges, old, new)


def differs(attempt: Attempt, step: Step) -> bool:
    """To a caller who may not see it, a secret that was written differs, even if only from itself."""
    if not (step.value and step.previous):
        return step.value != step.previous
    secrecy = {
        was_secret(attempt.node.state, step.key, revision_of(at)) for at in (step.id, step.previous_id)
    }
    if secrecy == {False} or (attempt.principal.shows_secrets and secrecy == {True}):
        return attempt.decrypted(step.key, step.value) != attempt.decrypted(step.key, step.previous)
    return True


def _history_item(attempt: Attempt, db: Database, step: Step) -> HistoryItem:
    revision = revision_of(step.id)
    note, expiry = history.note(db, revision), history.expiry(db, step.key, revision)
    return HistoryItem(
        **asdict(past_difference(attempt.node.state, step, attempt.reveal)),
        revision=revision,
        author=step.author,
        at=to_datetime(step.time_ms),
        comment=step.comment,
        on_behalf_of=step.person,
        folded=step.folded,
        cause=note.cause,
        approved_by=note.approved_by,
        emergency=note.is_emergency,
        skip_validators=note.skips_validators,
        expires_at=to_datetime(expiry.due_ms) if expiry else None,
    )


def size_of(step: Step) -> int:
    return len(step.value or b"") + len(step.previous or b"") + len(step.comment)


def _bound(text: str | None, *, is_last: bool = False) -> int | datetime | None:
    """A revision, or a time, which is in UTC unless it has an offset."""
    if text is None:
        return None
    if text.isascii() and text.isdigit() and len(text) < 20:
        return min(int(text), MAX_REVISION)
    with suppress(Invalid):
        period = parse_time(text[:100], UTC)
        # ISO 8601 names a moment, where "14:02" names a minute.
        return period.last if is_last and not re.match("[0-9]{4}", text) else period.first
    hint = " In a URL, write + as %2B." if re.search(r":[0-9.]+ [0-9]{2}:?[0-9]{2}$", text[:100]) else ""
    raise Invalid(f"{text[:60]!r} is not a revision, or a time such as {TIME_EXAMPLES}.{hint}")


def _first_at(db: Database, bound: int | datetime, latest: int, *, past: bool = False) -> int:
    """The first revision at the bound, or past it."""
    return (
        bound + past if isinstance(bound, int) else history.first_revision_at(db, to_ms(bound) + past, latest)
    )
