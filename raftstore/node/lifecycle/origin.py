"""Turns a state into the first of a new cluster: an empty one, a backup's or a survivor's."""

from collections.abc import Iterable
from typing import NamedTuple

from raftstore.raft.log import Entry, Position
from raftstore.raft.membership import Membership
from raftstore.state import commands, machine
from raftstore.state.commands import OPERATOR, Command, encode_command
from raftstore.state.state import State
from raftstore.storage.errors import Damage
from raftstore.storage.wal import Wal

# Added by a restore or a recovery, so that no revision that the lost cluster used is used again.
REVISION_JUMP = 1_000_000_000


class Origin(NamedTuple):
    """The new cluster's id, its first members, and when it begins."""

    cluster_id: str
    members: Membership
    time_ms: int

    def found(self, state: State, actions: Iterable[commands.Action]) -> None:
        summary = state.summary
        term, data = summary.position.term + 1, (encode_command(Command(each, OPERATOR)) for each in actions)
        _apply(state, [Entry(term, command, 0, self.time_ms) for command in data])
        summary.cluster_id, summary.members, summary.removed = self.cluster_id, self.members, ()

    def restore(self, state: State) -> None:
        self._succeed(state, "cluster.restore")

    def recover(self, state: State, wal: Wal) -> str | None:
        """Applies the whole log, since its uncommitted tail may be acknowledged. Returns any damage to it."""
        summary, damage = state.summary, None
        try:
            found = wal.recover(summary.position, summary.members)
        except Damage as error:
            damage = error.what
        else:
            if found.log.holds(summary.position):
                _apply(state, found.log.between(summary.position.index, found.log.last.index))
            # Past everything in the old log, which the node then discards as it starts.
            summary.position = Position(
                max(found.term, summary.position.term), max(found.log.last.index, summary.position.index)
            )
        self._succeed(state, "cluster.recover")
        return damage

    def _succeed(self, state: State, event: str) -> None:
        summary = state.summary
        self.found(state, [commands.Note(event, summary.cluster_id)])
        summary.revision = summary.floor_revision = summary.revision + REVISION_JUMP


def _apply(state: State, entries: list[Entry]) -> None:
    for entry in entries:
        state.summary.position = Position(entry.term, state.summary.position.index + 1)
        machine.apply(state, state.summary.position.index, entry)
