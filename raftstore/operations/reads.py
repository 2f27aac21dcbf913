"""Reading keys: now, as of a revision, or with the defaults of the published settings that are not set."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from heapq import merge
from itertools import islice, takewhile
from operator import attrgetter
from typing import Any

from msgspec import Raw
from sqlite_utils import Database

from raftstore.model import requests
from raftstore.model.api.accounts import Identity
from raftstore.model.api.keys import Child, Folder, FoundKeys, Item, Page
from raftstore.model.clock import to_datetime
from raftstore.model.errors import Compacted, Invalid, NotFound, TooLarge
from raftstore.model.keys import Span, check_key, check_prefix, covered_by, only, spans
from raftstore.model.limits import MAX_LOOKUP_KEYS, PIECE_BYTES
from raftstore.model.schemas import marks_of
from raftstore.model.values import json_type
from raftstore.operations.core.attempt import Attempt, Lookup, operation
from raftstore.operations.core.paging import shown, take_page
from raftstore.operations.naming import misspelt_secret
from raftstore.state.documents import Record, Summary
from raftstore.state.keys import no_such_key
from raftstore.state.revisions import TEMPORARIES
from raftstore.state.schemas import DECLARED_BY_FOLDER, SCHEMAS
from raftstore.state.secrets import is_secret, was_secret
from raftstore.state.state import State
from raftstore.storage import history
from raftstore.storage.database import read_summary

# Each turn of the Raft thread must stay well under a heartbeat.
MAX_CHILDREN = 1000
KEYS_PER_SEARCH_STEP = 20_000

# A key, its record, and when a temporary change to it ends.
Found = tuple[str, Record, int | None]


@operation
def get_key(attempt: Attempt, request: requests.GetKey) -> Lookup | Awaitable[Item]:
    key = attempt.principal.readable_key(request.key)
    if request.effective:
        if request.revision is not None:
            raise Invalid("`effective` cannot be combined with `revision`, because defaults have no history.")
        return Lookup(
            lambda state: (key not in state.keys.records and _default_of(state, key)) or _present(state, key),
            lambda found: found if isinstance(found, Item) else _sole_item(attempt, found),
        )
    if request.revision is None:
        return Lookup(lambda state: _present(state, key), lambda found: _sole_item(attempt, found))

    async def past() -> Item:
        return item_of(attempt, await find(attempt, key, request.revision))

    return past()


@operation
async def list_keys(attempt: Attempt, request: requests.ListKeys) -> Page:
    prefixes = attempt.principal.visible(request.prefix)
    ranges, wanted = spans(prefixes, request.after), request.revision

    def present(state: State) -> tuple[int, tuple[list[Found], str | None] | None]:
        if wanted is not None and wanted != state.summary.revision:
            return check_revision(state.summary, wanted), None
        return state.summary.revision, _page(
            map(partial(_present, state), state.keys.within(ranges)), request.limit
        )

    if request.search and wanted is not None:
        raise Invalid(
            "`search` cannot be combined with `revision`, because it only searches the current keys."
        )
    revision, page = await (_search(attempt, request, prefixes) if request.search else attempt.read(present))
    if page is None:
        page = await attempt.query(lambda db: _page(_as_of(db, ranges, revision), request.limit), revision)
    listed = Page(revision, [item_of(attempt, found) for found in page[0]], page[1])
    return await _with_defaults(attempt, request, listed) if request.effective else listed


@operation
def look_up_keys(attempt: Attempt, request: requests.LookUpKeys) -> Lookup | Awaitable[FoundKeys]:
    if len(request.keys) > MAX_LOOKUP_KEYS:
        raise TooLarge(f"A lookup can read at most {MAX_LOOKUP_KEYS:,} keys.")
    may_read = covered_by(attempt.principal.rights.readable)
    keys = [key for key in dict.fromkeys(request.keys) if may_read(check_key(key))]

    def present(state: State) -> tuple[Identity, int, list[Found], str | None]:
        found = (_present(state, key) for key in keys if key in state.keys.records)
        return attempt.identity(state), state.summary.revision, *_page(found, MAX_LOOKUP_KEYS)

    def reply(me: Identity, revision: int, page: list[Found], following: str | None) -> FoundKeys:
        if (size_bytes := sum(map(_size, page))) > PIECE_BYTES:
            attempt.require_reply_budget(size_bytes)
        state = attempt.node.state
        unset = (key for key in keys if key not in state.keys.records)
        secret = [key for key in unset if is_secret(state, key) or misspelt_secret(state, key)]
        return FoundKeys(revision, [item_of(attempt, found) for found in page], following, me, secret)

    async def past(revision: int) -> FoundKeys:
        me, _ = await attempt.read(
            lambda state: (attempt.identity(state), check_revision(state.summary, revision))
        )
        ranges = [span for key in keys for span in only(key)]
        page = await attempt.query(lambda db: _page(_as_of(db, ranges, revision), MAX_LOOKUP_KEYS), revision)
        return reply(me, revision, *page)

    return (
        Lookup(present, lambda found: reply(*found)) if request.revision is None else past(request.revision)
    )


@operation
async def list_folder(attempt: Attempt, request: requests.ListFolder) -> Folder:
    prefixes, prefix = attempt.principal.visible(request.prefix), check_prefix(request.prefix)
    ranges = spans(prefixes)

    def children(state: State) -> Iterator[tuple[str, Found | int]]:
        """A folder's cursor ends in a slash, and its keys are counted, not walked."""
        after, ahead = request.after or "", deque(ranges)
        while True:
            start = after[:-1] + "0" if after.endswith("/") else after + "\1"
            if (key := next(state.keys.within((max(low, start), high) for low, high in ahead), None)) is None:
                return
            while ahead[0][1] <= key:
                ahead.popleft()
            if (slash := key.find("/", len(prefix) + 1)) < 0:
                yield (after := key), _present(state, key)
            else:
                after, end = key[: slash + 1], key[:slash] + "0"
                inside = takewhile(lambda span: span[0] < end, ahead)  # noqa: B023 - used at once
                yield after, state.keys.count((max(low, after), min(high, end)) for low, high in inside)

    def size(child: tuple[str, Found | int]) -> int:
        return 0 if isinstance(child[1], int) else _size(child[1])

    revision, count, (page, following) = await attempt.read(
        lambda state: (
            state.summary.revision,
            state.keys.count(ranges),
            take_page(children(state), min(request.limit, MAX_CHILDREN), size, lambda child: child[0]),
        )
    )
    items = [
        Child(path[:-1], found) if isinstance(found, int) else Child(path, item=item_of(attempt, found))
        for path, found in page
    ]
    return Folder(revision, count, items, following)


def check_revision(summary: Summary, revision: int) -> int:
    if revision > summary.revision:
        raise Invalid(f"Revision {revision} is in the future. The latest revision is {summary.revision}.")
    return check_kept(summary, revision)


def check_kept(summary: Summary, revision: int) -> int:
    if revision < (oldest := summary.oldest_revision):
        raise Compacted(
            f"Revision {revision} has been compacted. The oldest available revision is {oldest}.",
            oldest_revision=oldest,
        )
    return revision


def check_not_lost(summary: Summary, revision: int) -> None:
    """For a kept revision that has no changes. A restore jumps over those that followed its backup."""
    if 0 < revision < summary.floor_revision:
        raise Compacted(
            f"Revision {revision} was lost when the cluster was restored. Make the change again.",
            oldest_revision=summary.floor_revision,
        )


async def find(attempt: Attempt, key: str, revision: int | None) -> Found:
    if revision is None:
        return await attempt.read(lambda state: _present(state, key))
    await attempt.read(lambda state: check_revision(state.summary, revision))
    if found := await attempt.query(lambda db: next(_as_of(db, only(key), revision), None), revision):
        return found
    raise NotFound(f"There was no key {key!r} at revision {revision}.")


async def matching_keys(
    attempt: Attempt, prefixes: list[str], request: requests.Paged[Any], matches: Callable[[str], bool]
) -> list[str]:
    """At least enough present keys for the page, if there are so many. It walks them in steps."""

    def names(after: str | None, state: State) -> list[str]:
        return list(islice(state.keys.within(spans(prefixes, after)), KEYS_PER_SEARCH_STEP))

    after = request.after
    found: list[str] = []
    while len(found) <= request.limit and (keys := await attempt.read(partial(names, after))):
        await asyncio.to_thread(found.extend, filter(matches, keys))
        after = keys[-1]
    return found


async def _search(
    attempt: Attempt, request: requests.ListKeys, prefixes: list[str]
) -> tuple[int, tuple[list[Found], str | None]]:
    def still_there(state: State) -> tuple[int, tuple[list[Found], str | None]]:
        found = (_present(state, key) for key in matches if key in state.keys.records)
        return state.summary.revision, _page(found, request.limit)

    text = request.search.casefold()
    matches = await matching_keys(attempt, prefixes, request, lambda key: text in key.casefold())
    return await attempt.read(still_there)


def _present(state: State, key: str) -> Found:
    if (record := state.keys.records.get(key)) is None:
        raise no_such_key(key)
    temporary = state[TEMPORARIES].get(key)
    return key, record, temporary.due_ms if temporary else None


def _as_of(db: Database, ranges: list[Span], revision: int) -> Iterator[Found]:
    check_kept(read_summary(db), revision)  # a compaction may have come since the first check
    for row_id, key, value, author, person, time_ms, _ in history.latest_rows(db, ranges, revision):
        if value is not None:
            yield key, Record(value, history.revision_of(row_id), time_ms, author, person), None


def _size(found: Found) -> int:
    return len(found[1].value)


def _page(found: Iterator[Found], limit: int) -> tuple[list[Found], str | None]:
    return take_page(found, limit, _size, lambda last: last[0])


def _sole_item(attempt: Attempt, found: Found) -> Item:
    if len(found[1].value) > PIECE_BYTES:
        attempt.require_reply_budget(len(found[1].value))
    return item_of(attempt, found)


def item_of(attempt: Attempt, found: Found) -> Item:
    key, record, due_ms = found
    is_secret = was_secret(attempt.node.state, key, record.revision)
    tells_type = is_secret and attempt.principal.rights.may_write(key)
    return Item(
        key=key,
        raw=shown(attempt, key, record.value, is_secret),
        secret=is_secret,
        revision=record.revision,
        updated_at=to_datetime(record.time_ms),
        updated_by=record.author,
        on_behalf_of=record.person,
        type=json_type(attempt.decrypted(key, record.value)) if tells_type else None,
        expires_at=None if due_ms is None else to_datetime(due_ms),
    )


def _default_of(state: State, key: str) -> Item | None:
    """Safe on any thread. It has the revision 0, which is that of a key that does not exist."""
    marks = marks_of(state[SCHEMAS].get(key))
    if not (marks.default and marks.is_declared) or marks.is_secret:
        return None
    return Item(
        key=key, raw=Raw(marks.default), revision=0, updated_at=to_datetime(0), updated_by="", default=True
    )


async def _with_defaults(attempt: Attempt, request: requests.ListKeys, page: Page) -> Page:
    """Adds the defaults that fall within the page."""
    is_listed, text = covered_by(attempt.principal.visible(request.prefix)), request.search.casefold()
    present = {item.key for item in page.items}
    folders = await attempt.read(lambda state: list(state[DECLARED_BY_FOLDER].values()))
    unset = sorted(
        key
        for keys in folders
        for key in keys
        if (request.after or "") < key <= (page.next or key) and key not in present
        if is_listed(key) and text in key.casefold()
    )
    defaults = filter(None, (_default_of(attempt.node.state, key) for key in unset))
    key_of = attrgetter("key")
    items, following = take_page(
        merge(page.items, defaults, key=key_of), request.limit, lambda item: len(item.raw or b""), key_of
    )
    return Page(page.revision, items, following or page.next)
