"""Watches: from the history while behind, then live, with no gap or repeat between the two."""

from collections.abc import AsyncGenerator
from functools import partial
from itertools import groupby

import msgspec
from sqlite_utils import Database

from raftstore.model import replies, requests
from raftstore.model.errors import Compacted, StoreError, TooLarge
from raftstore.model.keys import outermost, spans
from raftstore.model.limits import MAX_PREFIXES, MIB
from raftstore.node.thread import monotonic_ms
from raftstore.node.watches import SharedChanges, Watcher
from raftstore.operations.attempt import Attempt, Stream, new_deadline_ms, operation
from raftstore.operations.paging import op_of, shown
from raftstore.state.documents import Row, Summary
from raftstore.state.keys import ROW_OVERHEAD_BYTES, check_continuous
from raftstore.state.secrets import was_secret
from raftstore.storage import history
from raftstore.storage.database import read_summary
from raftstore.storage.history import revision_of

PROGRESS_MS = 1000
LEADERLESS_MS = 2000
CATCH_UP_REVISIONS = 20_000
CATCH_UP_BYTES = MIB // 2


@operation
async def watch(attempt: Attempt, request: requests.Watch) -> Stream:
    if len(request.prefix) > MAX_PREFIXES:
        raise TooLarge(f"A watch takes at most {MAX_PREFIXES} prefixes.")
    prefixes = outermost(
        part for prefix in request.prefix or [""] for part in attempt.principal.visible(prefix)
    )

    def start(summary: Summary) -> int:
        if request.after is None:
            return summary.revision
        # Waiting for it would skip every change until then.
        if request.after > summary.revision:
            raise Compacted(
                f"Revision {request.after} is not of this cluster, whose latest is {summary.revision}. "
                "Read the keys again.",
                oldest_revision=summary.oldest_revision,
            )
        return check_continuous(summary, request.after)

    watcher = Watcher(tuple(prefixes), attempt.credentials.host, attempt.principal.author)
    watcher.revision = await attempt.read(lambda state: start(state.summary))
    headers = {
        "Content-Type": request.route.reply,
        requests.CLUSTER_HEADER: attempt.node.state.summary.cluster_id,
        requests.REVISION_HEADER: str(watcher.revision),
        "X-Accel-Buffering": "no",
    }
    return Stream(_events(attempt, watcher), headers)


async def _events(attempt: Attempt, watcher: Watcher) -> AsyncGenerator[bytes, None]:
    """Just ends when it cannot go on. The watcher learns why, or carries on, when it connects again."""
    node, hub = attempt.node, attempt.node.watches
    hub.add(watcher)
    try:
        # The first `progress` comes at once, so that an EventSource has an id to resume from.
        quiet_until_ms, behind_until = 0.0, 0
        while not hub.is_closed and monotonic_ms() - node.view.led_at_ms < LEADERLESS_MS:
            if watcher.is_behind:
                watcher.is_behind = False
                # Every revision after this one is on its way to `parcels`.
                behind_until = await node.read(lambda state: state.summary.revision, new_deadline_ms(), False)
                continue
            if watcher.revision < behind_until:
                rows, reached = await node.query(
                    partial(_past, watcher, behind_until), behind_until, new_deadline_ms()
                )
                events = _render(attempt, rows)
            else:
                events = b"".join(
                    [_render_parcel(attempt, parcel, watcher.revision) for parcel in watcher.take()]
                )
                reached = max(watcher.revision, hub.revision)
            if not attempt.principal.is_current(node.state):
                return
            watcher.revision = reached
            if not events and monotonic_ms() >= quiet_until_ms:
                progress = replies.Progress(reached, node.state.summary.cluster_id)
                events = b"id: %d\nevent: progress\ndata: %s\n\n" % (reached, msgspec.json.encode(progress))
            if events:
                quiet_until_ms = monotonic_ms() + PROGRESS_MS
                yield events
            if not (watcher.parcels or watcher.is_behind or watcher.revision < behind_until):
                watcher.woken.clear()
                due_ms = min(quiet_until_ms, node.view.led_at_ms + LEADERLESS_MS)
                timer = node.loop.call_later(max(due_ms - monotonic_ms(), 1) / 1000, watcher.woken.set)
                await watcher.woken.wait()
                timer.cancel()
    except StoreError:
        return
    finally:
        hub.remove(watcher)


def _past(watcher: Watcher, until: int, db: Database) -> tuple[list[Row], int]:
    """Some whole revisions that the watcher lacks, and how far they take it."""
    check_continuous(read_summary(db), watcher.revision)
    until = min(until, watcher.revision + CATCH_UP_REVISIONS)
    rows: list[Row] = []
    size_bytes = 0
    for row in history.rows_between(db, spans(watcher.prefixes), watcher.revision, until):
        if size_bytes >= CATCH_UP_BYTES and revision_of(row[0]) > (last := revision_of(rows[-1][0])):
            return rows, last
        rows.append(row)
        size_bytes += len(row[2] or b"") + ROW_OVERHEAD_BYTES
    return rows, until


def _render_parcel(attempt: Attempt, parcel: SharedChanges, after: int) -> bytes:
    if revision_of(parcel.rows[0][0]) <= after:
        return _render(attempt, [row for row in parcel.rows if revision_of(row[0]) > after])
    if (sees_secrets := attempt.principal.shows_secrets) not in parcel.rendered:
        parcel.rendered[sees_secrets] = _render(attempt, parcel.rows)
    return parcel.rendered[sees_secrets]


def _render(attempt: Attempt, rows: list[Row]) -> bytes:
    events = []
    for revision, group in groupby(rows, lambda row: revision_of(row[0])):
        changes = []
        for _, key, value, *_ in group:
            is_secret = was_secret(attempt.node.state, key, revision)
            changes.append(
                replies.Change(
                    key=key, op=op_of(value), raw=shown(attempt, key, value, is_secret), secret=is_secret
                )
            )
        events.append(
            b"id: %d\nevent: change\ndata: %s\n\n"
            % (revision, msgspec.json.encode(replies.Event(revision, changes)))
        )
    return b"".join(events)
