"""When the cluster was last backed up."""

from raftstore.state.actions import Action
from raftstore.state.documents import Signature
from raftstore.state.state import State


class RecordBackup(Action, frozen=True, tag="RecordBackup"):
    """A node has sent a backup to its end."""

    def apply(self, state: State, index: int, by: Signature) -> None:
        state.summary.last_backup_ms = state.summary.time_ms
