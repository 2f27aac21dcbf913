"""Reads a webhook's next revisions from the history, within a bound on memory."""

from itertools import groupby

from sqlite_utils import Database

from raftstore.model.keys import spans
from raftstore.model.limits import MAX_WEBHOOK_VALUE_BYTES, MIB
from raftstore.state.keys import ROW_OVERHEAD_BYTES, check_continuous
from raftstore.storage import history
from raftstore.storage.database import read_summary
from raftstore.storage.history import Step, first_id, revision_of
from raftstore.webhooks.events import KeyChanges

# A round ends with the revision that passes either.
ROUND_EVENTS = 100
ROUND_BYTES = MIB // 2


def read_revisions(db: Database, prefix: str, after: int, through: int) -> tuple[list[KeyChanges], int]:
    """The first of those that touch the prefix, and how far they reach. All of them reach `through`."""
    check_continuous(read_summary(db), after)
    ranges, found, round_bytes = spans([prefix]), [], 0
    later = history.steps_forward(db, ranges, range(first_id(after + 1), first_id(through + 1)))
    for revision, group in groupby(later, lambda step: revision_of(step.id)):
        steps: list[Step] = []
        value_bytes = 0
        for step in group:
            value_bytes += len(step.value or b"") + len(step.previous or b"")
            if value_bytes > MAX_WEBHOOK_VALUE_BYTES:
                rest = range(step.id, first_id(revision + 1))
                steps += history.steps_forward(db, ranges, rest, has_values=False)
                break
            steps.append(step)
        found.append(KeyChanges(revision, steps, history.comment(db, revision), history.note(db, revision)))
        round_bytes += value_bytes + len(steps) * ROW_OVERHEAD_BYTES
        if len(found) == ROUND_EVENTS or round_bytes > ROUND_BYTES:
            return found, revision
    return found, through
