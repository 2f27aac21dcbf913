"""Turns a state into the first of a new cluster: an empty one, a backup's or a survivor's."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from raftstore.model.limits import MAX_REVISION
from raftstore.raft.log import Entry, Position
from raftstore.raft.membership import Member, Membership
from raftstore.state import locks, machine, workers
from raftstore.state.accounts import AccountRecord, SetAccount
from raftstore.state.actions import Action
from raftstore.state.backups import StopWaitingChanges
from raftstore.state.commands import Command
from raftstore.state.documents import OPERATOR, Keyring, Summary
from raftstore.state.history import Note
from raftstore.state.state import State
from raftstore.state.upgrades import RaiseVersion
from raftstore.state.versions import LATEST_VERSION, encode_command
from raftstore.storage.errors import Damage
from raftstore.storage.wal import Wal

# A restore or a recovery continues from a number that the clock gives, so that no revision, token or id of
# the old cluster is used again. If the clock is wrong, it adds this instead.
REVISION_JUMP = 1_000_000_000
# Faster than any cluster writes. From the start of 2026, it takes 44 years to use half of all revisions.
REVISIONS_PER_MS = 100
CLOCK_EPOCH_MS = 1_767_225_600_000
# Release 0.2.0 went one jump past the clock for each restore. This stays ahead of those.
CLOCK_OFFSET = 100 * REVISION_JUMP
# A clock that is further behind the old cluster's last entry is taken to be wrong.
MAX_CLOCK_LAG_MS = 60_000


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

    def restore(self, state: State, revoked: Iterable[SetAccount] = ()) -> None:
        self._succeed(state, "cluster.restore", *revoked)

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

    def _succeed(self, state: State, event: str, *actions: Action) -> None:
        summary = state.summary
        past = partial(self._past, is_clock_wrong=self.time_ms < summary.time_ms - MAX_CLOCK_LAG_MS)
        summary.ancestors += (summary.cluster_id,)
        self.found(state, [Note(event, summary.cluster_id), StopWaitingChanges(), *actions])
        summary.revision = summary.floor_revision = past(summary.revision)
        summary.lock_token = past(summary.lock_token)
        # Proposals, canaries and scheduled changes are named by their log index.
        summary.position = Position(summary.position.term, past(summary.position.index))
        locks.drop_grants(state)
        workers.count_reads_anew(state)

    def _past(self, number: int, *, is_clock_wrong: bool) -> int:
        """Past all that the lost cluster, or any other that was restored before now, can have counted to.

        Only the clock can order restores that know nothing of each other. A result that ran ahead of it could
        be undercut by the next restore of an older backup.
        """
        by_clock = min((self.time_ms - CLOCK_EPOCH_MS) * REVISIONS_PER_MS + CLOCK_OFFSET, MAX_REVISION // 2)
        if is_clock_wrong or by_clock <= number:
            return max(number + REVISION_JUMP, by_clock)
        return by_clock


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
