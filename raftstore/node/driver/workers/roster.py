"""Which workers run, and what each last reported.

The leader hears every report, and saves who they are at most once a minute. Every other node hears of each
arrival and departure as well. So the next leader also knows whom to wait for among those not saved yet.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from itertools import chain, islice
from math import inf

from raftstore.model.api.reports import ReportReceipt, SendReport
from raftstore.model.api.workers import ReadItem, ReadPage, WorkerItem, WorkerPage, WorkerState
from raftstore.model.clock import to_datetime
from raftstore.model.errors import Overloaded
from raftstore.model.keys import covered_by, overlap
from raftstore.model.limits import MAX_DECLARED_KEYS, MAX_WORKERS
from raftstore.node.driver.workers.reads import ReadTimes
from raftstore.state.accounts import ACCOUNTS
from raftstore.state.backups import RESTORES
from raftstore.state.schemas import DECLARED_BY_FOLDER
from raftstore.state.state import State
from raftstore.state.workers import READS, RECORDED_AT, WORKERS, RecordWorkers, WorkerRecord

# However large the fleet, it sends about so many reports a second while idle, and after a change.
IDLE_REPORTS_PER_S = 100
NEWS_REPORTS_PER_S = 1000
MIN_PAUSE_S, MAX_PAUSE_S = 5, 120
# A worker is silent so long after its report was due.
GRACE_MS = 5000
FORGET_MS = 300_000
SAVE_MS = 60_000
MAX_SAVED_AT_ONCE = 10_000
SWEEP_MS = 1000
# A node that has just started may have missed arrivals. Running workers report again within this time.
RETURN_MS = 7000
# Nodes tell each other of watchers that do not report more often than this.
UNREPORTED_MS = 6000


@dataclass(slots=True)
class _Worker:
    record: WorkerRecord
    forget_at_ms: float
    number: int = -1
    silent_from_ms: float = 0
    # By the wall clock. It is 0 until the worker has reported to this leader.
    seen_ms: int = 0
    revision: int = 0
    pinned_revision: int | None = None
    overrides: Sequence[str] = ()
    rejects: Sequence[str] = ()
    has_more_problems: bool = False
    # The ids of the canaries whose values it has validated.
    accepts: Collection[int] = ()

    @property
    def group(self) -> tuple[str, str]:
        """The workers of a group declare the same keys."""
        return self.record.author, self.record.declarations

    def state(
        self, now_ms: float, revision: int, lost: range, is_wanted: Callable[[str], bool]
    ) -> WorkerState:
        if now_ms >= self.silent_from_ms:
            return "silent"
        if any(map(is_wanted, self.overrides)):
            return "overrides"
        if self.revision < revision or self.revision in lost:
            return "behind"
        if self.has_more_problems or any(map(is_wanted, self.rejects)):
            return "rejects"
        return "pinned" if self.pinned_revision is not None and self.pinned_revision < revision else "ok"


class Roster:
    """`now_ms` is by Raft's clock, which starts with the node."""

    def __init__(self, wall_ms: Callable[[], int]) -> None:
        self.reads, self._wall_ms = ReadTimes(), wall_ms
        self._workers: dict[str, _Worker] = {}
        self._count_by_author = Counter[str]()
        # Until when each group may have workers that there was no room for.
        self._turned_away: dict[tuple[str, str], float] = {}
        # When to forget each worker that has left. Until then, a late report does not bring it back.
        self._left: dict[str, float] = {}
        # The keys of each group. Each maps to itself, so that workers can share the strings.
        self._declared: dict[tuple[str, str], dict[str, str]] = {}
        self._has_inherited = self._has_news = False
        self._complete_from_ms = self._sweep_ms = self._returned_ms = 0.0
        self._schemas_stamp = -1

    def on_leadership(self) -> None:
        self._has_inherited = False

    def lead(self, state: State, now_ms: float) -> None:
        """Call it once the state holds all of the earlier terms. Every worker then has to report anew."""
        if self._has_inherited:
            return
        known = state[WORKERS] | {name: worker.record for name, worker in self._workers.items()}
        self._workers = {
            name: _Worker(record, now_ms + FORGET_MS)
            for name, record in known.items()
            if name not in self._left
        }
        self._count_by_author = Counter(worker.record.author for worker in self._workers.values())
        self._has_inherited = self._has_news = True
        self._returned_ms = now_ms + RETURN_MS
        self._complete_from_ms = max(self._complete_from_ms, RETURN_MS if state[RECORDED_AT] else 0)

    def take(
        self, state: State, author: str, sent: SendReport, receipt: ReportReceipt, now_ms: float
    ) -> None:
        """Fills in the roster's part of the receipt. The sender may read every key that it names."""
        self._sweep(state, now_ms)
        process, wall_ms = sent.process, self._wall_ms()
        if state.summary.version < RecordWorkers.since_version:
            self._complete_from_ms = now_ms + RETURN_MS
        if process is None:
            return
        name = f"{author} {process.id}"
        if process.keys is not None:
            self._declare(state, (author, process.declarations), process.keys)
        self.reads.take(state, process.reads, wall_ms)
        self._has_news |= bool(process.reads) or process.has_left or name not in state[WORKERS]
        if process.has_left:
            self._remove(name)
            if name in state[WORKERS] or len(self._left) < MAX_WORKERS:
                self._left[name] = now_ms + FORGET_MS
        if process.has_left or name in self._left:
            return
        if (old := self._workers.get(name)) is None:
            self._check_room((author, process.declarations), now_ms)
        idle_s = min(max(len(self._workers) / IDLE_REPORTS_PER_S, MIN_PAUSE_S), MAX_PAUSE_S)
        receipt.pause_s = min(receipt.pause_s, idle_s) if sent.canaries or sent.rejected else idle_s
        receipt.spread_s = len(self._workers) / NEWS_REPORTS_PER_S
        declared = self._declared.get((author, process.declarations))
        receipt.wants_all = process.keys is None and not (old and old.seen_ms and declared is not None)
        if receipt.wants_all or (old and sent.number <= old.number):
            return
        known = declared or {}
        self._count_by_author[author] += old is None
        self._workers[name] = _Worker(
            WorkerRecord(
                author, sent.host, process.pid, process.build, process.release, process.declarations
            ),
            now_ms + FORGET_MS,
            sent.number,
            now_ms + receipt.pause_s * 1000 + GRACE_MS,
            wall_ms,
            sent.revision,
            process.pinned_revision,
            [known[key] for key in process.overrides if key in known],
            [known[key] for key in sent.rejected if key in known],
            process.has_more_problems or declared is None,
            tuple(each.id for each in sent.canaries if not (each.wants_value or each.objection)),
        )

    def awaited_builds(self, keys: list[str], canary_id: int, now_ms: float) -> list[str]:
        """The running builds that declare one of the keys, and of which no worker has accepted the canary."""
        is_concerned = {group: not each.keys().isdisjoint(keys) for group, each in self._declared.items()}
        builds: dict[tuple[str, str, str], bool] = {}
        for worker in self._workers.values():
            # One that has not reported to this leader yet may still run, and may declare any key.
            is_running = now_ms < (worker.silent_from_ms if worker.seen_ms else self._returned_ms)
            if is_running and is_concerned.get(worker.group, not worker.seen_ms):
                build = worker.record.build, *worker.group
                builds[build] = builds.get(build, False) or canary_id in worker.accepts
        return [build[0] for build, has_accepted in builds.items() if not has_accepted]

    def note_unreported(self, prefixes: Iterable[str]) -> None:
        """Someone follows these prefixes, and does not report what they read."""
        for prefix in prefixes:
            self.reads.unreported[prefix], self._has_news = self._wall_ms(), True

    def list_workers(
        self, state: State, prefixes: list[str], revision: int | None, after: str, limit: int, now_ms: float
    ) -> WorkerPage:
        """With a revision, `prefixes` are exactly its keys. Without, each key's latest change counts."""
        keys = set(prefixes)
        is_wanted = covered_by(prefixes) if revision is None else keys.__contains__

        def is_concerned(group: tuple[str, str]) -> bool:
            if (declared := self._declared.get(group)) is not None:
                return any(map(is_wanted, declared))
            account = state[ACCOUNTS].get(group[0])
            return bool(overlap(prefixes, account.rights.readable if account else [""]))

        def latest(group: tuple[str, str]) -> int:
            wanted = filter(is_wanted, self._declared.get(group, ()))
            return max(
                (state.keys.revision_of(key) or state.keys.deleted.get(key, 0) for key in wanted), default=0
            )

        groups = filter(is_concerned, {worker.group for worker in self._workers.values()})
        needed = {group: latest(group) if revision is None else revision for group in groups}
        # A worker that holds one of these revisions refuses the restore until it is confirmed.
        floor = state.summary.floor_revision
        lost = range(min((each.revision + 1 for each in state[RESTORES].values()), default=floor), floor)
        found = [
            (name, worker, worker.state(now_ms, needed[worker.group], lost, is_wanted))
            for name, worker in self._workers.items()
            if worker.group in needed
        ]
        done = sum(each[2] == "ok" for each in found)
        listed = {_place(*each[:2]): each[1:] for each in found if revision is None or each[2] != "ok"}
        places, following = _page(listed, after, limit)
        since_ms = self._wall_ms() - UNREPORTED_MS
        unreported = [prefix for prefix, at_ms in self.reads.unreported.items() if at_ms > since_ms]
        # Workers that refuse an unconfirmed restore may still report to the lost cluster.
        is_complete = now_ms >= self._complete_from_ms and not state[RESTORES]
        is_complete &= not any(now_ms < ms and is_concerned(group) for group, ms in self._turned_away.items())
        return WorkerPage(
            [_item(*listed[place], is_wanted) for place in places],
            following,
            total=len(found),
            done=done,
            is_complete=is_complete,
            has_unknown=bool(overlap(prefixes, unreported)),
            in_effect=revision is not None and is_complete and done == len(found),
        )

    def list_reads(
        self, state: State, prefixes: list[str], after: str, limit: int, is_exact: bool = False
    ) -> ReadPage:
        """A key is unread only up to the oldest report of the workers that may declare it."""
        sizes, heard_ms = Counter[tuple[str, str]](), dict[tuple[str, str], int]()
        for worker in self._workers.values():
            sizes[group := worker.group] += 1
            heard_ms[group] = min(heard_ms.get(group, worker.seen_ms), worker.seen_ms)
        named = (key for key in prefixes if key in state[READS] or key in self.reads.unsaved)
        found = named if is_exact else filter(covered_by(prefixes), self.reads.keys(state))
        keys, following = _page(found, after, limit)
        items = []
        for key in keys:
            record = self.reads.record_of(state, key)
            groups = [group for group in sizes if key in self._declared.get(group, (key,))]
            until_ms = min([self._wall_ms(), *(heard_ms[group] for group in groups)])
            unread_ms = max(until_ms - max(record.read_ms, record.counted_from_ms), 0)
            read_at = to_datetime(record.read_ms) if record.read_ms else None
            workers = sum(sizes[group] for group in groups)
            items.append(ReadItem(key, read_at, to_datetime(record.first_seen_ms), unread_ms / 1000, workers))
        return ReadPage(items, following)

    def plan_record(self, state: State, now_ms: float, time_ms: int) -> RecordWorkers | None:
        """`time_ms` is the cluster's time, so that the minute also holds across a change of leader."""
        self._sweep(state, now_ms)
        if not self._has_news or 0 <= time_ms - state[RECORDED_AT].get("", -inf) < SAVE_MS:
            return None
        saved = state[WORKERS]
        changed = chain[tuple[str, WorkerRecord | None]](
            ((name, each.record) for name, each in self._workers.items() if saved.get(name) != each.record),
            ((name, None) for name in saved if name not in self._workers),
        )
        declared = set(chain(*self._declared.values(), *state[DECLARED_BY_FOLDER].values()))
        reads = self.reads.changes(state, declared, self._wall_ms())
        record = RecordWorkers(
            dict(islice(changed, MAX_SAVED_AT_ONCE)), dict(islice(reads.items(), MAX_SAVED_AT_ONCE))
        )
        self._has_news = bool(record.workers or record.reads)
        return record if self._has_news else None

    def _check_room(self, group: tuple[str, str], now_ms: float) -> None:
        """One account gets half of each limit, so that it cannot crowd out the others."""
        if len(self._workers) >= MAX_WORKERS or self._count_by_author[group[0]] >= MAX_WORKERS // 2:
            self._turned_away[group if group in self._declared else (group[0], "")] = now_ms + FORGET_MS
            raise Overloaded(
                f"There is room for {MAX_WORKERS:,} workers, and {MAX_WORKERS // 2:,} of one account."
            )

    def _remove(self, name: str) -> None:
        if worker := self._workers.pop(name, None):
            self._count_by_author[worker.record.author] -= 1

    def _declare(self, state: State, group: tuple[str, str], keys: list[str]) -> None:
        if group in self._declared:
            return
        own = sum(len(each) for (author, _), each in self._declared.items() if author == group[0])
        if own < MAX_DECLARED_KEYS // 2 and sum(map(len, self._declared.values())) < MAX_DECLARED_KEYS:
            self._declared[group], self._has_news = {key: key for key in keys}, True
            self.reads.track(state, keys, self._wall_ms())

    def _sweep(self, state: State, now_ms: float) -> None:
        if now_ms < self._sweep_ms:
            return
        # A large fleet takes longer to look through, so that is done less often.
        self._sweep_ms = now_ms + SWEEP_MS + len(self._workers)
        for name in [name for name, worker in self._workers.items() if worker.forget_at_ms <= now_ms]:
            self._remove(name)
            self._has_news = True
        self._left = {name: until_ms for name, until_ms in self._left.items() if until_ms > now_ms}
        self._turned_away = {group: ms for group, ms in self._turned_away.items() if ms > now_ms}
        for group in self._declared.keys() - {worker.group for worker in self._workers.values()}:
            del self._declared[group]
        self.reads.forget(state, self._wall_ms() - FORGET_MS)
        # A published setting that no worker even declares is unread too.
        if self._workers and self._schemas_stamp != state.summary.schemas_stamp:
            self._schemas_stamp, self._has_news = state.summary.schemas_stamp, True
            self.reads.track(state, chain(*state[DECLARED_BY_FOLDER].values()), self._wall_ms())


def _place(name: str, worker: _Worker) -> str:
    """Sorts workers by application and build."""
    record = worker.record
    return f"{record.author} {record.build} {record.host} {record.pid:010} {name}"


def _page(places: Iterable[str], after: str, limit: int) -> tuple[list[str], str | None]:
    first = nsmallest(limit + 1, (place for place in places if place > after))
    return first[:limit], first[limit - 1] if first[limit:] else None


def _item(worker: _Worker, state: WorkerState, is_wanted: Callable[[str], bool]) -> WorkerItem:
    record = worker.record
    return WorkerItem(
        host=record.host,
        pid=record.pid,
        author=record.author,
        build=record.build,
        release=record.release,
        state=state,
        seen_at=to_datetime(worker.seen_ms) if worker.seen_ms else None,
        revision=worker.revision if worker.seen_ms else None,
        overrides=list(filter(is_wanted, worker.overrides)),
        rejects=list(filter(is_wanted, worker.rejects)),
    )
