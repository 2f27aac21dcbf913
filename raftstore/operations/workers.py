"""Who runs, who has a change, and what is read. The leader knows, from workers' reports."""

from collections.abc import Awaitable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace
from sqlite_utils import Database

from raftstore.model.api import workers as model
from raftstore.model.errors import Forbidden, NotFound, Unavailable, UpgradePending
from raftstore.model.keys import covered_by, is_under_any, overlap, spans
from raftstore.model.limits import MAX_PAGE_ITEMS
from raftstore.model.times import show_duration
from raftstore.model.wording import joined, some_of
from raftstore.node.driver.canaries.monitor import AskReads, AskWorkers
from raftstore.node.peers import wire
from raftstore.operations.core.attempt import Attempt, Plan, operation
from raftstore.operations.reads import check_kept, check_not_lost
from raftstore.state.keys import WriteKeys
from raftstore.state.workers import READS, RecordWorkers
from raftstore.storage import history
from raftstore.storage.database import read_summary

# A key that workers read within this time counts as still being read.
STILL_READ = timedelta(days=30)
MAX_NAMED_KEYS = 5


@operation
async def list_workers(attempt: Attempt, request: model.ListWorkers) -> model.WorkerPage:
    prefixes = attempt.principal.visible(request.prefix)
    _require_version(attempt)
    if request.revision is not None:
        prefixes = list(filter(covered_by(prefixes), await _keys_of(attempt, request.revision)))
    question = AskWorkers(prefixes, request.revision, request.after or "", request.limit)
    page = await attempt.peers.ask_leader(question, model.WorkerPage)
    if request.revision is None and page.next is None:
        page.items += (unknown := await _unknown(attempt, prefixes))
        page.has_unknown = bool(unknown)
    return page


@operation
async def list_reads(attempt: Attempt, request: model.ListReads) -> model.ReadPage:
    question = AskReads(attempt.principal.visible(request.prefix), request.after or "", request.limit)
    _require_version(attempt)
    return await attempt.peers.ask_leader(question, model.ReadPage)


async def known_reads(attempt: Attempt, keys: set[str]) -> dict[str, model.ReadItem]:
    """Empty if no leader can say."""
    question = AskReads(list(keys), "", MAX_PAGE_ITEMS, is_exact=True)
    with suppress(Unavailable):
        if not attempt.is_local and attempt.node.state.summary.version >= RecordWorkers.since_version:
            return {
                each.key: each for each in (await attempt.peers.ask_leader(question, model.ReadPage)).items
            }
    return {}


def warn_of_readers(attempt: Attempt, plan: Plan) -> Plan | Awaitable[Plan]:
    """Only a write that deletes a key which some worker has declared waits for the leader's answer."""
    write = plan.action
    assert isinstance(write, WriteKeys)
    saved, unsaved = attempt.node.state[READS], attempt.node.thread.driver.canaries.roster.reads.unsaved
    keys = {op.key for op in write.ops if op.value is None and (op.key in saved or op.key in unsaved)}
    if keys or (write.clear and (saved or unsaved)):
        return _with_warning(attempt, plan, write, keys)
    return plan


async def _with_warning(attempt: Attempt, plan: Plan, write: WriteKeys, keys: set[str]) -> Plan:
    """The deletion goes ahead without the warning if the leader does not answer."""
    now = datetime.now(UTC)
    question, found = AskReads([*keys, *write.clear], "", MAX_PAGE_ITEMS), []
    with suppress(Unavailable):
        found = (await attempt.peers.ask_leader(question, model.ReadPage)).items
    kept = {op.key for op in write.ops} - keys
    named = [
        f"{item.key!r} (last read {show_duration(timedelta(seconds=max(age.total_seconds() // 1, 1)))} ago)"
        for item in found
        if item.key in keys or (is_under_any(item.key, write.clear) and item.key not in kept)
        if item.workers and item.key in attempt.node.state.keys.records
        if item.last_read_at and (age := now - item.last_read_at) < STILL_READ
    ]
    if not named:
        return plan
    warning = (
        f"Workers still read {some_of(named, MAX_NAMED_KEYS)}. Without a stored value they use the "
        "declared default, or fail if there is none."
    )
    return replace(plan, warning=joined(plan.warning, warning))


def _require_version(attempt: Attempt) -> None:
    attempt.require_fresh()
    if attempt.node.state.summary.version < RecordWorkers.since_version:
        raise UpgradePending(
            "The cluster knows its workers only once every node runs release 0.3.0.",
            nodes=attempt.node.view.holdouts,
        )


async def _keys_of(attempt: Attempt, revision: int) -> list[str]:
    if revision > (latest := await attempt.revision()):
        raise NotFound(f"This cluster has no revision {revision}. Its latest is {latest}.")

    def find(db: Database) -> list[str]:
        check_kept(read_summary(db), revision)
        ids = range(history.first_id(revision), history.first_id(revision + 1))
        return [step.key for step in history.steps_forward(db, spans([""]), ids, has_values=False)]

    keys = await attempt.query(find, revision)
    if not keys:
        check_not_lost(attempt.node.state.summary, revision)
    elif not any(map(attempt.principal.rights.may_read, keys)):
        raise Forbidden(
            f"Revision {revision} changed only keys that {attempt.principal.author} may not read."
        )
    return keys


async def _unknown(attempt: Attempt, prefixes: list[str]) -> list[model.WorkerItem]:
    items: dict[tuple[str, str], model.WorkerItem] = {}
    for report in (await attempt.peers.reports(wire.AskReport(activity=True))).values():
        for each in report.unreported_watches:
            if overlap(each.prefixes, prefixes):
                empty = model.WorkerItem(host=each.host, author=each.author, state="unknown", watches=0)
                items.setdefault((each.author, each.host), empty).watches += each.count
    return [items[name] for name in sorted(items)[:MAX_PAGE_ITEMS]]
