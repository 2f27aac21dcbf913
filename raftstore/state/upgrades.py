"""The entry that raises the cluster's version, and migrates the state."""

from typing import ClassVar

from raftstore.state import keys
from raftstore.state.actions import Action
from raftstore.state.documents import Signature
from raftstore.state.state import State


class RaiseVersion(Action, frozen=True, tag="RaiseVersion"):
    """The leader appends it once every member has marked its directory with that version."""

    is_barrier: ClassVar[bool] = True

    version: int

    def apply(self, state: State, index: int, by: Signature) -> None:
        summary = state.summary
        if self.version <= summary.version:
            return
        summary.version = self.version
        # What was worked out under the earlier rules is worked out again.
        summary.schemas_stamp = index
        keys.bound_deletions(state)
        for key in sorted(state[keys.TEMPORARIES]):
            keys.mark_history(state, key)
        # A cluster that is founded at this version has nothing to tell.
        if index > 1:
            state.audit(by, "cluster.upgrade", f"version {self.version}")
