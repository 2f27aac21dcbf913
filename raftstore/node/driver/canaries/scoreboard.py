"""The leader's sum of the workers' reports on one canary."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat

from msgspec import Struct, msgpack
from msgspec.structs import astuple, replace

from raftstore.model.api.reports import (
    CanaryCounts,
    CanaryReport,
    OpenRequests,
    SendReport,
    SideCounts,
    Tally,
)
from raftstore.model.canary_log import LEASE_S
from raftstore.model.canary_statistics import gets_new_value
from raftstore.model.limits import MAX_WORKERS
from raftstore.node.driver.canaries.guards import Findings, Guards
from raftstore.state.canaries import CanaryRecord

# A worker is silent so long after its report was due. By then it gives out the new value no more.
SILENT_MS = (LEASE_S + 1) * 1000
# A worker that has left is remembered for so long, so that a late report does not bring it back.
LEFT_MS = 30_000
# What no worker would repeat is saved soon, and the rest now and then. Large records are saved less often.
SAVE_SOON_MS, SAVE_MS, SAVED_BYTES_PER_MS = 500, 30_000, 2


class Saved(Struct):
    """What the next leader needs besides the reports of the workers that still run. A stored format."""

    findings: Findings
    # Of the workers that have left or died: each step's tally, and their successes with the new value.
    tallies: list[list[int]]
    good: int = 0
    # The workers that died while they used the new value, and those that were using only the old one.
    crashes: int = 0
    other_crashes: int = 0
    most_workers: int = 0
    is_accepted: bool = False
    # A protection requires the rollout, so all of this is from tokens with the report permission.
    is_required: bool = False
    # The accounts that have reported, each with whether that included a failure.
    reporters: dict[str, bool] = {}
    cause: str = ""


@dataclass(slots=True)
class _Worker:
    may_vanish: bool
    number: int = -1
    tallies: Sequence[Tally] = ()
    failed_known: int = 0
    # Its successes with the new value, as of the last report of which the leader has every failure too.
    good: int = 0
    has_left: bool = False
    # The leader knows how every request ended that got the new value before this step's time was up.
    settled_step: int = 0
    silent_from_ms: float = 0


class Scoreboard:
    """It lives for one term. The next leader's starts from what this one saved, and the reports' totals."""

    def __init__(
        self, canary: CanaryRecord, now_ms: float, *, is_inherited: bool, is_required: bool = False
    ) -> None:
        self.canary = canary
        self.saved = Saved(
            Findings.none(canary.steps), [[0, 0, 0, 0] for _ in canary.steps], is_required=is_required
        )
        if canary.saved:
            saved = msgpack.decode(canary.saved, type=Saved)
            self.saved.is_accepted = saved.is_accepted
            if saved.is_required == is_required:
                self.saved = saved
        # The reports of the other tokens are added up apart, so that they cannot hide harm or prove success.
        self.others = (
            Scoreboard(replace(canary, saved=b""), now_ms, is_inherited=False) if is_required else None
        )
        self.guards = Guards(self.saved.findings, canary.max_slowdown)
        self.tallies = [each[:] for each in self.saved.tallies]
        # By account, and the process's own name.
        self.workers: dict[tuple[str, str], _Worker] = {}
        self.counts, self.quote = CanaryCounts(), ""
        # The account of a worker that does not accept the new value, and its reason.
        self.objection: tuple[str, str] | None = None
        # Workers have been told to wait until every build has accepted the values.
        self.is_held, self.awaited_builds = False, list[str]()
        self.since_ms, self._present = now_ms, 0
        # An earlier leader knew of `_expected` workers. They have until `settled_ms` to come back.
        self._is_inherited, self._expected, self._returned = is_inherited, 0, 0
        self.settled_ms = now_ms + SILENT_MS * is_inherited
        self._saved_ms, self._has_news = now_ms, False

    @property
    def fleet(self) -> int:
        return self._present + self._missing

    @property
    def parts(self) -> list["Scoreboard"]:
        return [self, self.others] if self.others else [self]

    @property
    def shown_counts(self) -> CanaryCounts:
        """The other tokens' counts stand in while there are no better ones."""
        return next((each.counts for each in self.parts if each.counts.new.requests), self.counts)

    @property
    def waits_for(self) -> str:
        if self.canary.state != "running":
            return ""
        if builds := self.awaited_builds:
            return f"Nobody gets the new value until the running build {min(builds)!r} has accepted it."
        if self.others and self.others.counts.workers and not self.counts.workers:
            return "It cannot be promoted until an application takes part with the report permission."
        return ""

    def take(
        self, author: str, sent: SendReport, report: CanaryReport, now_ms: float, pause_ms: float
    ) -> int:
        """Says how many of the worker's failed visitors are known. It reports again after `pause_ms`."""
        if (worker := self.workers.get((author, sent.worker))) is None:
            worker = self._join(author, sent.worker, sent.may_vanish, is_returning=not report.is_first)
            if self._is_inherited and not report.is_first:
                self._expected = max(self._expected, report.fleet)
                self.settled_ms = max(self.settled_ms, self.since_ms + report.pause_s * 1000 + SILENT_MS)
        # Settling counts only once the step's clock has run out. A newcomer has no earlier requests.
        is_over = self.canary.is_due and not self.is_held
        if is_over and report.is_first:
            worker.settled_step = self.canary.step
        if sent.number > worker.number and not worker.has_left:
            worker.number, worker.silent_from_ms = sent.number, now_ms + pause_ms + SILENT_MS
            _add(self.tallies, worker.tallies, -1)
            worker.tallies = report.steps or [(*report.requests, *report.failures)]
            _add(self.tallies, worker.tallies)
            self._take_visitors(worker, report)
            self.guards.take_timings(report.timings, self.canary.step)
            self.quote, self.saved.cause = report.reason or self.quote, report.cause or self.saved.cause
            has_failures = bool(report.failed or report.hanging or report.dead)
            self.saved.reporters[author] = has_failures or self.saved.reporters.get(author, False)
            if worker.failed_known >= report.failed_total:
                if is_over and report.is_settled:
                    worker.settled_step = len(worker.tallies)
                worker.good = max(report.requests[1] - report.failures[1], 0)
            for name, requests in report.dead.items():
                if (author, name) not in self.workers and len(self.workers) >= MAX_WORKERS:
                    continue
                dead = self.workers.get((author, name)) or self._join(author, name, sent.may_vanish, True)
                if not dead.has_left:
                    self._take_death(requests)
                    self._leave(dead, now_ms)
            if report.is_last and not worker.has_left:
                self._leave(worker, now_ms)
        return worker.failed_known

    def add_up(self, now_ms: float) -> CanaryCounts:
        for name in [name for name, each in self.workers.items() if each.has_left]:
            if now_ms >= self.workers[name].silent_from_ms:
                del self.workers[name]
        workers, step = self.workers.values(), self.canary.step
        results = tuple(self.guards.counts(each + 1, self.tallies[each]) for each in range(step))
        new, old = _total([each.new for each in results]), _total([each.old for each in results])
        present = [worker for worker in workers if not worker.has_left]
        silent = [worker.may_vanish for worker in present if now_ms >= worker.silent_from_ms]
        missing = self._missing if now_ms >= self.settled_ms else 0
        self.counts = CanaryCounts(
            new, old, len(present) - sum(silent) + missing, silent.count(False) + missing, results
        )
        self.saved.most_workers = max(self.saved.most_workers, self.counts.workers)
        return self.counts

    def has_heard_all(self, now_ms: float) -> bool:
        """Every worker has told how the requests from before the time was up ended, or is gone."""
        return now_ms >= self.settled_ms and all(
            worker.has_left or worker.settled_step >= self.canary.step or now_ms >= worker.silent_from_ms
            for worker in self.workers.values()
        )

    def needs_saving(self, now_ms: float) -> bool:
        size = len(self.canary.saved) + sum(len(op.value or b"") for op in self.canary.ops)
        pause_ms = (SAVE_SOON_MS if self._has_news else SAVE_MS) + size / SAVED_BYTES_PER_MS
        return now_ms >= self._saved_ms + pause_ms and msgpack.encode(self.saved) != self.canary.saved

    def save(self, now_ms: float) -> bytes:
        self._saved_ms, self._has_news = now_ms, False
        return msgpack.encode(self.saved)

    @property
    def _missing(self) -> int:
        return max(self._expected - self._returned, 0)

    def _join(self, author: str, name: str, may_vanish: bool, is_returning: bool) -> _Worker:
        worker = self.workers[author, name] = _Worker(may_vanish)
        self._present += not may_vanish
        self._returned += is_returning and not may_vanish
        return worker

    def _take_death(self, requests: OpenRequests) -> None:
        sides = set()
        for visitor, reported_step in requests:
            step = min(reported_step, self.canary.step)
            sides.add(is_new := gets_new_value(visitor, self.canary.steps[step - 1]))
            for tally in self.tallies[step - 1], self.saved.tallies[step - 1]:
                tally[is_new] += 1
                tally[2 + is_new] += 1
        self.saved.crashes += True in sides
        self.saved.other_crashes += sides == {False}

    def _leave(self, worker: _Worker, now_ms: float) -> None:
        """It will not repeat its totals to the next leader, so they are saved."""
        _add(self.saved.tallies, worker.tallies)
        self.saved.good += worker.good
        self._present -= not worker.may_vanish
        worker.has_left, worker.good, worker.silent_from_ms = True, 0, now_ms + LEFT_MS
        self._has_news = True

    def _take_visitors(self, worker: _Worker, report: CanaryReport) -> None:
        for visitor in report.hanging:
            self._has_news |= self.saved.findings.hung.add(visitor, self.canary.step)
        for visitor, step in zip(report.failed, chain(report.failed_steps, repeat(1)), strict=False):
            self._has_news |= self.saved.findings.failed.add(visitor, min(step, self.canary.step))
        if report.failed_from <= worker.failed_known:
            worker.failed_known = max(worker.failed_known, report.failed_from + len(report.failed))


def _add(totals: list[list[int]], tallies: Sequence[Tally], sign: int = 1) -> None:
    for total, tally in zip(totals, tallies, strict=False):
        total[:] = [have + sign * more for have, more in zip(total, tally, strict=True)]


def _total(steps: list[SideCounts]) -> SideCounts:
    return SideCounts(*map(sum, zip(*map(astuple, steps), strict=True)))
