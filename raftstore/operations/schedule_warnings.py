"""Tells a writer what becomes of the scheduled changes and the canaries of their keys."""

from datetime import timedelta

from msgspec.structs import replace

from raftstore.model.api.keys import WILL_BE_PAUSED, WILL_BE_REPLACED, WILL_END_CANARY
from raftstore.model.clock import wall_ms
from raftstore.model.keys import is_under_any
from raftstore.model.times import show_duration
from raftstore.model.wording import joined, some_of
from raftstore.operations.core.attempt import Plan
from raftstore.state.accounts import present_rights
from raftstore.state.canaries import RUNNING
from raftstore.state.canary_actions import StartCanary
from raftstore.state.documents import KeyOp
from raftstore.state.keys import WriteKeys
from raftstore.state.schedules import SCHEDULED, SCHEDULED_FOR, Scheduled, dependents, switches_flag_off
from raftstore.state.state import State

MAX_LISTED = 5


def warning_of(state: State, plan: Plan) -> str | None:
    """The same before the write is applied and after it, so that a dry run says it too."""
    if state[SCHEDULED_FOR] and isinstance(plan.action, WriteKeys):
        return _with_schedules(state, plan.action, plan.warning)
    return plan.warning


def warn_of_canaries(state: State, plan: Plan) -> Plan:
    """Call it before the write, which ends them. Restoring a prefix has its own warning."""
    write = WriteKeys(list(plan.action.carried()), 0) if isinstance(plan.action, StartCanary) else plan.action
    if not isinstance(write, WriteKeys) or write.tried or write.revert == "restore":
        return plan
    values = {op.key: op.value for op in write.ops}

    def is_changed(key: str) -> bool:
        is_named = key in values or is_under_any(key, write.clear)
        return is_named and (key in state.keys.records or values.get(key) is not None)

    found = (next(filter(is_changed, canary.keys), None) for canary in state[RUNNING].copy().values())
    if keys := ", ".join(map(repr, sorted(filter(None, found)))):
        return replace(plan, warning=joined(plan.warning, f"{WILL_END_CANARY} {keys}."))
    return plan


def warn_of_dependents(state: State, plan: Plan, validated_with: tuple[str, ...]) -> Plan:
    """Call it before the write. It names no key, since the writer may not be allowed to see those."""
    names = {name for op in plan.action.carried() for name in dependents(state, op.key)} - {*validated_with}
    ids = some_of([f"id {name}" for name in sorted(names, key=int)], MAX_LISTED)
    warning = f"This pauses the scheduled changes whose validators have read it: {ids}."
    return replace(plan, warning=joined(plan.warning, warning)) if names else plan


def _with_schedules(state: State, write: WriteKeys, warning: str | None) -> str | None:
    scheduled_for = state[SCHEDULED_FOR]
    keys = list(scheduled_for) if write.clear else []
    ops = {key: KeyOp(key, None) for key in keys if is_under_any(key, write.clear)}
    ops |= {op.key: op for op in write.ops if op.key in scheduled_for}
    paused, replacing = [], []
    for op in ops.values():
        is_pausing = write.may_switch_off and switches_flag_off(state, op)
        for name in scheduled_for.get(op.key, ()):
            if (change := state[SCHEDULED].get(name)) is None or change.failure:
                continue
            if is_pausing:
                paused.append((name, change))
            # One that expects a revision fails instead, unless it expects no key and this is a delete.
            elif (
                change.is_waiting
                and not change.edit
                and change.if_revision in (None, 0 if op.value is None else None)
                and present_rights(state, change.by, change.due_ms)
            ):
                replacing.append((name, change))
    return joined(
        warning,
        f"{WILL_BE_PAUSED}: {_listed(paused)}." if paused else None,
        f"{WILL_BE_REPLACED}: {_listed(replacing)}." if replacing else None,
    )


def _listed(changes: list[tuple[str, Scheduled]]) -> str:
    ordered = sorted(changes, key=lambda pair: (pair[1].due_ms, int(pair[0])))
    return some_of([f"id {name} ({each.op.key!r} {_due_in(each)})" for name, each in ordered], MAX_LISTED)


def _due_in(change: Scheduled) -> str:
    """Not a time of day, since the reader's zone is not known here."""
    minutes = round((change.due_ms - wall_ms()) / 60_000)
    return f"in {show_duration(timedelta(minutes=minutes))}" if minutes > 0 else "due now"
