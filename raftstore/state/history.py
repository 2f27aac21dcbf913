"""The record of the past: lines for the audit log, and compaction. The checkpoint holds the record itself."""

from typing import Annotated

from raftstore.model.facts import Text, fact
from raftstore.model.since import Since
from raftstore.state import approvals, versions
from raftstore.state.actions import Action
from raftstore.state.canaries import CANARIES, CANARY_OF
from raftstore.state.documents import Signature
from raftstore.state.imports import IMPORTED
from raftstore.state.revisions import TEMPORARIES
from raftstore.state.schedules import SCHEDULED
from raftstore.state.secrets import MARKS, retire
from raftstore.state.state import State


class Note(Action, frozen=True, tag="Note"):
    """A line for the audit log."""

    action: str
    subject: str
    detail: Text = ""

    def apply(self, state: State, index: int, by: Signature) -> None:
        state.audit(by, self.action, self.subject, self.detail)


class CompactHistory(Action, frozen=True, tag="Compact"):
    """With `oldest_audit_ms`, the audit log loses its earlier entries too.

    `oldest_ms` is the time that the compaction was asked to go up to, for what makes no revision.
    """

    oldest_revision: int
    oldest_audit_ms: Annotated[int, Since(2)] = 0
    oldest_ms: Annotated[int, Since(3, is_automatic=True)] = 0

    def apply(self, state: State, index: int, by: Signature) -> int:
        summary = state.summary
        summary.oldest_revision = max(summary.oldest_revision, min(self.oldest_revision, summary.revision))
        summary.floor_revision = max(summary.floor_revision, summary.oldest_revision - 1)
        approvals.forget_before(state, summary.oldest_revision)
        state.keys.forget_deletions(summary.floor_revision)
        if summary.version >= versions.COMPACTION_FREES_NAMES:
            for key in ended_canaries(state, self.oldest_ms):
                state.set(CANARIES, key, None)
            _retire_deleted_secrets(state)
        if self.oldest_audit_ms:
            summary.oldest_audit_ms = min(self.oldest_audit_ms, summary.time_ms)
        detail = fact("history.with_audit") if self.oldest_audit_ms else None
        state.audit(by, "history.compact", f"before revision {summary.oldest_revision}", detail)
        return summary.oldest_revision


def ended_canaries(state: State, before_ms: int) -> list[str]:
    """The keys whose last canary ended before that time."""
    return sorted(key for key, canary in state[CANARIES].items() if 0 < canary.ended_ms < before_ms)


def _retire_deleted_secrets(state: State) -> None:
    """A deleted key keeps its mark while the history, an import or a waiting change knows a value of it."""
    summary = state.summary
    if summary.deletions_floor > summary.floor_revision:  # the history has deletions that the state has not
        return
    # After a restore the floor is past deletions that the history still holds.
    if summary.floor_revision >= summary.oldest_revision:
        return
    in_use = {
        *state[TEMPORARIES],
        *state[IMPORTED],
        *state[CANARY_OF],
        *(change.op.key for change in state[SCHEDULED].values()),
        *(op.key for proposal in state[approvals.PROPOSALS].values() for op in proposal.ops),
    }
    holders = state.keys.records, state.keys.deleted, in_use
    if unused := [key for key in sorted(state[MARKS]) if not any(key in each for each in holders)]:
        retire(state, unused)
