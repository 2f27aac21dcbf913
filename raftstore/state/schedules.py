"""Changes that wait for their time. Each is named by the log index of its command."""

from collections.abc import Sequence

from msgspec.structs import replace

from raftstore.model.errors import NotFound, StoreError
from raftstore.state import secrets
from raftstore.state.accounts import ACCOUNTS
from raftstore.state.actions import Action
from raftstore.state.documents import SEALED, KeyOp, RevisionNote, Signature
from raftstore.state.keys import check_key_revision, write_revision
from raftstore.state.state import State
from raftstore.state.timers import Timer, timer_table


class Scheduled(Timer, frozen=True):
    """One that has failed stays, with its `failure`, until it is dismissed."""

    op: KeyOp
    ttl_ms: int | None
    if_revision: int | None
    by: Signature
    failure: str = ""

    @property
    def is_waiting(self) -> bool:
        return not self.failure

    @property
    def waiting_op(self) -> KeyOp:
        return self.op

    def fire(self, state: State, name: str, sealed: secrets.Sealed) -> None:
        try:
            self.check_still_allowed(state, state.summary.time_ms)
            check_key_revision(state, self.op.key, self.if_revision)
        except StoreError as error:
            state.set(SCHEDULED, name, replace(self, failure=error.detail))
        else:
            op = secrets.as_stored(state, self.op, sealed)
            state.set(SCHEDULED, name, None)
            write_revision(state, [op], self.by, self.ttl_ms, RevisionNote("scheduled"))

    def check_still_allowed(self, state: State, time_ms: int) -> None:
        """Its failure is stored, so the wording of these errors is part of the digest."""
        author, op = self.by.author, self.op
        if not self.by.stamp:
            return
        account = state[ACCOUNTS].get(author)
        if account is None or account.created > self.by.stamp or not account.is_valid(time_ms):
            raise StoreError(f"{author} has been revoked, deactivated or has expired.")
        if not account.rights.may_write(op.key) or (op.secret is False and not account.rights.sees_secrets):
            raise StoreError(f"{author} no longer has the right to make this change to {op.key!r}.")


SCHEDULED = timer_table("scheduled", Scheduled)


class Schedule(Action, frozen=True, tag="Schedule"):
    op: KeyOp
    schemas_stamp: int
    due_ms: int
    ttl_ms: int | None = None
    if_revision: int | None = None

    def is_stale(self, state: State) -> bool:
        return self.schemas_stamp != state.summary.schemas_stamp or secrets.is_outdated(state, [self.op])

    def carried(self) -> Sequence[KeyOp]:
        return (self.op,)

    def changes(self, state: State) -> list[KeyOp]:
        return [self.op]

    def apply(self, state: State, index: int, by: Signature) -> int:
        # Whatever the key is by then, a value that was written as a secret stays one.
        op = replace(self.op, secret=True) if self.op.value and self.op.value.startswith(SEALED) else self.op
        state.set(SCHEDULED, str(index), Scheduled(self.due_ms, op, self.ttl_ms, self.if_revision, by))
        state.summary.schedule_stamp = index
        state.audit(by, "schedule.create", op.key, f"id {index}")
        return index


class Unschedule(Action, frozen=True, tag="Unschedule"):
    id: str

    def apply(self, state: State, index: int, by: Signature) -> None:
        if (change := state[SCHEDULED].get(self.id)) is None:
            raise no_such_scheduled(self.id)
        state.set(SCHEDULED, self.id, None)
        state.audit(by, "schedule.cancel", change.op.key, f"id {self.id}")


def no_such_scheduled(name: str) -> NotFound:
    return NotFound(f"There is no scheduled change {name[:40]!r}. It may have been applied.")
