"""The verdict that follows from a canary's scoreboard."""

from typing import NamedTuple

from raftstore.model.api.canaries import CanaryState
from raftstore.model.canary_statistics import (
    DOUBT_AT,
    HUNG_ROLL_BACK_AT,
    ROLL_BACK_AT,
    SLOW_ROLL_BACK_AT,
    evidence,
)
from raftstore.model.facts import Fact, fact
from raftstore.node.driver.canaries.affected import Affected
from raftstore.node.driver.canaries.scoreboard import Scoreboard

# So many must be silent before that ends a canary early.
SILENT_TO_ROLL_BACK = 3


class Verdict(NamedTuple):
    """`quote` is the application's own text."""

    state: CanaryState
    reason: Fact
    quote: str = ""


def find_harm(board: Scoreboard, now_ms: float) -> Verdict | None:
    """What ends the canary at any time."""
    counts, guards, step = board.add_up(now_ms), board.guards, board.canary.step
    if board.objection:
        author, quote = board.objection
        return Verdict("rolled_back", fact("canary.unreadable", author=author), quote)
    found = guards.findings
    for affected, needed_odds in (found.failed, ROLL_BACK_AT), (found.hung, HUNG_ROLL_BACK_AT):
        if affected.weigh()[0] >= needed_odds:
            return _blame_failures(board, "rolled_back", "canary.fails_more", affected)
    if times := guards.slowdown(SLOW_ROLL_BACK_AT):
        return Verdict("rolled_back", fact("canary.slower", times, _reporters(board)))
    # Even one visitor may not keep killing workers. A deploy that kills them kills each only once.
    crashes, others = board.saved.crashes, board.saved.other_crashes
    is_looping = crashes > max(board.saved.most_workers, SILENT_TO_ROLL_BACK)
    if is_looping and evidence(crashes, others, board.canary.percent) >= DOUBT_AT:
        return Verdict("rolled_back", fact("canary.crashed", _reporters(board), workers=crashes))
    if counts.silent_workers >= SILENT_TO_ROLL_BACK and (silence := _silence(board)):
        return Verdict("rolled_back", silence)
    if step == 1 or now_ms < board.settled_ms:
        return None
    is_due = board.canary.is_due
    worse = guards.failures_of_both(board.tallies[:step], is_due=is_due)
    if worse := worse or guards.slowness_of_both(step, now_ms, is_due=is_due):
        reason = fact("canary.harms_all", worse, _reporters(board), percent=board.canary.percent)
        return Verdict("inconclusive", reason)
    return None


def end_step(board: Scoreboard) -> Verdict | None:
    """For a step that has shown no harm. None means that the next one may begin."""
    counts, needed = board.counts, board.canary.min_requests
    if silence := _silence(board):
        return Verdict("inconclusive", silence)
    if board.canary.later_steps:
        return None
    if (good := board.saved.good + sum([worker.good for worker in board.workers.values()])) < needed:
        advice = None if counts.new.requests or counts.old.requests else fact("canary.unread")
        if board.others and board.others.counts.new.requests:
            advice = fact("canary.unpermitted", requests=board.others.counts.new.requests)
        return Verdict("inconclusive", fact("canary.too_few", advice, good=good, needed=needed))
    for affected in board.saved.findings.failed, board.saved.findings.hung:
        if affected.is_in_doubt():
            return _blame_failures(board, "inconclusive", "canary.in_doubt", affected)
    if times := board.guards.slowdown(DOUBT_AT):
        return Verdict("inconclusive", fact("canary.in_doubt", times, _reporters(board)))
    return Verdict("promoted", fact("canary.harmless", _reporters(board), requests=counts.new.requests))


def _silence(board: Scoreboard) -> Fact | None:
    silent, workers = board.counts.silent_workers, board.counts.workers
    if silent * 10 <= workers:
        return None
    return fact("canary.silent", _reporters(board), silent=silent, workers=workers)


def _reporters(board: Scoreboard, *, of_failures: bool = False) -> Fact | None:
    """The leader cannot check a report, so a verdict says whose word it has taken."""
    authors = sorted(author for author, failed in board.saved.reporters.items() if failed or not of_failures)
    return fact("canary.reporters", authors=authors) if authors else None


def _blame_failures(board: Scoreboard, state: CanaryState, code: str, affected: Affected) -> Verdict:
    shares = affected.weigh()[1]
    crashed = fact("canary.crashed", workers=board.saved.crashes) if board.saved.crashes else None
    reported = fact("canary.reported") if board.quote else None
    cause = fact("canary.cause", cause=board.saved.cause) if board.saved.cause else None
    reason = fact(code, shares, cause, crashed, _reporters(board, of_failures=True), reported)
    return Verdict(state, reason, board.quote and f'"{board.quote}"')
