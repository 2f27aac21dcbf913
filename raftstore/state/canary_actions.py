"""Starting, advancing and ending canaries. Reports stay in the leader's memory, and only sums are logged."""

from collections.abc import Iterable, Sequence
from typing import Annotated, ClassVar, Self

from msgspec.structs import replace

from raftstore.model.api.canaries import DEFAULT_MAX_SLOWDOWN, CanaryOptions, CanaryState
from raftstore.model.api.reports import CanaryCounts
from raftstore.model.errors import Conflict, TooLarge
from raftstore.model.facts import Fact, Text, fact
from raftstore.model.flags.edits import FlagEdit
from raftstore.model.limits import MAX_RUNNING_CANARIES, MAX_RUNNING_CANARIES_EACH
from raftstore.model.since import Since
from raftstore.state import accounts, imports, protections, schedules, secrets, versions
from raftstore.state.actions import Action
from raftstore.state.canaries import (
    CANARIES,
    CANARY_OF,
    RUNNING,
    CanaryRecord,
    end,
    find_running,
    make_way,
    running,
)
from raftstore.state.documents import KeyOp, Signature
from raftstore.state.keys import WriteKeys
from raftstore.state.puts import PutAction, for_later
from raftstore.state.revisions import TEMPORARIES, check_key_revision, write_revision
from raftstore.state.state import State


class StartCanary(PutAction, frozen=True, tag="StartCanary"):
    """`percent` is that of its first step. `conditions` is the planned write without its operations."""

    since_version: ClassVar[int] = 2

    percent: float
    duration_ms: int
    min_requests: int
    if_revision: int | None = None
    more_ops: Annotated[tuple[KeyOp, ...], Since(3)] = ()
    later_steps: Annotated[tuple[float, ...], Since(3)] = ()
    split_by: Annotated[str, Since(3)] = ""
    max_slowdown: Annotated[float, Since(3)] = DEFAULT_MAX_SLOWDOWN
    conditions: Annotated[WriteKeys | None, Since(3)] = None

    @property
    def steps(self) -> tuple[float, ...]:
        return self.percent, *self.later_steps

    @property
    def rollout(self) -> CanaryOptions:
        return options_of(self)

    def carried(self) -> Sequence[KeyOp]:
        return self.op, *self.more_ops

    def with_ops(self, ops: Sequence[KeyOp]) -> Self:
        return replace(self, op=ops[0], more_ops=tuple(ops[1:]))

    def flag_edit(self, state: State) -> FlagEdit | None:
        return self.conditions.edit if self.conditions else None

    def as_template(self) -> Self:
        return replace(
            PutAction.as_template(self), conditions=self.conditions and self.conditions.as_template()
        )

    def changes(self, state: State) -> list[KeyOp]:
        check_key_revision(state, self.op.key, self.if_revision)
        if self.conditions:
            self.conditions.changes(state)
        key = next((op.key for op in self.carried() if op.key in state[TEMPORARIES]), None)
        if key and state.summary.version >= versions.CANARIES_NEED_LASTING_VALUES:
            raise Conflict(
                f"{key!r} has a temporary change. Its end would stop the rollout, and a promotion would "
                "cancel that end. Wait for it, end it now or make it permanent."
            )
        if len(self._others(state)) >= MAX_RUNNING_CANARIES:
            raise TooLarge(f"At most {MAX_RUNNING_CANARIES} canaries can run at once. End one first.")
        return list(self.carried())

    def _others(self, state: State) -> list[CanaryRecord]:
        """The running canaries that it does not replace."""
        keys = {op.key for op in self.carried()}
        return [each for each in state[RUNNING].values() if keys.isdisjoint(each.keys)]

    def check_share(self, state: State, by: Signature) -> None:
        """No account but an administrator's may take all the places."""
        rights = accounts.present_rights(state, by, state.summary.time_ms)
        if state.summary.version < versions.ACCOUNTS_HAVE_SHARES or (rights and rights.admin):
            return
        own = sum(each.by.author == by.author for each in self._others(state))
        if own >= MAX_RUNNING_CANARIES_EACH:
            raise TooLarge(
                f"One account can run {MAX_RUNNING_CANARIES_EACH} canaries at once. End one first."
            )

    def terms(self, state: State) -> Fact:
        split = fact("canary.split", by=self.split_by) if self.split_by not in ("", "id") else None
        is_usual = self.max_slowdown == DEFAULT_MAX_SLOWDOWN
        slowdown = None if is_usual else fact("canary.max_slowdown", times=self.max_slowdown)
        terms = {"duration_ms": self.duration_ms, "min_requests": self.min_requests}
        if self.later_steps:
            return fact("canary.steps", split, slowdown, steps=list(self.steps), **terms)
        return fact("canary.terms", split, slowdown, percent=self.percent, **terms)

    def apply(self, state: State, index: int, by: Signature) -> int:
        ops, summary = [for_later(state, op) for op in self.changes(state)], state.summary
        self.check_share(state, by)
        make_way(state, keys := [op.key for op in ops], by)
        options = self.percent, self.duration_ms, self.min_requests
        canary = CanaryRecord(
            summary.time_ms + self.duration_ms, index, ops[0], *options, by, summary.revision
        )
        canary = replace(
            canary,
            later_steps=self.later_steps,
            split_by=self.split_by,
            max_slowdown=self.max_slowdown,
            imported=self.conditions.imported if self.conditions else {},
        )
        state.set(CANARIES, keys[0], canary.with_ops(ops))
        summary.schedule_stamp = index
        state.audit(by, "canary.start", keys[0], self.terms(state), keys)
        return index


class StepCanary(Action, frozen=True, tag="StepCanary"):
    """The leader stores its results so far, and starts the clock of `step`.

    That is the next step or, to give it its whole time again, the current one. Without `step`, it only
    stores the results. A late one does nothing.
    """

    since_version: ClassVar[int] = 3

    key: str
    id: int
    results: CanaryCounts
    step: int | None = None
    saved: bytes = b""

    def apply(self, state: State, index: int, by: Signature) -> None:
        if (canary := running(state, self.key)) is None or canary.id != self.id:
            return
        if self.step == canary.step + 1 and canary.later_steps:
            percent, *later = canary.later_steps
            earlier = *canary.earlier_steps, canary.percent
            canary = replace(canary, earlier_steps=earlier, percent=percent, later_steps=tuple(later))
            reached = fact("canary.step", step=canary.step, steps=len(canary.steps), percent=percent)
            state.audit(by, "canary.step", canary.op.key, reached, canary.keys)
        if self.step == canary.step:
            now_ms = state.summary.time_ms
            due_ms, elapsed_ms = now_ms + canary.duration_ms, now_ms - canary.started_ms
            canary = replace(canary, due_ms=due_ms, elapsed_ms=elapsed_ms, is_due=False)
        if self.step in (None, canary.step):
            state.set(CANARIES, canary.op.key, replace(canary, results=self.results, saved=self.saved))


class StopCanary(Action, frozen=True, tag="StopCanary"):
    """Someone rolls it back."""

    since_version: ClassVar[int] = 2

    key: str
    id: int

    def apply(self, state: State, index: int, by: Signature) -> None:
        canary = find_running(state, self.key, self.id)
        end(state, canary, "rolled_back", fact("canary.stopped", by=by.person or by.author), by)


class PromoteCanary(PutAction, frozen=True, tag="PromoteCanary"):
    """Someone promotes it before its verdict. It carries the values, planned anew as their own write."""

    since_version: ClassVar[int] = 2
    is_deferred: ClassVar[bool] = False

    id: int
    more_ops: Annotated[tuple[KeyOp, ...], Since(3)] = ()
    amendments: Annotated[int, Since(3)] = 0

    def carried(self) -> Sequence[KeyOp]:
        return self.op, *self.more_ops

    def with_ops(self, ops: Sequence[KeyOp]) -> Self:
        return replace(self, op=ops[0], more_ops=tuple(ops[1:]))

    def may_make_secret(self) -> Iterable[str]:
        return [op.key for op in self.carried() if op.secret]

    def changes(self, state: State) -> list[KeyOp]:
        if find_running(state, self.op.key, self.id).amendments != self.amendments:
            raise Conflict("A flag of this canary has been edited meanwhile. Promote it again.")
        return list(self.carried())

    def terms(self, state: State) -> Fact:
        return fact("canary.skips_verdict")

    def apply(self, state: State, index: int, by: Signature) -> None:
        ops, canary = self.changes(state), find_running(state, self.op.key, self.id)
        reason = fact("canary.promoted_early", by=by.person or by.author)
        by = replace(by, comment=by.comment or canary.by.comment)
        _promote(state, canary, ops, reason, by)


class JudgeCanary(Action, frozen=True, tag="JudgeCanary"):
    """The leader's verdict, which needs no approval. A canary that has ended already only gets the counts."""

    since_version: ClassVar[int] = 2
    # A promotion may make its key secret.
    is_barrier: ClassVar[bool] = True

    key: str
    id: int
    verdict: CanaryState
    reason: Text
    counts: CanaryCounts
    ciphertexts: dict[bytes, bytes] = {}
    quote: str = ""
    # It rests only on the reports of tokens with the report permission.
    is_permitted: Annotated[bool, Since(3)] = False

    def apply(self, state: State, index: int, by: Signature) -> None:
        secrets.note_decrypted(state, index, self.ciphertexts)
        if (canary := state[CANARY_OF].get(self.key)) is None or canary.id != self.id or canary.counts:
            return
        canary = replace(canary, counts=self.counts)
        if canary.state != "running":
            state.set(CANARIES, canary.op.key, canary)
        elif self.verdict != "promoted":
            end(state, replace(canary, quote=self.quote), self.verdict, self.reason, by)
        elif reason := obstacle(state, canary):
            end(state, canary, "inconclusive", reason, by)
        # If a protection has just begun to require the rollout, the leader judges it anew.
        elif self.is_permitted or not required_keys(state, canary):
            ops = [secrets.as_stored(state, op, self.ciphertexts) for op in canary.ops]
            _promote(state, canary, ops, self.reason, canary.by)


def options_of(canary: StartCanary | CanaryRecord) -> CanaryOptions:
    seconds = canary.duration_ms / 1000
    return CanaryOptions(
        None, seconds, canary.min_requests, canary.steps, canary.split_by, canary.max_slowdown
    )


def required_keys(state: State, canary: CanaryRecord) -> list[str]:
    """Those of its keys for which a protection requires a rollout. An emergency is exempt."""
    if canary.by.is_emergency or not state[protections.PROTECTIONS]:
        return []
    return [op.key for op in canary.ops if protections.needed_for(state, [op]).rollout]


def needs_approval(state: State, canary: CanaryRecord) -> bool:
    """Whether it runs under a protection that asks for more approvals than it started with."""
    by, needed = canary.by, protections.approvals_for(state, canary.ops, options_of(canary))
    return canary.state == "running" and not by.is_emergency and len(by.approved_by) < needed


def obstacle(state: State, canary: CanaryRecord) -> Fact | None:
    lost = accounts.lost_permission(state, canary.by, canary.ops, state.summary.time_ms)
    if lost and canary.more_ops:  # its readers may not be allowed to know of the key that it names
        return fact("canary.not_allowed", author=canary.by.author)
    if lost or not needs_approval(state, canary):
        return lost
    return fact(
        "canary.unapproved" if protections.needed_for(state, canary.ops).approvals else "canary.too_fast"
    )


def _promote(state: State, canary: CanaryRecord, ops: list[KeyOp], reason: Text, by: Signature) -> None:
    state.set(CANARIES, canary.op.key, None)  # or its own write would roll it back
    write_revision(state, ops, by)
    if canary.imported:
        imports.record(state, canary.imported, ops)
    schedules.pause_switched_off(state, ops, by)
    promoted = replace(canary.with_ops(ops), promoted_revision=state.summary.revision)
    end(state, promoted, "promoted", reason, by)
