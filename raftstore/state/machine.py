"""Applies one committed entry to the state: decode it, recall its receipt, check its guards, dispatch."""

from raftstore.model.errors import Conflict, StoreError
from raftstore.raft.log import Entry
from raftstore.raft.membership import Membership
from raftstore.state import accounts, approvals, follow_up, people, schedules, secrets, timers, webhooks
from raftstore.state.actions import Stale
from raftstore.state.commands import Command, decode_command
from raftstore.state.documents import Receipt, Summary
from raftstore.state.state import State

RECEIPT_MS = 600_000
# Past this many receipts, those older than a minute make room.
CROWDED_RECEIPTS = 100_000
CROWDED_RECEIPT_MS = 60_000

# A revision, or for a scheduled change its id.
Outcome = int | StoreError | Stale


def apply(state: State, index: int, entry: Entry, decoded: Command | None = None) -> Outcome:
    """The caller moves `summary.position`, once for all the entries that it applies together."""
    summary = state.summary
    if entry.time_ms > summary.time_ms:
        summary.time_ms = entry.time_ms
        _forget_old_receipts(state)
    elif entry.time_ms < summary.time_ms and entry.data:
        timers.step_back(state, entry.time_ms)
    if entry.members is not None:
        _set_members(summary, entry.members)
    if not entry.data:
        return summary.revision
    command = decoded or decode_command(entry.data)
    action, by = command.action, command.by
    if command.receipt_key and (first := recall(state, command.receipt_key, command.fingerprint)) is not None:
        return first
    # A membership has taken effect already. Its leader checked the guards before appending it.
    if entry.members is None and is_stale(state, command):
        secrets.note_still_secret(state, action.carried())
        return Stale()
    outcome: Outcome
    row_count = len(state.delta.rows)
    if by.person_id:
        people.remember_name(state, by)
    try:
        number = approvals.carry_out(
            state, index, action, by, command.is_proposal, command.approves, command.notes
        )
        outcome = summary.revision if number is None else number
    except Stale:
        return Stale()
    except StoreError as error:
        outcome = error.with_traceback(None)
    finally:
        secrets.note_still_secret(state, action.carried())
        if state[schedules.DEPENDENTS] and not action.fires_timers:
            schedules.pause_unvalidated(state, state.delta.rows[row_count:], command.validated_with, by)
        if state.audit_events or action.fires_timers:
            follow_up.after_entry(state, action, by)
            webhooks.keep_notices(state)
    if command.receipt_key:
        kept = outcome if isinstance(outcome, int) else outcome.to_problem()
        steady_ms = summary.time_ms + summary.setback_ms
        state.remember(Receipt(index, command.receipt_key, command.fingerprint, steady_ms, kept))
    return outcome


def recall(state: State, receipt_key: bytes, fingerprint: bytes) -> int | StoreError | None:
    """The outcome of the first command with this idempotency key, if there was one."""
    if (receipt := state.receipts.get(receipt_key)) is None:
        return None
    if receipt.fingerprint != fingerprint:
        return Conflict(
            "This Idempotency-Key was already used for a different request, or to create a token. Use a new "
            "one.",
            revision=state.summary.revision,
        )
    return receipt.outcome if isinstance(receipt.outcome, int) else StoreError.from_problem(receipt.outcome)


def is_stale(state: State, command: Command) -> bool:
    return (
        accounts.has_changed(state, command.by)
        or command.action.is_stale(state)
        or (command.unchanged is not None and command.has_lost_guard(state))
    )


def _set_members(summary: Summary, members: Membership) -> None:
    summary.removed += tuple(old.id for old in summary.members.members if not members.get(old.id))
    summary.members = members


def _forget_old_receipts(state: State) -> None:
    order, summary = state.receipt_order, state.summary
    while order:
        keep_ms = CROWDED_RECEIPT_MS if len(order) > CROWDED_RECEIPTS else RECEIPT_MS
        if summary.time_ms + summary.setback_ms - order[0].time_ms <= keep_ms:
            return
        receipt = order.popleft()
        del state.receipts[receipt.key]
        summary.first_receipt = receipt.index + 1
