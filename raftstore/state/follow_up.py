"""What an entry means for the changes that still wait: proposals, scheduled changes and canaries.

They stop counting when their author or an approver loses the permission. The end of a temporary change never
does. A proposal also records what became of the scheduled change or the canary that it started.
"""

from collections.abc import Iterator
from typing import ClassVar

from msgspec.structs import replace

from raftstore.model.api.accounts import Person
from raftstore.model.facts import Fact, fact
from raftstore.state import approvals, canaries, schedules, secrets, versions
from raftstore.state.accounts import ACCOUNTS, may_make, present_rights
from raftstore.state.actions import Action
from raftstore.state.approvals import PROPOSALS, ProposalRecord
from raftstore.state.canaries import CANARY_OF, RUNNING
from raftstore.state.canary_actions import obstacle, options_of
from raftstore.state.documents import CLUSTER, KeyOp, Signature
from raftstore.state.people import remember_name
from raftstore.state.protections import approvals_for
from raftstore.state.schedules import SCHEDULED, Unschedule
from raftstore.state.state import State
from raftstore.state.timers import Timer, timer_table

# The audit actions after which a waiting change may lack a permission or an approval.
RESTRICTING = ("token.revoke", "user.update", "user.delete", "protection.put", "cluster.upgrade")
# Those after which a change waits on a token that may expire meanwhile.
STARTING = ("canary.start", "proposal.accept", "cluster.upgrade")


class TokenExpiry(Timer, frozen=True):
    """Named by its token. Without it, no entry would mark the moment at which the token stops counting."""

    def fire(self, state: State, name: str, ciphertexts: secrets.Ciphertexts) -> None:
        state.set(EXPIRIES, name, None)
        _stop_unauthorised(state, CLUSTER)


EXPIRIES = timer_table("token-expiry", TokenExpiry)


class UpdatePeople(Action, frozen=True, tag="UpdatePeople"):
    """A token says what the people that it has acted for may do now. Only it can know."""

    since_version: ClassVar[int] = 3

    people: list[Person]

    def apply(self, state: State, index: int, by: Signature) -> None:
        rights = {(person.id, "" if person.id else person.name): person.rights for person in self.people}
        for person in self.people:
            remember_name(state, Signature(by.author, by.stamp, person.name, person_id=person.id))

        def lost(signed: Signature, ops: list[KeyOp], *, is_approval: bool = False) -> Fact | None:
            now = rights.get((signed.person_id, "" if signed.person_id else signed.person))
            if signed.author != by.author or now is None:
                return None
            if now.admin or all(now.may_approve(op.key) if is_approval else may_make(now, op) for op in ops):
                return None
            return fact("person.not_allowed", person=signed.person)

        for name in sorted(state[PROPOSALS], key=int):
            if (proposal := state[PROPOSALS].get(name)) is None or not proposal.is_waiting:
                continue
            if proposal.state == "open" and (reason := lost(proposal.by, proposal.ops)):
                approvals.outdate(state, name, reason, by)
                continue
            for approval in proposal.approvals:
                if reason := lost(approval, approvals.to_review(state, proposal), is_approval=True):
                    approvals.drop_approval(state, name, approval, reason, by)
        for name, change in sorted(state[SCHEDULED].items()):
            if not change.failure and (reason := lost(change.by, [change.op])):
                change.fail(state, name, reason)
        for _, canary in sorted(state[RUNNING].items()):
            if reason := lost(canary.by, canary.ops):
                canaries.end(state, canary, "rolled_back", reason, by)
        _stop_unauthorised(state, by)


def after_entry(state: State, action: Action, by: Signature) -> None:
    """Call it after an entry that made an audit entry, or fired timers."""
    if state.summary.version < versions.WAITING_CHANGES_ARE_FOLLOWED:
        return
    actions = {event.entry[0] for event in state.audit_events}
    if not actions.isdisjoint(RESTRICTING):
        _stop_unauthorised(state, by)
    if not actions.isdisjoint(STARTING):
        _await_expiries(state)
    for name, proposal in _started(state):
        settled = progress(state, proposal, is_cancelled=isinstance(action, Unschedule))
        if settled is not proposal:
            state.set(PROPOSALS, name, settled)


def progress(state: State, proposal: ProposalRecord, *, is_cancelled: bool = False) -> ProposalRecord:
    """The proposal, with what has become of the scheduled change or the canary that it started."""
    key = proposal.ops[0].key
    if proposal.outcome == "scheduled":
        if change := state[SCHEDULED].get(str(proposal.started)):
            return replace(proposal, outcome="failed", reason=change.failure) if change.failure else proposal
        if is_cancelled:
            return replace(proposal, outcome="cancelled", reason=fact("schedule.cancelled"))
        return replace(proposal, outcome="", applied_revision=state.keys.revision_of(key))
    if proposal.outcome == "running":
        if (canary := state[CANARY_OF].get(key)) is None or canary.id != proposal.started:
            return replace(proposal, outcome="cancelled", reason=fact("canary.replaced"))
        if canary.state == "promoted":
            return replace(proposal, outcome="", applied_revision=canary.promoted_revision)
        if canary.state != "running":
            return replace(proposal, outcome="rolled_back", reason=canary.reason)
    return proposal


def waiting_signatures(state: State) -> Iterator[Signature]:
    """Of the authors and approvers of all changes that wait."""
    for proposal in state[PROPOSALS].values():
        if proposal.is_waiting:
            yield from proposal.signatures
    yield from (change.by for change in state[SCHEDULED].values() if not change.failure)
    yield from (canary.by for canary in state[RUNNING].values())


def _started(state: State) -> list[tuple[str, ProposalRecord]]:
    found = ((name, each) for name, each in state[PROPOSALS].items() if each.outcome and each.is_waiting)
    return sorted(found, key=lambda pair: int(pair[0]))


def _stop_unauthorised(state: State, by: Signature) -> None:
    """A scheduled change checks its author when it is due. A canary cannot wait, as visitors get it now."""
    for _, canary in sorted(state[RUNNING].items()):
        if reason := obstacle(state, canary):
            canaries.end(state, canary, "rolled_back", reason, by)
    # Of several proposals for one scheduled change, the last has resumed it, and only its approvals count.
    for proposal in {each.started: each for _, each in _started(state)}.values():
        given = len(approvals.standing_approvals(state, proposal))
        running = canaries.running(state, proposal.ops[0].key)
        if (
            running
            and running.id == proposal.started
            and given < approvals_for(state, running.ops, options_of(running))
        ):
            canaries.end(state, running, "rolled_back", fact("approval.lapsed"), by)
        change = state[SCHEDULED].get(name := str(proposal.started))
        if (
            change
            and not change.by.is_emergency
            and given < approvals_for(state, [change.op], edit=change.edit)
        ):
            schedules.pause(state, {name}, by)


def _await_expiries(state: State) -> None:
    signatures = [
        *(canary.by for canary in state[RUNNING].values()),
        *(approval for _, proposal in _started(state) for approval in proposal.approvals),
    ]
    for by in signatures:
        account = state[ACCOUNTS].get(by.author)
        if account and account.expires_ms and present_rights(state, by, state.summary.time_ms):
            state.set(EXPIRIES, by.author, TokenExpiry(account.expires_ms))
