"""Changes that wait for their time. Each is named by the log index of its command."""

from collections.abc import Collection, Set
from typing import Annotated, ClassVar

from msgspec.structs import replace

from raftstore.model.errors import Conflict, Invalid, NotFound
from raftstore.model.facts import Fact, Text, fact
from raftstore.model.flags.edits import FlagEdit, edited
from raftstore.model.flags.rules import is_switched_off
from raftstore.model.schemas import marks_of
from raftstore.model.since import Since
from raftstore.state import accounts, secrets, versions
from raftstore.state.actions import Action, Stale
from raftstore.state.documents import KeyOp, RevisionNote, Row, Signature
from raftstore.state.puts import PutAction, for_later
from raftstore.state.revisions import TEMPORARIES, revision_mismatch, set_temporary, ttl_terms, write_revision
from raftstore.state.schemas import SCHEMAS, TARGETED_KEYS
from raftstore.state.state import Index, State
from raftstore.state.timers import Timer, first_due, timer_table


class Scheduled(Timer, frozen=True):
    """One that has failed stays, with its `failure`, until it is dismissed.

    With an `edit`, the value in `op` is only what it would have written when it was scheduled.
    """

    op: KeyOp
    ttl_ms: int | None
    if_revision: int | None
    by: Signature
    failure: Text = ""
    is_paused: Annotated[bool, Since(2)] = False
    edit: Annotated[FlagEdit | None, Since(3)] = None
    # Why the cluster has paused it, such as that the result of its edit was refused.
    refusal: Annotated[Text, Since(3)] = ""
    # The other keys that its validators have read.
    seen: Annotated[tuple[str, ...], Since(3)] = ()

    @property
    def is_waiting(self) -> bool:
        return not (self.failure or self.is_paused)

    @property
    def waiting_op(self) -> KeyOp:
        return self.op

    @property
    def has_own_entry(self) -> bool:
        return self.edit is not None

    def fire(self, state: State, name: str, ciphertexts: secrets.Ciphertexts) -> None:
        if failure := self.obstacle(state, state.summary.time_ms):
            self.fail(state, name, failure)
        else:
            op = secrets.as_stored(state, self.op, ciphertexts)
            state.set(SCHEDULED, name, None)
            write_revision(state, [op], self.by, self.ttl_ms, RevisionNote("scheduled"))

    def fail(self, state: State, name: str, failure: Fact) -> None:
        state.set(SCHEDULED, name, replace(self, failure=failure))
        if state.summary.version >= versions.FAILED_SCHEDULES_ARE_AUDITED:
            state.audit(self.by, "schedule.fail", self.op.key, fact("schedule.failed", failure, id=int(name)))
        pause(state, dependents(state, self.op.key, self.due_ms), self.by, _UNVALIDATED)

    def obstacle(self, state: State, time_ms: int) -> Fact | None:
        """Why it would fail at that time, as things stand."""
        lost = accounts.lost_permission(state, self.by, [self.op], time_ms)
        return lost or revision_mismatch(state, self.op.key, self.if_revision)


# By key, the names of its scheduled changes. A set is replaced whole, since other threads read it.
SCHEDULED_FOR = Index[frozenset[str]]()
# By key, the names of the scheduled changes whose validators have read it.
DEPENDENTS = Index[frozenset[str]]()
# The audit actions that change what a key will hold, without writing it.
_PLANNING = ("schedule.create", "schedule.resume", "temporary.keep")
_UNVALIDATED = fact("schedule.unvalidated")


def _index(state: State, name: str, old: Scheduled | None, new: Scheduled | None) -> None:
    if (change := old or new) and not (old and new):
        for index, keys in ((state[SCHEDULED_FOR], (change.op.key,)), (state[DEPENDENTS], change.seen)):
            for key in keys:
                if names := index.get(key, frozenset()) ^ {name}:
                    index[key] = names
                else:
                    del index[key]


SCHEDULED = timer_table("scheduled", Scheduled, _index)


class Schedule(PutAction, frozen=True, tag="Schedule"):
    due_ms: int
    ttl_ms: int | None = None
    if_revision: int | None = None
    edit: Annotated[FlagEdit | None, Since(3)] = None
    seen: Annotated[tuple[str, ...], Since(3, is_automatic=True)] = ()

    def changes(self, state: State) -> list[KeyOp]:
        return [self.op]

    def flag_edit(self, state: State) -> FlagEdit | None:
        return self.edit

    def terms(self, state: State) -> Fact:
        return _timing(self.due_ms, self.ttl_ms)

    def apply(self, state: State, index: int, by: Signature) -> int:
        op = for_later(state, self.op)
        change = Scheduled(self.due_ms, op, self.ttl_ms, self.if_revision, by, edit=self.edit, seen=self.seen)
        state.set(SCHEDULED, str(index), change)
        state.summary.schedule_stamp = index
        state.audit(by, "schedule.create", op.key, fact("id", id=index))
        return index


class FireEdit(Action, frozen=True, tag="FireEdit"):
    """Writes the leader's `value` for a scheduled edit, or pauses the edit with a `refusal`.

    With a new `way_back`, a temporary value stays temporary.
    """

    since_version: ClassVar[int] = 3
    fires_timers: ClassVar[bool] = True

    id: str
    key: str
    schemas_stamp: int
    key_revision: int
    value: bytes = b""
    way_back: bytes = b""
    refusal: str = ""

    def flag_edit(self, state: State) -> FlagEdit | None:
        return change.edit if (change := state[SCHEDULED].get(self.id)) else None

    def apply(self, state: State, index: int, by: Signature) -> None:
        due, summary = due_edit(state, state.summary.time_ms), state.summary
        guards = self.id, self.schemas_stamp, self.key_revision
        if not due or guards != (due[0], summary.schemas_stamp, state.keys.revision_of(self.key)):
            raise Stale
        change = due[1]
        if self.refusal:
            pause(state, {self.id}, by, self.refusal)
            return
        temporary = state[TEMPORARIES].get(self.key)
        replace(change, op=KeyOp(self.key, self.value)).fire(state, self.id, {})
        if temporary and self.way_back and self.id not in state[SCHEDULED]:
            set_temporary(state, self.key, replace(temporary, way_back=KeyOp(self.key, self.way_back)))


class PauseScheduled(Action, frozen=True, tag="PauseScheduled"):
    since_version: ClassVar[int] = 3

    id: str

    def apply(self, state: State, index: int, by: Signature) -> None:
        if (change := state[SCHEDULED].get(self.id)) is None:
            raise no_such_scheduled(self.id)
        if change.failure:
            raise Conflict(f"Scheduled change {self.id} has failed, so there is nothing to pause.")
        pause(state, {self.id}, by)


class Unschedule(Action, frozen=True, tag="Unschedule"):
    id: str

    def apply(self, state: State, index: int, by: Signature) -> None:
        if (change := state[SCHEDULED].get(self.id)) is None:
            raise no_such_scheduled(self.id)
        state.set(SCHEDULED, self.id, None)
        state.audit(by, "schedule.cancel", change.op.key, fact("id", id=int(self.id)))
        if change.is_waiting:
            pause(state, dependents(state, change.op.key, change.due_ms), by, _UNVALIDATED)


class ResumeScheduled(Action, frozen=True, tag="ResumeScheduled"):
    since_version: ClassVar[int] = 2

    id: str

    def to_approve(self, state: State) -> list[KeyOp]:
        change = state[SCHEDULED].get(self.id)
        return [change.op] if change and change.is_paused else []

    def flag_edit(self, state: State) -> FlagEdit | None:
        return change.edit if (change := state[SCHEDULED].get(self.id)) else None

    def terms(self, state: State) -> Fact:
        change = state[SCHEDULED][self.id]
        return fact("schedule.resumed", _timing(change.due_ms, change.ttl_ms), id=int(self.id))

    def apply(self, state: State, index: int, by: Signature) -> None:
        if (change := state[SCHEDULED].get(self.id)) is None:
            raise no_such_scheduled(self.id)
        if change.failure:
            raise Conflict(f"Scheduled change {self.id} has failed. Dismiss it, and schedule it again.")
        if change.is_paused:
            approved = replace(change.by, approved_by=by.approved_by, is_emergency=by.is_emergency)
            approved = replace(approved, skips_validators=change.by.skips_validators or by.skips_validators)
            state.set(SCHEDULED, self.id, replace(change, is_paused=False, by=approved, refusal=""))
            state.audit(by, "schedule.resume", change.op.key, fact("id", id=int(self.id)))


def due_edit(state: State, time_ms: int) -> tuple[str, Scheduled] | None:
    """The next timer with its name, if it is a scheduled edit and is due."""
    match first_due(state, time_ms):
        case (name, Scheduled() as change) if change.edit:
            return name, change
    return None


def result_of(state: State, key: str, edit: FlagEdit) -> bytes:
    """What a waiting edit would write now. Raises `Invalid`. Planners call it, and `apply` never does."""
    record = state.keys.records.get(key)
    if secrets.is_secret(state, key):
        raise Invalid(f"The key {key!r} has become secret. Give its whole value instead.")
    return edited(key, record.value if record else None, marks_of(state[SCHEMAS].get(key)), edit)


def switches_flag_off(state: State, op: KeyOp) -> bool:
    """Whether the write pauses its key's scheduled changes, which could switch the flag on again."""
    return (
        state.summary.version >= versions.FLAGS_PAUSE_SCHEDULES
        and state[TARGETED_KEYS].get(op.key, False)
        and is_switched_off(op.value or b"")
    )


def dependents(state: State, key: str, from_ms: int = 0) -> set[str]:
    """The waiting changes, due at that time or later, whose validators have read it. Any thread may ask."""
    changes = ((name, state[SCHEDULED].get(name)) for name in state[DEPENDENTS].get(key, ()))
    return {name for name, change in changes if change and change.is_waiting and change.due_ms >= from_ms}


def pause(state: State, names: Set[str], by: Signature, refusal: Text = "") -> None:
    """It also pauses the later changes that were validated with these."""
    while names:
        later: set[str] = set()
        for name in sorted(names, key=int):
            if (change := state[SCHEDULED][name]).is_waiting:
                state.set(SCHEDULED, name, replace(change, is_paused=True, refusal=refusal))
                state.audit(by, "schedule.pause", change.op.key, fact("id", id=int(name)))
                later |= dependents(state, change.op.key, change.due_ms)
        names, refusal = later, _UNVALIDATED


def pause_unvalidated(state: State, rows: list[Row], validated: Collection[str], by: Signature) -> None:
    """After an entry that wrote these rows. Only an application can tell if the other changes stay valid."""
    planned = [event.entry[1] for event in state.audit_events if event.entry[0] in _PLANNING]
    for key in (*(key for _, key, *_ in rows), *planned):
        pause(state, dependents(state, key).difference(validated), by, _UNVALIDATED)


def pause_switched_off(state: State, ops: list[KeyOp], by: Signature) -> None:
    """Call it when someone has written these keys, as opposed to a timer."""
    scheduled_for = state[SCHEDULED_FOR]
    for op in ops:
        if op.key in scheduled_for and switches_flag_off(state, op):
            pause(state, scheduled_for[op.key], by)


def _timing(due_ms: int, ttl_ms: int | None) -> Fact:
    return fact("schedule.due", ttl_terms(ttl_ms), due_ms=due_ms)


def no_such_scheduled(name: str) -> NotFound:
    return NotFound(f"There is no scheduled change {name[:40]!r}. It may have been applied.")
