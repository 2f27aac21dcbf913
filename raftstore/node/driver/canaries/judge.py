"""The leader's memory of applications' reports. It lives for one term. Reports never enter the log."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from raftstore.model.api.reports import (
    CanaryReceipt,
    CanaryReport,
    LiveCounts,
    Rejection,
    ReportReceipt,
    SendReport,
)
from raftstore.model.facts import fact
from raftstore.model.keys import covered_by
from raftstore.model.limits import DEFAULT_PAGE_ITEMS, MAX_REPORTED_VISITORS, MAX_WORKERS
from raftstore.node.driver.canaries.scoreboard import SILENT_MS, Scoreboard
from raftstore.node.driver.canaries.verdicts import Verdict, end_step, find_harm
from raftstore.state import secrets
from raftstore.state.accounts import ACCOUNTS
from raftstore.state.canaries import CANARY_OF, RUNNING, CanaryRecord, is_hidden, running
from raftstore.state.canary_actions import JudgeCanary, StepCanary, required_keys
from raftstore.state.state import State

# However large the fleet, it is asked for about so many reports a second.
REPORTS_PER_S = 400
MIN_PAUSE_MS = 400
MAX_PAUSE_MS = 60_000
# Of a worker that takes part in no canary, and only rejects values.
IDLE_PAUSE_MS = 5000
MAX_REJECTIONS = 10_000
# It is asked for about so many response times a second, for all canaries together.
TIMINGS_PER_S = 4000
# The builds have a step's time to accept the values, but at least this long.
ACCEPT_MS = 30_000
# Adding up takes about a microsecond for each worker, and so stays a small share of the time.
ROUND_MS = 50
ROUND_MS_PER_WORKER = 0.1


class _Rejected(NamedTuple):
    host: str
    revision: int
    reasons: dict[str, str]
    until_ms: float


class Judge:
    def __init__(self, first_index: int, awaited_builds: Callable[[CanaryRecord], list[str]]) -> None:
        """A canary from before that log index began under an earlier leader.

        `awaited_builds` gives the running builds that have not accepted a canary's values yet.
        """
        self._first_index, self._awaited_builds = first_index, awaited_builds
        self._boards: dict[str, Scoreboard] = {}
        self._rejected: dict[tuple[str, str], _Rejected] = {}
        self._rejections, self._round_ms = 0, 0.0

    def take(self, state: State, author: str, sent: SendReport, now_ms: float) -> ReportReceipt:
        """The sender may read every key that it names."""
        trying = max(
            (sum(each.counts.workers for each in board.parts) for board in self._boards.values()), default=0
        )
        pause_ms = max(trying, len(self._rejected)) * 1000 / REPORTS_PER_S
        pause_ms = min(max(pause_ms, MIN_PAUSE_MS if sent.canaries else IDLE_PAUSE_MS), MAX_PAUSE_MS)
        until_ms = now_ms + 3 * max(pause_ms, IDLE_PAUSE_MS)
        self._note_rejected(
            (author, sent.worker), _Rejected(sent.host, sent.revision, sent.rejected, until_ms)
        )
        receipts: list[CanaryReceipt] = []
        for report in sent.canaries:
            if (canary := running(state, report.key)) and canary.id == report.id:
                board = self._board(state, canary, now_ms)
                if report.objection:
                    board.objection = author, report.objection
                own = board.others if board.others and not _may_promote(state, author, canary) else board
                if receipt := self._take_canary(board, own, author, sent, report, now_ms, pause_ms):
                    receipts.append(receipt)
        return ReportReceipt(receipts, pause_ms / 1000)

    def counts(self) -> dict[int, LiveCounts]:
        """By the canary's id."""
        return {
            board.canary.id: LiveCounts(**asdict(board.shown_counts), waits_for=board.waits_for)
            for board in self._boards.values()
        }

    def rejections(self, state: State, prefixes: Sequence[str]) -> list[Rejection]:
        """Those of a value that has been replaced since are left out."""
        is_visible, keys = covered_by(prefixes), state.keys
        found = Counter(
            (key, author, rejected.host, reason)
            for (author, _), rejected in self._rejected.items()
            for key, reason in rejected.reasons.items()
            if 0 < keys.revision_of(key) <= rejected.revision and is_visible(key)
        )
        return [
            Rejection(key, author, host, workers, "" if secrets.is_secret(state, key) else reason)
            for (key, author, host, reason), workers in sorted(found.items())[:DEFAULT_PAGE_ITEMS]
        ]

    def plan_verdict(
        self, state: State, now_ms: float, convert: Callable[[str, bytes], bytes]
    ) -> JudgeCanary | StepCanary | None:
        if now_ms < self._round_ms or not (state[RUNNING] or self._boards or self._rejected):
            return None
        for name in [name for name, rejected in self._rejected.items() if rejected.until_ms <= now_ms]:
            self._note_rejected(name, None)
        for key, board in list(self._boards.items()):
            if (canary := state[CANARY_OF].get(key)) is None or canary.id != board.canary.id or canary.counts:
                del self._boards[key]
            elif canary.state != "running":
                board.add_up(now_ms)
                return JudgeCanary(key, canary.id, canary.state, "", board.shown_counts)
        for canary in state[RUNNING].values():
            if action := self._plan(state, self._board(state, canary, now_ms), now_ms, convert):
                return action
        self._round_ms = now_ms + ROUND_MS + (self._workers + len(self._rejected)) * ROUND_MS_PER_WORKER
        return None

    @property
    def _workers(self) -> int:
        return sum(len(each.workers) for board in self._boards.values() for each in board.parts)

    def _board(self, state: State, canary: CanaryRecord, now_ms: float) -> Scoreboard:
        is_required = bool(required_keys(state, canary))
        if (board := self._boards.get(key := canary.op.key)) is None or board.canary.id != canary.id:
            board = self._boards[key] = Scoreboard(
                canary, now_ms, is_inherited=canary.id < self._first_index, is_required=is_required
            )
        elif board.saved.is_required != is_required:
            # A protection has changed whose reports count. Each worker's next report repeats its totals.
            board = self._boards[key] = Scoreboard(
                canary, now_ms, is_inherited=False, is_required=is_required
            )
            board.settled_ms += SILENT_MS
        for each in board.parts:
            each.canary = canary
        return board

    def _take_canary(
        self,
        board: Scoreboard,
        own: Scoreboard,
        author: str,
        sent: SendReport,
        report: CanaryReport,
        now_ms: float,
        pause_ms: float,
    ) -> CanaryReceipt | None:
        """Workers of release 0.2.0 send no `steps`, and cannot be told to wait. They get a share of 0.

        `own` is the part of the board that adds up this token's reports.
        """
        canary, workers = board.canary, self._workers
        if not report.steps and (len(canary.steps) > 1 or canary.more_ops or canary.split_by):
            return CanaryReceipt(canary.id, 0, report.failed_total, 0)  # all that it can do is object
        is_held = sent.process is not None and not board.saved.is_accepted
        is_late = report.is_first and canary.is_due and not (canary.later_steps or is_held or report.dead)
        if (author, sent.worker) not in own.workers and (is_late or workers >= MAX_WORKERS):
            return None
        board.is_held |= is_held
        is_awaited = not (is_held or board.saved.is_accepted) and self._awaited_builds(canary)
        return CanaryReceipt(
            canary.id,
            0 if is_awaited else canary.percent,
            own.take(author, sent, report, now_ms, pause_ms),
            own.fleet,
            is_due=canary.is_due,
            is_held=is_held,
            steps=canary.steps,
            step=canary.step,
            by=canary.split_by,
            has_several_keys=bool(canary.more_ops),
            timings_wanted=min(
                int(TIMINGS_PER_S * pause_ms / 1000 / (workers + 1)) + 1, MAX_REPORTED_VISITORS
            ),
            sampling=own.saved.findings.failed.sampling,
        )

    def _plan(
        self, state: State, board: Scoreboard, now_ms: float, convert: Callable[[str, bytes], bytes]
    ) -> JudgeCanary | StepCanary | None:
        canary, step, verdict = board.canary, None, find_harm(board, now_ms)
        if verdict is None and board.others and (verdict := find_harm(board.others, now_ms)):
            counts = board.others.counts
        else:
            counts = board.shown_counts
        if verdict is None and board.is_held:
            builds = board.awaited_builds = self._awaited_builds(canary)
            if not builds and now_ms >= board.settled_ms:
                board.is_held, board.saved.is_accepted, step = False, True, canary.step
            elif builds and canary.is_due and now_ms >= board.since_ms + ACCEPT_MS:
                verdict = Verdict("inconclusive", fact("canary.unaccepted", build=min(builds)))
        elif verdict is None and canary.is_due and all(each.has_heard_all(now_ms) for each in board.parts):
            verdict, step = end_step(board), canary.step + 1
        if verdict:
            ciphertexts: dict[bytes, bytes] = {}
            for op in canary.ops if verdict.state == "promoted" else ():
                ciphertexts |= secrets.ciphertexts_for(state, op, convert)
            quote = "" if is_hidden(state, canary) else verdict.quote
            return JudgeCanary(
                canary.op.key,
                canary.id,
                verdict.state,
                verdict.reason,
                counts,
                ciphertexts,
                quote,
                board.saved.is_required,
            )
        if state.summary.version >= StepCanary.since_version and (step or board.needs_saving(now_ms)):
            return StepCanary(canary.op.key, canary.id, counts, step, board.save(now_ms))
        return None

    def _note_rejected(self, name: tuple[str, str], rejected: _Rejected | None) -> None:
        if earlier := self._rejected.pop(name, None):
            self._rejections -= len(earlier.reasons)
        if rejected and 0 < len(rejected.reasons) <= MAX_REJECTIONS - self._rejections:
            self._rejected[name] = rejected
            self._rejections += len(rejected.reasons)


def _may_promote(state: State, author: str, canary: CanaryRecord) -> bool:
    account = state[ACCOUNTS].get(author)
    return account is not None and all(map(account.rights.may_report, required_keys(state, canary)))
