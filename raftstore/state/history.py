"""The record of the past: lines for the audit log, and compaction. The checkpoint holds the record itself."""

from raftstore.state import approvals
from raftstore.state.actions import Action
from raftstore.state.documents import Signature
from raftstore.state.state import State


class Note(Action, frozen=True, tag="Note"):
    """A line for the audit log."""

    action: str
    subject: str
    detail: str = ""

    def apply(self, state: State, index: int, by: Signature) -> None:
        state.audit(by, self.action, self.subject, self.detail)


class CompactHistory(Action, frozen=True, tag="Compact"):
    """With `oldest_audit_ms`, the audit log loses its earlier entries too."""

    oldest_revision: int
    oldest_audit_ms: int = 0

    def apply(self, state: State, index: int, by: Signature) -> int:
        summary = state.summary
        summary.oldest_revision = max(summary.oldest_revision, min(self.oldest_revision, summary.revision))
        summary.floor_revision = max(summary.floor_revision, summary.oldest_revision - 1)
        approvals.forget_before(state, summary.oldest_revision)
        state.keys.forget_deletions(summary.floor_revision)
        if self.oldest_audit_ms:
            summary.oldest_audit_ms = min(self.oldest_audit_ms, summary.time_ms)
        detail = "with the audit log" if self.oldest_audit_ms else ""
        state.audit(by, "history.compact", f"before revision {summary.oldest_revision}", detail)
        return summary.oldest_revision
