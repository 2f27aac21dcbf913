"""Turns a state into the first of a new cluster: an empty one, a backup's or a survivor's."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from raftstore.model.limits import MAX_REVISION
from raftstore.raft.log import Entry, Position
from raftstore.raft.membership import Member, Membership
from raftstore.state import approvals, locks, machine
from raftstore.state.accounts import AccountRecord, SetAccount
from raftstore.state.actions import Action
from raftstore.state.commands import Command, encode_command
from raftstore.state.documents import OPERATOR, Keyring, Summary
from raftstore.state.history import Note
from raftstore.state.state import State
from raftstore.state.upgrades import RaiseVersion
from raftstore.state.versions import LATEST_VERSION
from raftstore.storage.errors import Damage
from raftstore.storage.wal import Wal

# Added by a restore or a recovery, so that none of the old cluster's revisions, tokens or ids is used again.
REVISION_JUMP = 1_000_000_000
# Faster than any cluster writes. From the start of 2026, it takes 44 years to use half of all revisions.
REVISIONS_PER_MS = 100
CLOCK_EPOCH_MS = 1_767_225_600_000


class Origin(NamedTuple):
    """The new cluster's id, its first members, and when it begins."""

    cluster_id: str
    members: Membership
    time_ms: int
    version: int = LATEST_VERSION

    def found(self, state: State, actions: Iterable[Action]) -> None:
        summary = state.summary
        if self.version > summary.version:
            actions = [RaiseVersion(self.version), *actions]
        term = summary.position.term + 1
        data = (encode_command(Command(action, OPERATOR), self.version) for action in actions)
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
        summary.ancestors += (summary.cluster_id,)
        self.found(state, [Note(event, summary.cluster_id)])
        generation, (term, index) = len(summary.ancestors), summary.position
        summary.revision = summary.floor_revision = self._past(summary.revision, generation)
        summary.lock_token = self._past(summary.lock_token, generation)
        # Proposals, canaries and scheduled changes are named by their log index.
        summary.position = Position(term, self._past(index, generation))
        locks.drop_grants(state)
        approvals.close_outdated(state)

    def _past(self, number: int, generation: int) -> int:
        """Past all that the lost cluster, or another that was made from the same backup, can have counted to.

        The clock sets two restores of one backup apart. Each generation starts one jump further from it, so
        that it still decides for a cluster that was itself restored a moment ago.
        """
        by_clock = (self.time_ms - CLOCK_EPOCH_MS) * REVISIONS_PER_MS + generation * REVISION_JUMP
        return max(number + REVISION_JUMP, min(by_clock, MAX_REVISION // 2))


class Charter(Struct, frozen=True):
    """All that makes a new cluster. Every founding member works out the same first state from it."""

    origin: Origin
    label: str
    keyring: Keyring
    accounts: dict[str, AccountRecord]

    def names(self, member: Member) -> bool:
        return self.origin.members.get(member.id) is not None

    def first_state(self) -> State:
        state = State(Summary("", self.label, Membership(), self.keyring))
        self.origin.found(state, [SetAccount(*account, 0, "create") for account in self.accounts.items()])
        return state


def _apply(state: State, entries: list[Entry]) -> None:
    for entry in entries:
        state.summary.position = Position(entry.term, state.summary.position.index + 1)
        machine.apply(state, state.summary.position.index, entry)
