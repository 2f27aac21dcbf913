"""Proposals: changes that are stored until enough people have approved them. Each is named by its log index.

Every command passes through `carry_out`, so no action can miss a protection. An approval brings the proposed
action again, checked against the schemas and secrecy of that moment, since apply can check neither.
"""

from typing import Annotated, ClassVar, Literal

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from raftstore.model.errors import Compacted, Conflict, Forbidden, Invalid, NotFound, StoreError, TooLarge
from raftstore.model.facts import Fact, Text, describe, fact
from raftstore.model.flags.edits import FlagEdit
from raftstore.model.limits import MAX_OPEN_PROPOSAL_BYTES, MAX_OPEN_PROPOSALS, MAX_OPEN_PROPOSALS_EACH
from raftstore.model.rights import Rights
from raftstore.model.since import Since
from raftstore.state import accounts, protections, secrets, versions
from raftstore.state.actions import Action, Stale
from raftstore.state.canaries import RUNNING
from raftstore.state.canary_actions import StartCanary
from raftstore.state.documents import KeyOp, Signature
from raftstore.state.keys import WriteKeys
from raftstore.state.people import is_same_person, name_of
from raftstore.state.revisions import TEMPORARIES
from raftstore.state.schedules import SCHEDULED, ResumeScheduled, switches_flag_off
from raftstore.state.state import State, Table

KEPT_CLOSED_PROPOSALS = 200
KEPT_CLOSED_BYTES = 16 << 20
OP_OVERHEAD_BYTES = 128


class ProposalNotes(Struct, frozen=True):
    """What only the planner knows of a new proposal: its author's warning, and whose place it takes."""

    warning: str = ""
    replaces: str = ""


class ProposalRecord(Struct, frozen=True):
    """`ops` are what its reviewers see. `template` is its encoded action without them.

    `revision` is the cluster's when it was made, and `applied_revision` any that its approval made.
    """

    template: bytes
    ops: list[KeyOp]
    summary: Text
    by: Signature
    time_ms: int
    revision: int
    # How many of its keys existed then, which shows a deletion even after it is forgotten.
    present: int
    approvals: tuple[Signature, ...] = ()
    state: Literal["open", "applied", "rejected", "outdated"] = "open"
    applied_revision: int = 0
    rejection: Signature | None = None
    # How many of its keys were temporary then. A value becomes permanent without a revision.
    temporary: Annotated[int | None, Since(3)] = None
    warning: Annotated[str, Since(3)] = ""
    owner: Annotated[str, Since(3)] = ""
    # The scheduled change or canary that its approval started.
    started: Annotated[int, Since(3)] = 0
    # What has become of that, unless it has been written.
    outcome: Annotated[
        Literal["", "scheduled", "running", "cancelled", "failed", "rolled_back"], Since(3)
    ] = ""
    reason: Annotated[Text, Since(3)] = ""
    # It is applied to the flag as it is at the approval, so other changes do not outdate the proposal.
    edit: Annotated[FlagEdit | None, Since(3)] = None
    # If the change has been proposed again, the first proposal of it.
    repeats: Annotated[str, Since(3)] = ""

    @property
    def is_waiting(self) -> bool:
        return self.state == "open" or self.outcome in ("scheduled", "running")

    @property
    def signatures(self) -> list[Signature]:
        return [self.by, *self.approvals]

    def is_outdated(self, state: State) -> bool:
        keys = state.keys
        changed = (keys.revision_of(op.key) or keys.deleted.get(op.key, 0) for op in self.ops)
        return (
            self.state == "open"
            and not self.edit
            and (
                max(changed) > self.revision
                or self.present != sum(op.key in keys.records for op in self.ops)
                or self.temporary not in (None, _count_temporary(state, self.ops))
            )
        )


PROPOSALS = Table("proposal", ProposalRecord)


class CloseProposal(Action, frozen=True, tag="CloseProposal"):
    """Rejects an open proposal or, with `is_deleted`, removes any."""

    since_version: ClassVar[int] = 2

    id: str
    is_deleted: bool = False

    def apply(self, state: State, index: int, by: Signature) -> None:
        proposal = find(state, self.id) if self.is_deleted else find_open(state, self.id)
        if proposal.outcome and proposal.is_waiting:
            raise Conflict(f"Proposal {self.id} is {proposal.outcome}. Cancel that change first.")
        if self.is_deleted:
            state.set(PROPOSALS, self.id, None)
        else:
            _close(state, self.id, replace(proposal, state="rejected", rejection=by))
        _audit(state, by, "delete" if self.is_deleted else "reject", self.id, proposal)


def carry_out(
    state: State,
    index: int,
    action: Action,
    by: Signature,
    is_proposal: bool,
    approves: str,
    notes: ProposalNotes | None,
) -> int | None:
    if approves:
        _approve(state, index, action, by, approves)
        return None
    if not (is_proposal or by.is_emergency or state[protections.PROTECTIONS]):
        return _apply(state, index, action, by)
    ops = check(state, action, by, is_proposal=is_proposal)
    if is_proposal:
        return _propose(state, index, action, by, ops, notes or ProposalNotes())
    outcome = _apply(state, index, action, by)
    if by.is_emergency and ops:
        state.audit(by, "key.emergency", ops[0].key, _others(ops), [op.key for op in ops])
    return outcome


def check(state: State, action: Action, by: Signature, *, is_proposal: bool) -> list[KeyOp]:
    """Returns what the action asks people to approve. Changes nothing, so a dry run makes this check too."""
    ops = action.to_approve(state)
    protections.check_allowed(state, action, ops, by, is_proposal=is_proposal)
    if isinstance(action, StartCanary):
        action.check_share(state, by)
    if is_proposal:
        if not ops:
            raise Invalid("This changes no key, so there is nothing to approve.")
        _check_room(state, by)
    return ops


def find(state: State, name: str) -> ProposalRecord:
    if (proposal := state[PROPOSALS].get(name)) is None:
        raise no_such_proposal(name)
    return proposal


def find_open(state: State, name: str) -> ProposalRecord:
    if (proposal := find(state, name)).state != "open":
        now = proposal.outcome.replace("_", " ") or proposal.state
        raise Conflict(f"Proposal {name} is no longer open: it is {now}.", revision=state.summary.revision)
    return proposal


def check_approvable(state: State, name: str, approver: Signature) -> ProposalRecord:
    proposal, revision = find_open(state, name), state.summary.revision
    if is_same_person(state, approver, proposal.by):
        raise Forbidden("Nobody can approve their own proposal. Ask another person.")
    if proposal.is_outdated(state):
        raise Conflict(
            f"The keys of proposal {name} have changed since it was made. Propose the change again.",
            revision=revision,
        )
    if lost := accounts.lost_permission(state, proposal.by, proposal.ops, state.summary.time_ms):
        raise _cannot_apply(state, name, describe(lost))
    return proposal


def check_conditions(state: State, name: str, action: Action, time_ms: int) -> None:
    """Raises `Conflict` if the proposed action would no longer do what its reviewers see."""
    if passed := passed_deadline(action, time_ms):
        raise _cannot_apply(state, name, describe(passed))
    try:
        is_possible = bool(action.to_approve(state))
    except (Conflict, Compacted, NotFound) as error:
        raise _cannot_apply(state, name, error.detail) from None
    except TooLarge:  # there may be room again by the last approval
        return
    if not is_possible:
        raise _cannot_apply(state, name, "There is nothing left for it to do.")


def is_last_approval(state: State, name: str, action: Action, by: Signature, time_ms: int) -> bool:
    """Whether this approval would apply the action."""
    proposal = check_approvable(state, name, by)
    try:
        check_conditions(state, name, action, time_ms)
    except Conflict:
        return False
    return len(_approvals_with(state, proposal, by)) >= approvals_needed(state, proposal)


def passed_deadline(action: Action, time_ms: int) -> Fact | None:
    """An undo would then write the value that a temporary one gave way to, and not the one that it shows."""
    for expiry in action.expiries if isinstance(action, WriteKeys) else ():
        if expiry.due_ms <= time_ms:
            return fact("proposal.deadline_passed", key=expiry.way_back.key)
    return None


def approvals_needed(state: State, proposal: ProposalRecord) -> int:
    return max(protections.needed_for(state, proposal.ops).approvals, 1)


def may_review(state: State, rights: Rights, proposal: ProposalRecord) -> bool:
    """It takes the right to see the whole change, and to approve all that is protected in it."""
    return all(rights.may_read(op.key) for op in proposal.ops) and all(
        rights.may_approve(op.key) for op in to_review(state, proposal)
    )


def to_review(state: State, proposal: ProposalRecord) -> list[KeyOp]:
    needs = ((op, protections.needed_for(state, [op])) for op in proposal.ops)
    return [op for op, needed in needs if needed.approvals or needed.rollout] or proposal.ops


def standing_approvals(state: State, proposal: ProposalRecord) -> tuple[Signature, ...]:
    """Those whose accounts could still give them."""
    return tuple(
        by
        for by in proposal.approvals
        if (rights := accounts.present_rights(state, by, state.summary.time_ms))
        and may_review(state, rights, proposal)
    )


def outdate(state: State, name: str, reason: Fact, by: Signature) -> None:
    proposal = state[PROPOSALS][name]
    _close(state, name, replace(proposal, state="outdated", reason=reason))
    _audit(state, by, "outdate", name, proposal, reason)


def drop_approval(state: State, name: str, approval: Signature, reason: Fact, by: Signature) -> None:
    proposal = state[PROPOSALS][name]
    others = tuple(each for each in proposal.approvals if each != approval)
    state.set(PROPOSALS, name, replace(proposal, approvals=others))
    _audit(state, by, "unapprove", name, proposal, reason)


def forget_before(state: State, revision: int) -> None:
    """For a compaction. A proposal that is over is part of the history, and may hold a value in clear."""
    for name, proposal in list(state[PROPOSALS].items()):
        is_old = max(proposal.revision + 1, proposal.applied_revision) < revision
        if is_old and (not proposal.is_waiting or proposal.is_outdated(state)):
            state.set(PROPOSALS, name, None)


def no_such_proposal(name: str) -> NotFound:
    return NotFound(f"There is no proposal {name[:40]!r}.")


def _check_room(state: State, by: Signature) -> None:
    """The quota is not enough: it lets deletes pass, and a delete of a prefix is stored as all its keys."""
    waiting = {name: each for name, each in state[PROPOSALS].items() if each.state == "open"}
    own = sum((each.by.author, each.by.person) == (by.author, by.person) for each in waiting.values())
    if len(waiting) >= MAX_OPEN_PROPOSALS or own >= MAX_OPEN_PROPOSALS_EACH:
        raise TooLarge(
            f"One author may have {MAX_OPEN_PROPOSALS_EACH} proposals open or outdated, and the cluster "
            f"{MAX_OPEN_PROPOSALS:,}. Delete some first."
        )
    sizes = {
        name: state.size_of(PROPOSALS, name) + len(each.ops) * OP_OVERHEAD_BYTES
        for name, each in waiting.items()
    }
    if sum(sizes.values()) >= MAX_OPEN_PROPOSAL_BYTES:
        raise TooLarge(
            f"The open and outdated proposals are at their limit of {MAX_OPEN_PROPOSAL_BYTES >> 20} MiB. "
            "Delete some first."
        )
    if state.summary.version >= versions.ACCOUNTS_HAVE_SHARES:
        _check_share(
            state, by, [size for name, size in sizes.items() if waiting[name].by.author == by.author]
        )


def _check_share(state: State, by: Signature, sizes: list[int]) -> None:
    """Any token can name a new person each time, so only one that is trusted to gets room for several."""
    most = MAX_OPEN_PROPOSALS // 2 if accounts.names_people(state, by) else MAX_OPEN_PROPOSALS_EACH
    if len(sizes) >= most or sum(sizes) >= MAX_OPEN_PROPOSAL_BYTES // 2:
        raise TooLarge(
            f"{by.author} may have {most} proposals open or outdated, of up to "
            f"{MAX_OPEN_PROPOSAL_BYTES >> 21} MiB in total. Delete some first."
        )


def _count_temporary(state: State, ops: list[KeyOp]) -> int:
    return sum(op.key in state[TEMPORARIES] for op in ops)


def _propose(
    state: State, index: int, action: Action, by: Signature, ops: list[KeyOp], notes: ProposalNotes
) -> int:
    summary, earlier = state.summary, state[PROPOSALS].get(notes.replaces)
    repeats = (earlier.repeats or notes.replaces) if earlier else ""
    for name, each in state[PROPOSALS].items() if repeats else ():
        if (
            each.repeats == repeats
            and each is not earlier
            and each.state == "open"
            and not each.is_outdated(state)
        ):
            raise Conflict(f"Proposal {notes.replaces} has already been proposed again, as proposal {name}.")
    template = versions.encode_stored(action.as_template(), summary.version)
    present = sum(op.key in state.keys.records for op in ops)
    proposal = ProposalRecord(
        template, ops, _summary(state, action, ops), by, summary.time_ms, summary.revision, present
    )
    account = state[accounts.ACCOUNTS].get(by.author)
    owner, temporary = account.owner if account else "", _count_temporary(state, ops)
    proposal = replace(proposal, temporary=temporary, warning=notes.warning, owner=owner, repeats=repeats)
    state.set(PROPOSALS, str(index), replace(proposal, edit=action.flag_edit(state)))
    _audit(state, by, "create", str(index), proposal)
    if earlier and earlier.state == "open":
        outdate(state, notes.replaces, fact("proposal.replaced", id=index), by)
    return index


def _summary(state: State, action: Action, ops: list[KeyOp]) -> Fact:
    """A masked value looks the same to a reviewer whether or not it stays secret."""
    public = [op.key for op in ops if op.secret is False and secrets.is_secret(state, op.key)]
    exposure = fact("key.no_longer_secret", key=public[0], others=len(public) - 1) if public else None
    deadline = _first_deadline(state, action, ops) if _is_followed(state) else None
    edit = action.flag_edit(state)
    meant = fact("flag.edit", **to_builtins(edit, order="sorted")) if edit else None
    return fact("all", meant, action.terms(state), deadline, exposure)


def _first_deadline(state: State, action: Action, ops: list[KeyOp]) -> Fact | None:
    if isinstance(action, WriteKeys) and action.expiries:
        first = min(action.expiries, key=lambda expiry: expiry.due_ms)
        return fact("temporary.ends", key=first.way_back.key, due_ms=first.due_ms)
    if ending := [(each.due_ms, op.key) for op in ops if (each := state[TEMPORARIES].get(op.key))]:
        due_ms, key = min(ending)
        return fact("temporary.replaced", key=key, due_ms=due_ms)
    return None


def _is_followed(state: State) -> bool:
    return state.summary.version >= versions.WAITING_CHANGES_ARE_FOLLOWED


def _approvals_with(state: State, proposal: ProposalRecord, by: Signature) -> tuple[Signature, ...]:
    return *(each for each in standing_approvals(state, proposal) if not is_same_person(state, each, by)), by


def _apply(state: State, index: int, action: Action, by: Signature) -> int | None:
    """Switching a flag off outdates the proposed edits that would switch it on again."""
    if not state[PROPOSALS] or ((edit := action.flag_edit(state)) and edit.names_people):
        return action.apply(state, index, by)
    row_count = len(state.delta.rows)
    outcome = action.apply(state, index, by)
    written = (KeyOp(key, value) for _, key, value, *_ in state.delta.rows[row_count:])
    if keys := {op.key for op in written if switches_flag_off(state, op)}:
        for name, each in sorted(state[PROPOSALS].items()):
            switches_on = each.edit and each.edit.op in ("on", "percent")
            if each.state == "open" and switches_on and each.ops[0].key in keys:
                outdate(state, name, fact("proposal.switched_off"), by)
    return outcome


def _approve(state: State, index: int, action: Action, by: Signature, name: str) -> None:
    if state.summary.version >= versions.PEOPLE_HAVE_IDENTITIES and not by.identities:
        raise Stale  # it was sent before the version rose
    proposal = check_approvable(state, name, by)
    if _is_followed(state):
        try:
            check_conditions(state, name, action, state.summary.time_ms)
        except Conflict:
            passed = passed_deadline(action, state.summary.time_ms)
            outdate(state, name, passed or fact("proposal.condition_failed"), by)
            raise
    proposal = replace(proposal, approvals=_approvals_with(state, proposal, by))
    if len(proposal.approvals) < approvals_needed(state, proposal):
        state.set(PROPOSALS, name, proposal)
        _audit(state, by, "approve", name, proposal)
        return
    secrets.check_decrypted(state, action)
    before, approvers = state.summary.revision, tuple(map(name_of, proposal.approvals))
    try:
        if proposal.edit:  # the flag may have changed since, and the record shows what was approved
            proposal = replace(proposal, ops=action.to_approve(state), revision=before)
        skips = any(each.skips_validators for each in (proposal.by, by))
        _apply(state, index, action, replace(proposal.by, approved_by=approvers, skips_validators=skips))
    except StoreError as error:  # a condition of its own no longer holds
        if not _is_followed(state):
            _close(state, name, replace(proposal, state="outdated"))
        elif not isinstance(error, TooLarge):  # a lack of room passes, so the proposal stays open
            outdate(state, name, fact("proposal.condition_failed"), by)
        raise _cannot_apply(state, name, error.detail) from None
    made = state.summary.revision if state.summary.revision > before else 0
    proposal = replace(proposal, state="applied", applied_revision=made)
    if _is_followed(state):
        started = int(action.id) if isinstance(action, ResumeScheduled) else index
        if str(started) in state[SCHEDULED]:
            proposal = replace(proposal, outcome="scheduled", started=started)
        elif (canary := state[RUNNING].get(proposal.ops[0].key)) and canary.id == started:
            proposal = replace(proposal, outcome="running", started=started)
    _close(state, name, proposal)
    if proposal.outcome:
        _audit(state, by, "accept", name, proposal, action.terms(state))
    else:
        _audit(state, by, "apply", name, proposal)


def _cannot_apply(state: State, name: str, cause: str) -> Conflict:
    return Conflict(f"Proposal {name} cannot be applied. {cause}", revision=state.summary.revision)


def _close(state: State, name: str, proposal: ProposalRecord) -> None:
    """Only the latest closed ones are kept. The history and the audit log say what became of the others."""
    proposals = state[PROPOSALS]
    closed = sorted((each for each in proposals if not proposals[each].is_waiting), key=int, reverse=True)
    room_bytes = KEPT_CLOSED_BYTES
    for place, each in enumerate(closed, 1):
        room_bytes -= state.size_of(PROPOSALS, each)
        if place >= KEPT_CLOSED_PROPOSALS or room_bytes < 0:
            state.set(PROPOSALS, each, None)
    state.set(PROPOSALS, name, proposal)


def _audit(
    state: State, by: Signature, verb: str, name: str, proposal: ProposalRecord, more: Fact | None = None
) -> None:
    keys = [op.key for op in proposal.ops]
    state.audit(by, f"proposal.{verb}", keys[0], fact("id", _others(proposal.ops), more, id=int(name)), keys)


def _others(ops: list[KeyOp]) -> Fact | None:
    return fact("keys.others", count=len(ops) - 1) if len(ops) > 1 else None
