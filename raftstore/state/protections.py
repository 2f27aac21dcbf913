"""Protected prefixes, under which a change needs a comment, other people's approval, or a rollout."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import ClassVar

import msgspec

from raftstore.model.api.canaries import CanaryOptions
from raftstore.model.errors import ApprovalRequired, Invalid, NotFound, RolloutRequired
from raftstore.model.flags.edits import FlagEdit
from raftstore.model.keys import is_under, prefixes_of
from raftstore.model.protections import Protection, is_as_careful, rollout_fields, strictest
from raftstore.model.schemas import marks_of
from raftstore.state.actions import ABSENT, Action, check_if_version
from raftstore.state.documents import KeyOp, Signature
from raftstore.state.keys import WriteKeys
from raftstore.state.schedules import SCHEDULED, pause, switches_flag_off
from raftstore.state.schemas import SCHEMAS
from raftstore.state.state import State, Table


class ProtectionRecord(Protection, frozen=True):
    @property
    def version(self) -> str:
        """`apply` compares it with a command's `if_version`, so its form never changes."""
        version = f"{self.approvals}c" if self.comment_required else str(self.approvals)
        if self.rollout:
            version += "r" + sha256(msgspec.msgpack.encode(rollout_fields(self.rollout))).hexdigest()[:8]
        return version


PROTECTIONS = Table("protection", ProtectionRecord)


class SetProtection(Action, frozen=True, tag="SetProtection"):
    """None removes it. `if_version` is that of the one that it replaces, or "none"."""

    since_version: ClassVar[int] = 2

    prefix: str
    protection: ProtectionRecord | None
    if_version: str | None = None

    def apply(self, state: State, index: int, by: Signature) -> None:
        prefix, new = self.prefix, self.protection
        if (old := state[PROTECTIONS].get(prefix)) is None and new is None:
            raise no_such_protection(prefix)
        check_if_version(f"The protection of {prefix!r}", self.if_version, old.version if old else ABSENT)
        state.set(PROTECTIONS, prefix, new)
        if new is None:
            state.audit(by, "protection.delete", prefix)
            return
        state.audit(by, "protection.put", prefix, new.as_fact())
        for name in sorted(state[SCHEDULED], key=int):
            change = state[SCHEDULED][name]
            needed = approvals_for(state, [change.op], edit=change.edit)
            if is_under(change.op.key, prefix) and len(change.by.approved_by) < needed:
                pause(state, {name}, by)


def needed_for(state: State, ops: Iterable[KeyOp]) -> Protection:
    """The strictest of the protections over these keys."""
    protections = state[PROTECTIONS]
    found = {
        prefix: each for op in ops for prefix in prefixes_of(op.key) if (each := protections.get(prefix))
    }
    return strictest([found[prefix] for prefix in sorted(found)])


def skipping_rollout(
    state: State, ops: Sequence[KeyOp], rollout: CanaryOptions | None = None, edit: FlagEdit | None = None
) -> KeyOp | None:
    """The first operation that lacks the rollout which its protections require. Only this decides that."""
    if not needed_for(state, ops).rollout:
        return None
    required = [(op, each) for op in ops if (each := needed_for(state, [op]).rollout)]
    # Where no protection names a split, it is that of any protected key, since all keys must share one.
    splits = {each.by or _declared_split(state, op.key) for op, each in required}
    split = (rollout and rollout.by) or _declared_split(state, ops[0].key)
    for op, each in required:
        is_split_alike = split == each.by if each.by else split in splits
        is_rolled_out = rollout and op.value is not None and is_split_alike and is_as_careful(rollout, each)
        # Any other edit may find the flag switched on by the time that it takes effect.
        is_switch_off = edit.op == "off" if edit else switches_flag_off(state, op)
        if not (is_rolled_out or is_switch_off):
            return op
    return None


def skipped_by(state: State, action: Action, ops: Sequence[KeyOp]) -> KeyOp | None:
    """The same for an action. Undoing the latest change only brings back what everyone had before."""
    if isinstance(action, WriteKeys) and action.revert == "undo":
        return None
    return skipping_rollout(state, ops, _rollout_of(action), action.flag_edit(state))


def approvals_for(
    state: State, ops: Sequence[KeyOp], rollout: CanaryOptions | None = None, edit: FlagEdit | None = None
) -> int:
    """For a change that is under way. An approval takes the place of a required rollout."""
    return needed_for(state, ops).approvals or (1 if skipping_rollout(state, ops, rollout, edit) else 0)


def check_allowed(
    state: State, action: Action, ops: list[KeyOp], by: Signature, *, is_proposal: bool
) -> None:
    """Refuses a change that lacks what the protections over its keys ask for."""
    needed = needed_for(state, ops)
    # A proposal is for what cannot be rolled out. One that starts a rollout can start the required one.
    is_excused = by.is_emergency or (is_proposal and not _rollout_of(action))
    if needed.rollout and not is_excused and (op := skipped_by(state, action, ops)):
        raise _rollout_required(op.key, needed.approvals, needed.rollout, _can_roll_out(action, ops))
    if needed.approvals and not (is_proposal or by.is_emergency):
        key = next(op.key for op in ops if needed_for(state, [op]).approvals)
        raise ApprovalRequired(
            f"The key {key!r} is protected, so another person must approve this change. Propose it instead.",
            key=key,
            approvals=needed.approvals,
            option="propose",
        )
    if needed.comment_required and not by.comment.strip():
        key = next(op.key for op in ops if needed_for(state, [op]).comment_required)
        raise Invalid(f"A change to {key!r} needs a comment that says why.", key=key, field="comment")


def _rollout_of(action: Action) -> CanaryOptions | None:
    """The action that starts one imports this module, so it cannot be named here."""
    return getattr(action, "rollout", None)


def _declared_split(state: State, key: str) -> str:
    return marks_of(state[SCHEMAS].get(key)).by or "id"


def _can_roll_out(action: Action, ops: list[KeyOp]) -> bool:
    """Including or excluding someone is meant for them, not for a share of the visitors."""
    is_plain = isinstance(action, WriteKeys) and not (
        action.ttl_ms or action.revert or (action.edit and action.edit.names_people)
    )
    return bool(is_plain or _rollout_of(action)) and all(op.value is not None for op in ops)


def _rollout_required(
    key: str, approvals: int, rollout: CanaryOptions, can_roll_out: bool
) -> RolloutRequired:
    if can_roll_out:
        way = f"{'Propose' if approvals else 'Start'} one that is at least as careful."
        way += " Without one, the change needs an approval or an emergency."
    else:
        way = "This change cannot be rolled out, so it needs an approval or an emergency."
    return RolloutRequired(
        f"The key {key!r} is protected, so a new value needs {Protection(rollout=rollout).describe()}. {way}",
        key=key,
        rollout=rollout_fields(rollout),
        approvals=approvals,
        option="canary" if can_roll_out else "propose",
    )


def no_such_protection(prefix: str) -> NotFound:
    return NotFound(f"The prefix {prefix!r} has no protection of its own.")
