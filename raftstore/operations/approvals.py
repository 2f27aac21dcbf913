"""Reviewing proposals. A write with `propose` makes one, in `commit`."""

import asyncio
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace
from sqlite_utils import Database

from raftstore.model import requests
from raftstore.model.api.approvals import DROPPED_STATES, Approval, ProposalItem, ProposalPage
from raftstore.model.clock import wall_ms
from raftstore.model.errors import Conflict, Forbidden, OutcomeUnknown, SchemaViolation
from raftstore.model.keys import covered_by
from raftstore.model.rights import Rights
from raftstore.operations.core.attempt import Attempt, Plan, operation
from raftstore.operations.core.commit import committed, is_repeat, reviewer
from raftstore.operations.core.paging import numeric_cursor, take_page
from raftstore.operations.keys import check_room, plan_edit, plan_put
from raftstore.operations.naming import check_new_keys
from raftstore.operations.proposal_items import is_own, item_of, size_of, state_of, summary_of, up_to_date
from raftstore.state import approvals, secrets, versions
from raftstore.state.accounts import names_people, present_rights
from raftstore.state.actions import Action
from raftstore.state.approvals import PROPOSALS, CloseProposal, ProposalRecord
from raftstore.state.canary_actions import StartCanary
from raftstore.state.commands import decode_action
from raftstore.state.documents import KeyOp, Signature
from raftstore.state.keys import WriteKeys
from raftstore.state.schedules import result_of


@operation
async def list_proposals(attempt: Attempt, request: requests.ListProposals) -> ProposalPage:
    return await find_proposals(attempt, request, covered_by(attempt.principal.visible(request.prefix)))


async def find_proposals(
    attempt: Attempt, request: requests.ListProposals, is_wanted: Callable[[str], bool]
) -> ProposalPage:
    before = numeric_cursor(request.after)
    proposals, latest = await attempt.read(lambda state: (dict(state[PROPOSALS]), state.summary.revision))

    mine: dict[tuple[Signature, ...], bool] = {}

    def is_mine(proposal: ProposalRecord) -> bool:
        """Many proposals have the same people, who take long to compare."""
        if (people := tuple(replace(each, comment="") for each in proposal.signatures)) not in mine:
            mine[people] = is_own(attempt, proposal)
        return mine[people]

    def is_listed(name: str) -> bool:
        proposal = proposals[name]
        return (
            int(name) < before
            and any(is_wanted(op.key) for op in proposal.ops)
            and (not request.own or is_mine(proposal))
            and _may_see(attempt, proposal)
        )

    wanted = {}
    for name in await asyncio.to_thread(sorted, filter(is_listed, proposals), key=int, reverse=True):
        if request.state in (None, state_of(attempt, proposal := await up_to_date(attempt, proposals[name]))):
            wanted[name] = proposal
        if len(wanted) > request.limit:
            break

    def find(db: Database) -> ProposalPage:
        items = (item_of(attempt, db, name, proposal, request.changes) for name, proposal in wanted.items())
        return ProposalPage(*take_page(items, request.limit, size_of, lambda item: item.id))

    return await attempt.query(find, latest)


@operation
async def get_proposal(attempt: Attempt, request: requests.GetProposal) -> ProposalItem:
    latest = await attempt.revision()
    proposal = await up_to_date(attempt, _visible(attempt, request.id))
    return await attempt.query(lambda db: item_of(attempt, db, request.id, proposal), latest)


@operation
async def approve(attempt: Attempt, request: requests.Approve) -> Approval:
    attempt.require_fresh()
    name = str(request.id)
    if not is_repeat(attempt):
        await committed(attempt, await asyncio.to_thread(_plan_approval, attempt, name))
    state = attempt.node.state
    if (proposal := state[PROPOSALS].get(name)) is None:
        raise OutcomeUnknown(f"The approval was recorded, but proposal {name} has since been deleted.")
    missing = approvals.approvals_needed(state, proposal) - len(proposal.approvals)
    return Approval(
        request.id,
        state_of(attempt, proposal),
        proposal.applied_revision or state.summary.revision,
        max(missing, 0) if proposal.state == "open" else 0,
        **(summary_of(proposal) if proposal.state == "applied" and not proposal.applied_revision else {}),
    )


@operation
def reject(attempt: Attempt, request: requests.Reject) -> Plan:
    attempt.may_block()
    _require_reviewer(attempt, _visible(attempt, str(request.id)))
    return Plan(CloseProposal(str(request.id)))


@operation
async def propose_again(attempt: Attempt, request: requests.ProposeAgain) -> Plan:
    await attempt.revision()
    name = str(request.id)
    if not _is_author(attempt, proposal := await up_to_date(attempt, _visible(attempt, name))):
        raise Forbidden("Only its author can propose a change again.")
    if (now := state_of(attempt, proposal)) not in DROPPED_STATES:
        raise Conflict(f"Proposal {name} is {now}, so there is no need to propose it again.")
    return await asyncio.to_thread(_plan_again, attempt, name, proposal)


@operation
def delete_proposal(attempt: Attempt, request: requests.DeleteProposal) -> Plan:
    attempt.may_block()
    if not (_is_author(attempt, _visible(attempt, request.id)) or attempt.principal.rights.admin):
        raise Forbidden(
            "Only its author or an administrator can delete a proposal. A reviewer can reject it."
        )
    return Plan(CloseProposal(request.id, is_deleted=True))


def _plan_approval(attempt: Attempt, name: str) -> Plan:
    """The proposed action, planned again as if its author asked for it now."""
    state = attempt.node.state
    _require_reviewer(attempt, proposal := _visible(attempt, name))
    approvals.check_approvable(state, name, reviewer(attempt, proposal))
    template = decode_action(proposal.template)
    # From that version, `apply` refuses it instead, and puts that on record.
    if state.summary.version < versions.WAITING_CHANGES_ARE_FOLLOWED and approvals.passed_deadline(
        template, now_ms := int(wall_ms())
    ):
        approvals.check_conditions(state, name, template, now_ms)
    rights = present_rights(state, proposal.by, state.summary.time_ms) or Rights()
    as_author = replace(attempt, principal=replace(attempt.principal, rights=rights))
    try:
        return Plan(_planned(as_author, template, proposal.ops), approves=name)
    except Forbidden as error:
        raise Conflict(
            f"Proposal {name} cannot be applied, because its author no longer has permission to make the "
            "change."
        ) from error
    except SchemaViolation as error:
        raise SchemaViolation(
            f"Proposal {name} no longer fits its schema. {error.detail}", **error.facts
        ) from None


def _plan_again(attempt: Attempt, name: str, proposal: ProposalRecord) -> Plan:
    """Its conditions are left out. Reviewers see its values beside the keys as they are now."""
    template, ops, state = decode_action(proposal.template), proposal.ops, attempt.node.state
    for op in ops:
        attempt.principal.writable_key(op.key)
        is_hidden = secrets.stays_hidden(state, op, proposal.revision)
        if is_hidden and op.secret is False and not secrets.is_secret(state, op.key):
            raise Conflict(
                f"Proposal {name} has a secret value for {op.key!r}, which is no longer a secret key. "
                "Proposing it again would show that value, so make the change anew."
            )
    if isinstance(template, WriteKeys):
        ended = {each.way_back.key: each.way_back for each in template.expiries if each.due_ms <= wall_ms()}
        expiries = tuple(each for each in template.expiries if each.way_back.key not in ended)
        template = WriteKeys(
            [], 0, ttl_ms=template.ttl_ms, expiries=expiries, edit=template.edit, imported=template.imported
        )
        ops = [ended.get(op.key, op) for op in ops]
    elif isinstance(template, StartCanary) and (old := template.conditions):
        conditions = WriteKeys([], 0, edit=old.edit, imported=old.imported)
        template = replace(template, if_revision=None, conditions=conditions)
    elif hasattr(template, "if_revision"):
        template = replace(template, if_revision=None)
    return Plan(_planned(attempt, template, ops), check_new_keys(attempt, ops), replaces=name)


def _planned(attempt: Attempt, template: Action, ops: list[KeyOp]) -> Action:
    """The action with its values checked against the present schemas, secrecy and quota."""
    state = attempt.node.state
    stamp = state.summary.schemas_stamp
    if edit := template.flag_edit(state):
        result_of(state, ops[0].key, edit)  # refuses a key that has become secret
        ttl_ms, is_later = getattr(template, "ttl_ms", None), not isinstance(template, WriteKeys)
        write = plan_edit(attempt, ops[0].key, edit, None, ttl_ms=ttl_ms, is_later=is_later)
        if isinstance(template, WriteKeys):
            template = replace(
                template, planned_at=write.planned_at, expiries=write.expiries, tried=write.tried
            )
        elif isinstance(template, StartCanary):
            template = replace(template, conditions=WriteKeys([], 0, planned_at=write.planned_at, edit=edit))
        ops = write.ops

    def again(op: KeyOp) -> KeyOp:
        if op.value is None:
            return op
        secret = True if op.is_encrypted and op.secret is None else op.secret
        return plan_put(attempt, op.key, attempt.decrypted(op.key, op.value), secret)

    ops = [again(op) for op in ops]
    if isinstance(template, WriteKeys):
        expiries = (replace(each, way_back=again(each.way_back)) for each in template.expiries)
        template = replace(template, expiries=tuple(expiries))
    check_room(attempt, ops, is_kept_aside=isinstance(attempt.request, requests.ProposeAgain))
    return template.filled(ops, stamp)


def _is_author(attempt: Attempt, proposal: ProposalRecord) -> bool:
    """On another account than the proposal's, it takes one that is trusted to name people."""
    me = attempt.principal.signature
    return is_own(attempt, proposal) and (
        me.author == proposal.by.author or names_people(attempt.node.state, me)
    )


def _require_reviewer(attempt: Attempt, proposal: ProposalRecord) -> None:
    principal = attempt.principal
    may_review = partial(approvals.may_review, attempt.node.state, proposal=proposal)
    principal.require(
        may_review(principal.rights), "approve", person_has_it=may_review(principal.person_rights)
    )
    if not reviewer(attempt, proposal).identities:
        raise Forbidden("Only a person can review a proposal. A token must name the person that it acts for.")


def _may_see(attempt: Attempt, proposal: ProposalRecord) -> bool:
    return all(attempt.principal.rights.may_read(op.key) for op in proposal.ops)


def _visible(attempt: Attempt, name: str) -> ProposalRecord:
    if not _may_see(attempt, proposal := approvals.find(attempt.node.state, name)):
        raise approvals.no_such_proposal(name)
    return proposal
