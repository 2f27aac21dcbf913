"""What one worker knows of one canary, and what it reports. No I/O, clock or lock."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import islice

from raftstore.model.api.reports import CanaryReceipt, CanaryReport, OpenRequests, Timing
from raftstore.model.canary_statistics import gets_new_value, visitor_of
from raftstore.model.limits import (
    MAX_FAILED_VISITORS,
    MAX_NAME_CHARS,
    MAX_REPORTED_CHARS,
    MAX_REPORTED_DEATHS,
    MAX_REPORTED_VISITORS,
)

# A request that is under way for so long counts as failed, until it ends.
HANGING_S = 10
# A worker gives out the new value for this long after its next report was due.
LEASE_S = 3


@dataclass(slots=True)
class Visit:
    """One request or task. It keeps its side even if the next step begins meanwhile."""

    visitor: int
    step: int
    is_new: bool
    began_s: float
    has_failed: bool = False


class CanaryLog:
    """Its lists are cut by age or by sampling and never by side, since that would bias the tests."""

    def __init__(self, key: str, id: int) -> None:
        self.key, self.id = key, id
        self.objection = self._reason = self._cause = ""
        # For each step so far: the requests of the old and the new side, and then their failures.
        self._tallies = [[0, 0, 0, 0]]
        self._open: dict[Hashable, Visit] = {}
        # Oldest first: each visitor who has failed, with the step.
        self._failed: dict[tuple[int, int], None] = {}
        self._timings: list[Timing] = []
        # The deaths that the leader has not heard of yet, and those in the last report.
        self._dead: dict[str, OpenRequests] = {}
        self._reported_dead: dict[str, OpenRequests] = {}
        self._receipt = CanaryReceipt(id, percent=0, failed_known=0, fleet=0)
        self._wants_value = True
        self._pause_s = self._leased_until_s = 0.0
        self._due_s: float | None = None

    @property
    def step(self) -> int:
        return self._receipt.step

    @property
    def by(self) -> str:
        """The attribute that decides a visitor's side. If it is empty, the key's declaration names it."""
        return self._receipt.by

    def is_leased(self, now_s: float) -> bool:
        """Only a worker that the leader knows of, and hears from, may give out the new value."""
        return now_s < self._leased_until_s and not self.objection

    def visitor_of(self, identity: str) -> int:
        """Workers that declare different keys of one canary must agree on the number."""
        return visitor_of(self.id, "" if self._receipt.has_several_keys else self.key, identity)

    def begin(self, request: Hashable, visitor: int, now_s: float, step: int = 0) -> Visit:
        """A task gives its sender's `step`. A request that begins again changes only its visitor."""
        if earlier := self._open.get(request):
            step, now_s = earlier.step, earlier.began_s
        percents = self._receipt.steps or (self._receipt.percent,)
        step = step if 1 <= step <= len(percents) else self.step
        self._reach(step)
        visit = self._open[request] = Visit(visitor, step, gets_new_value(visitor, percents[step - 1]), now_s)
        return visit

    def end(self, request: Hashable, now_s: float, view: str = "") -> None:
        """Its time is compared with others of the same `view`. Without one, it is not timed."""
        if visit := self._open.pop(request, None):
            self._tallies[visit.step - 1][visit.is_new] += 1
            if view and not visit.has_failed and len(self._timings) < self._receipt.timings_wanted:
                took_ms = round(max(now_s - visit.began_s, 0) * 1000, 1)
                self._timings.append((visit.visitor, visit.step, view[:MAX_NAME_CHARS], took_ms))

    def fail(self, visit: Visit, reason: str = "", cause: str = "") -> None:
        if reason and visit.is_new:
            self._reason = reason[:MAX_REPORTED_CHARS]
        if not visit.has_failed:
            visit.has_failed = True
            if visit.is_new:
                self._cause = cause[:MAX_REPORTED_CHARS]
            self._tallies[visit.step - 1][2 + visit.is_new] += 1
            self._note_failed(visit.visitor, visit.step)

    def note_death(self, worker: str, requests: Iterable[tuple[int, int]]) -> None:
        """Another worker has died. Each request that it had open, given as visitor and step, has failed."""
        self._dead[worker] = list(islice(requests, MAX_REPORTED_VISITORS))
        for visitor, step in self._dead[worker]:
            self._note_failed(visitor, step)

    def report(self, now_s: float, *, is_last: bool = False) -> CanaryReport:
        """Timings are only a sample, so they are sent once. All else is repeated until the leader has it."""
        known, due_s = self._receipt.failed_known, self._due_s
        ages = [(visit, now_s - visit.began_s) for visit in self._open.values()]
        is_settled = due_s is not None and not any(
            now_s - due_s <= age_s < HANGING_S and visit.is_new for visit, age_s in ages
        )
        failed = list(islice(self._failed, known, known + MAX_REPORTED_VISITORS))
        old, new, old_failures, new_failures = map(sum, zip(*self._tallies, strict=True))
        timings, self._timings = self._timings, []
        self._reported_dead = dict(islice(self._dead.items(), MAX_REPORTED_DEATHS))
        return CanaryReport(
            key=self.key,
            id=self.id,
            wants_value=self._wants_value,
            requests=(old, new),
            failures=(old_failures, new_failures),
            failed=[visitor for visitor, _ in failed],
            failed_from=known,
            failed_total=len(self._failed),
            hanging=[visit.visitor for visit, age_s in ages if age_s >= HANGING_S][:MAX_REPORTED_VISITORS],
            is_settled=is_settled,
            fleet=self._receipt.fleet,
            pause_s=self._pause_s,
            objection=self.objection,
            is_last=is_last,
            steps=[(each[0], each[1], each[2], each[3]) for each in self._tallies],
            failed_steps=[step for _, step in failed],
            timings=timings,
            dead=self._reported_dead,
            reason=self._reason,
            cause=self._cause,
        )

    def take(self, receipt: CanaryReceipt, pause_s: float, sent_s: float, now_s: float) -> None:
        if not receipt.is_due or receipt.step != self.step:
            self._due_s = None
        if receipt.is_due and self._due_s is None:
            self._due_s = now_s
        self._reach(receipt.step)
        for worker in self._reported_dead:
            self._dead.pop(worker, None)
        self._receipt, self._wants_value, self._pause_s = receipt, False, pause_s
        self._leased_until_s = 0 if receipt.is_held else sent_s + pause_s + LEASE_S

    def _reach(self, step: int) -> None:
        while len(self._tallies) < step:
            self._tallies.append([0, 0, 0, 0])

    def _note_failed(self, visitor: int, step: int) -> None:
        if visitor % self._receipt.sampling == 0 and len(self._failed) < MAX_FAILED_VISITORS:
            self._failed[visitor, step] = None
