"""A proposal as its readers see it: its state, and every outcome that it can have."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace
from sqlite_utils import Database

from raftstore.model.api.approvals import ApprovalComment, LaterChange, ProposalItem, ProposalState
from raftstore.model.clock import to_datetime, wall_ms
from raftstore.model.errors import Conflict, Invalid
from raftstore.model.facts import Fact, Text, describe, fact
from raftstore.model.flags.edits import keeps_timer
from raftstore.model.keys import only
from raftstore.model.schemas import marks_of
from raftstore.model.wording import joined
from raftstore.node.secrets.masking import Foreseen, Side, differences, op_of
from raftstore.operations.core.attempt import Attempt, Plan
from raftstore.operations.core.commit import reviewer
from raftstore.operations.core.paging import shown
from raftstore.operations.schedule_warnings import warning_of
from raftstore.state import accounts, approvals, protections, secrets
from raftstore.state.actions import Action
from raftstore.state.approvals import PROPOSALS, ProposalRecord
from raftstore.state.canary_actions import StartCanary
from raftstore.state.commands import decode_action
from raftstore.state.documents import KeyOp
from raftstore.state.follow_up import progress
from raftstore.state.keys import WriteKeys
from raftstore.state.people import is_same_person, name_of
from raftstore.state.revisions import TEMPORARIES
from raftstore.state.schedules import SCHEDULED, ResumeScheduled, Schedule, result_of
from raftstore.state.schemas import SCHEMAS
from raftstore.state.state import State
from raftstore.storage import history

# Approving one of these changes no key yet.
DEFERRED = (Schedule, ResumeScheduled, StartCanary)
SKIPS_ROLLOUT = "This skips the rollout that a protection requires. Your approval takes its place."
OVERDUE = "Its time has passed, so it takes effect as soon as it is approved."
CONDITIONAL = "It fails if the key is not at the expected revision when it is due."
PAUSED = "The scheduled change is paused."
LAPSED = f"{PAUSED} Too few of its approvals still count, so resuming it needs approval."


def action_of(proposal: ProposalRecord) -> Action:
    """As it was proposed. Its values have not been checked against the present schemas."""
    return decode_action(proposal.template).filled(proposal.ops, 0)


async def up_to_date(attempt: Attempt, proposal: ProposalRecord) -> ProposalRecord:
    """The stored record says that it is outdated only once somebody has tried to approve it."""
    if proposal.state != "open":
        return await attempt.read(partial(progress, proposal=proposal)) if proposal.is_waiting else proposal
    if edit := proposal.edit:
        revision, key = await attempt.revision(), proposal.ops[0].key
        try:
            value = await asyncio.to_thread(result_of, attempt.node.state, key, edit)
        except Invalid as error:
            return replace(proposal, state="outdated", reason=error.detail)
        proposal = replace(proposal, ops=[KeyOp(key, value)], revision=revision)
    reason = await attempt.read(partial(_why_outdated, proposal))
    return replace(proposal, state="outdated", reason=reason) if reason else proposal


def state_of(attempt: Attempt, proposal: ProposalRecord) -> ProposalState:
    return proposal.state if attempt.credentials.is_previous_release else proposal.outcome or proposal.state


def is_own(attempt: Attempt, proposal: ProposalRecord) -> bool:
    me = reviewer(attempt, proposal)
    if not me.identities:
        return (me.author, me.person) == (proposal.by.author, proposal.by.person)
    return is_same_person(attempt.node.state, me, proposal.by)


def item_of(
    attempt: Attempt, db: Database, name: str, proposal: ProposalRecord, changes: bool = True
) -> ProposalItem:
    """Pass the proposal as `up_to_date` gives it."""
    state, by, rejection = attempt.node.state, proposal.by, proposal.rejection
    is_open = state[PROPOSALS].get(name, proposal).state == "open"  # or outdated, and not closed yet
    me = reviewer(attempt, proposal)
    is_person = bool(me.identities)
    given = approvals.standing_approvals(state, proposal) if is_open else proposal.approvals
    started = state[SCHEDULED].get(str(proposal.started))
    reason = describe(proposal.reason)
    if started and started.is_paused and not started.failure:
        needed = protections.approvals_for(state, proposal.ops, edit=started.edit)
        reason = LAPSED if len(approvals.standing_approvals(state, proposal)) < needed else PAUSED
    item = ProposalItem(
        id=int(name),
        state=state_of(attempt, proposal),
        author=by.author,
        on_behalf_of=by.person,
        comment=by.comment,
        at=to_datetime(proposal.time_ms),
        **summary_of(proposal),
        keys=[op.key for op in proposal.ops],
        changes=[],
        approved_by=[name_of(each) for each in given],
        approval_comments=[ApprovalComment(name_of(each), each.comment) for each in given if each.comment],
        approvals_needed=approvals.approvals_needed(state, proposal) if is_open else len(given),
        may_review=is_person and approvals.may_review(state, attempt.principal.rights, proposal),
        is_own=is_own(attempt, proposal),
        has_approved=is_person and any(is_same_person(state, me, each) for each in given),
        revision=proposal.applied_revision or None,
        rejected_by=name_of(rejection) if rejection else "",
        reason=rejection.comment if rejection else reason,
        warning=proposal.warning or None,
        owner=proposal.owner,
        skip_validators=by.skips_validators,
        is_unowned=by.author.startswith("token:")
        and not (proposal.owner or accounts.names_people(state, by)),
    )

    def foresee(op: KeyOp) -> Foreseen:
        row = next(history.latest_rows(db, only(op.key), proposal.revision), None)
        was_secret = secrets.was_secret(state, op.key, history.revision_of(row[0] if row else 0))
        is_secret = secrets.stays_hidden(state, op, proposal.revision)
        return op.key, Side(row[2] if row else None, was_secret), Side(op.value, is_secret)

    if changes:
        item.changes, item.is_abridged = differences(map(foresee, proposal.ops), attempt.reveal)
        if proposal.state == "open":
            action = action_of(proposal)
            item.later = list(_later(attempt, proposal, action))
            item.warning = _warning(state, proposal, action)
            timed = state[SCHEDULED].get(action.id) if isinstance(action, ResumeScheduled) else action
            due_ms, ttl_ms = getattr(timed, "due_ms", None), getattr(timed, "ttl_ms", None)
            item.apply_at, item.ttl = to_datetime(due_ms) if due_ms else None, ttl_ms and ttl_ms / 1000
    return item


def summary_of(proposal: ProposalRecord) -> dict[str, Any]:
    summary = describe(proposal.summary)
    return {
        "summary": summary,
        "facts": proposal.summary if summary and isinstance(proposal.summary, Fact) else None,
    }


def size_of(item: ProposalItem) -> int:
    values = [
        *(each.raw for each in [*item.changes, *item.later]),
        *(each.raw_previous for each in item.changes),
    ]
    return sum(len(raw or b"") for raw in values) + 300 * len(item.keys)


def _why_outdated(proposal: ProposalRecord, state: State) -> Text | None:
    """It goes by the clock, because the log's time stands still while nothing is written."""
    now_ms, action = int(wall_ms()), action_of(proposal)
    if proposal.is_outdated(state):
        return fact("proposal.keys_changed")
    lost = accounts.lost_permission(state, proposal.by, proposal.ops, now_ms)
    if reason := lost or approvals.passed_deadline(action, now_ms):
        return reason
    try:
        approvals.check_conditions(state, "", action, now_ms)
    except Conflict:  # its detail may name a key that this reader may not see
        return fact("proposal.condition_failed")
    return None


def _later(attempt: Attempt, proposal: ProposalRecord, action: Action) -> Iterator[LaterChange]:
    state = attempt.node.state
    ttl_ms = action.ttl_ms if isinstance(action, WriteKeys) else None
    becoming_secret = {op.key for op in proposal.ops if op.secret}

    def change(op: KeyOp, **when: Any) -> LaterChange:
        is_secret = op.is_encrypted or op.key in becoming_secret or secrets.must_be_hidden(state, op)
        raw = shown(attempt, op.key, op.value, is_secret)
        return LaterChange(key=op.key, op=op_of(op.value), raw=raw, secret=is_secret, **when)

    for expiry in action.expiries if isinstance(action, WriteKeys) else ():
        yield change(expiry.way_back, at=to_datetime(expiry.due_ms))
    for op in () if isinstance(action, DEFERRED) else proposal.ops:
        temporary, record = state[TEMPORARIES].get(op.key), state.keys.records.get(op.key)
        present, marks = KeyOp(op.key, record.value if record else None), marks_of(state[SCHEMAS].get(op.key))
        edit = None if ttl_ms else proposal.edit
        if temporary and not (edit and keeps_timer(present.value, temporary.way_back.value, marks, edit)):
            yield change(temporary.way_back, at=to_datetime(temporary.due_ms), is_cancelled=True)
        if ttl_ms:
            yield change(temporary.way_back if temporary else present, after=ttl_ms / 1000)


def _warning(state: State, proposal: ProposalRecord, action: Action) -> str | None:
    """What its author was told, with the scheduled changes as they are now."""
    is_overdue = getattr(action, "due_ms", float("inf")) <= wall_ms()
    is_conditional = isinstance(action, Schedule) and action.if_revision is not None
    return joined(
        warning_of(state, Plan(action, proposal.warning)),
        SKIPS_ROLLOUT if protections.skipped_by(state, action, proposal.ops) else None,
        OVERDUE if is_overdue else None,
        CONDITIONAL if is_conditional else None,
    )
