"""When the cluster was last backed up, what calls for a new backup, and restores that await confirmation."""

from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from raftstore.model.errors import Conflict
from raftstore.model.facts import fact
from raftstore.state import canaries, schedules
from raftstore.state.actions import Action
from raftstore.state.approvals import PROPOSALS
from raftstore.state.documents import Signature
from raftstore.state.state import State, Table


class Restore(Struct, frozen=True):
    """The time and revision of the backup that a cluster restored by itself."""

    backup_ms: int
    revision: int


# By the id of the lost cluster, until an administrator confirms them.
RESTORES = Table("restore", Restore)
# The tables that change all the time in a cluster where nobody edits anything. A canary's steps are audited.
ROUTINE_KINDS = frozenset({"canary", "lock", "lock-waiter", "once", "read", "worker", "workers_recorded"})


class RecordBackup(Action, frozen=True, tag="RecordBackup"):
    """A node has sent a backup to its end, or has stored and verified one."""

    since_version: ClassVar[int] = 2

    def apply(self, state: State, index: int, by: Signature) -> None:
        state.summary.last_backup_ms = state.summary.time_ms


class StopWaitingChanges(Action, frozen=True, tag="StopWaitingChanges"):
    """A restored or recovered cluster cannot know which of them were rolled back, cancelled or rejected."""

    since_version: ClassVar[int] = 3

    def apply(self, state: State, index: int, by: Signature) -> None:
        reason = fact("cluster.restored")
        for _, canary in sorted(state[canaries.RUNNING].items()):
            canaries.end(state, canary, "inconclusive", reason, by)
        schedules.pause(state, state[schedules.SCHEDULED].keys(), by, reason)
        # `approvals.outdate` would drop closed ones to make room, and each must be there to propose again.
        for name, proposal in list(state[PROPOSALS].items()):
            if proposal.state == "open":
                state.set(PROPOSALS, name, replace(proposal, state="outdated", reason=reason))


class AcceptRestores(Action, frozen=True, tag="AcceptRestores"):
    since_version: ClassVar[int] = 3

    def apply(self, state: State, index: int, by: Signature) -> None:
        if not state[RESTORES]:
            raise Conflict("No restore is waiting for confirmation.")
        for cluster_id in sorted(state[RESTORES]):
            state.set(RESTORES, cluster_id, None)
        state.audit(by, "cluster.confirm_restore", state.summary.cluster_id)


def restored_revisions(state: State) -> dict[str, int]:
    """Of the unconfirmed restores. Any thread may ask, since a copy is made in one step."""
    return {cluster_id: restore.revision for cluster_id, restore in state[RESTORES].copy().items()}


def edit_count(state: State) -> int:
    """Rises with each change that calls for a backup. It differs between nodes, and any thread may ask."""
    edits = state.edits.copy()
    return state.summary.revision + sum(count for kind, count in edits.items() if kind not in ROUTINE_KINDS)
