"""Proposals, and reviewing one."""

from functools import partial
from typing import Any

from django.http import HttpResponse
from django.utils.timezone import get_current_timezone
from msgspec import UNSET
from msgspec.structs import replace

from cluster_admin.backends import HostBackend
from cluster_admin.core.page import PAGE_ROWS, PageRequest
from cluster_admin.display.changes import Remark, ShownChange, listed, show_change
from cluster_admin.display.status import Status, statuses
from cluster_admin.display.wording import when
from cluster_admin.forms.common import CommentForm
from raftstore.model import errors, requests
from raftstore.model.api.approvals import DROPPED_STATES, LaterChange
from raftstore.model.api.base import Difference
from raftstore.model.schemas import KeySchema, SchemaSet
from raftstore.model.wording import counted
from raftstore.store.interface import schemas_of


def index(page: PageRequest) -> HttpResponse:
    is_open = page.param("state") == "open"
    found = page.rows_of(requests.ListProposals(state="open" if is_open else None, changes=False))
    return page.render("proposals", "Proposals", items=found.items, following=found.next, is_open=is_open)


def review(page: PageRequest) -> HttpResponse:
    """What a proposal would do never changes, so its id is all that guards an approval."""
    number, form, back = page.revision("id"), page.form(CommentForm), page.url("proposal_changelist")
    if answer := page.submit(form, partial(_act, page, number), back):
        return answer
    item = page.proposal(number)
    schemas = schemas_of(page, item.keys)
    changes = [_shown(change, schemas.of(change.key)) for change in item.changes]
    proposed = {change.key: change for change in item.changes}
    later = [_shown_later(each, proposed[each.key], schemas.of(each.key)) for each in item.later]
    return page.render(
        "proposal",
        f"Proposal {number}",
        item=item,
        summary=item.summary_in(get_current_timezone()),
        **listed(changes),
        later=listed(later),
        form=form,
        key_status=_status(page, item.keys, schemas, number) if item.state == "open" else [],
        refusal=page.backend.refusal(
            page.request, lambda rights: all(map(rights.may_approve, item.keys)), "approve this proposal"
        ),
        may_review=item.state == "open" and item.may_review and not item.is_own,
        # Once a protection asks for fewer approvals, repeating one applies the proposal.
        may_approve=not item.has_approved or len(item.approved_by) >= item.approvals_needed,
        may_repeat=item.is_own
        and item.state in DROPPED_STATES
        and all(map(page.rights.may_write, item.keys)),
        may_delete=(page.rights.admin and item.state not in ("scheduled", "running"))
        or (item.is_own and item.state in ("open", "outdated")),
        back=back,
    )


def _act(page: PageRequest, number: int, data: dict[str, Any]) -> str | HttpResponse:
    match page.request.POST.get("step"):
        case "approve":
            page.require(lambda rights: rights.approve, "approve changes")
            if isinstance(page.backend, HostBackend):
                page.backend.recheck_people()
            approval = page.write(requests.Approve(number, **data))
            if approval.approvals_missing:
                missing = counted(approval.approvals_missing, "more approval")
                return f"You have approved the proposal. It needs {missing}."
            if summary := approval.summary_in(get_current_timezone()):
                return f"The proposal is approved. {summary}"
            return f"The proposal is approved, and was applied as revision {approval.revision}."
        case "reject":
            page.require(lambda rights: rights.approve, "reject changes")
            page.write(requests.Reject(number, **data))
            return "The proposal is rejected."
        case "again":
            again = page.write(requests.ProposeAgain(number, **data))
            message = "The change is proposed again, and is waiting for approval."
            return page.redirect(page.url("proposal_change", id=again.id), message)
        case "delete":
            if (now := page.proposal(number).state) != page.request.POST.get("shown_state"):
                raise errors.Conflict(
                    f"Since you opened this page, the proposal has become {now.replace('_', ' ')}."
                )
            page.write(requests.DeleteProposal(str(number), **data))
            return "The proposal is deleted."
    raise errors.Invalid("Choose what to do with the proposal.")


def _status(page: PageRequest, keys: list[str], schemas: SchemaSet, number: int) -> list[Status]:
    """What else a reviewer should know about the keys."""
    own_url = page.url("proposal_change", id=number)
    found = [
        each._replace(sentence=f"{key}: {each.sentence}")
        for key, status in statuses(page, keys[:PAGE_ROWS], schemas).items()
        for each in status
    ]
    return [each for each in found if each.tone and each.url != own_url]


def _shown(change: Difference, schema: KeySchema) -> ShownChange:
    """A value that stays, such as a temporary one that becomes permanent, has no difference to show it."""
    if change.secret or not change.raw or change.raw != change.raw_previous:
        return show_change(change, schema)
    shown = show_change(replace(change, raw_previous=UNSET, created=True), schema)
    shown.kind, shown.default = "kept", ""
    return shown


def _shown_later(later: LaterChange, first: Difference, schema: KeySchema) -> ShownChange:
    """As a step from the value that the key has until then."""
    is_absent = first.created if later.is_cancelled else first.op == "delete"
    change = Difference(
        key=later.key,
        op=later.op,
        raw=later.raw,
        raw_previous=first.raw_previous if later.is_cancelled else first.raw,
        secret=later.secret or first.secret,
        created=is_absent,
    )
    shown = _shown(change, schema)
    shown.remarks.append(Remark(later.timing(when)))
    return shown
