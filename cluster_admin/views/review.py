"""Show a write, then make it. The page carries the very request that it showed, guards included."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import getmembers, isclass
from posixpath import commonpath
from typing import Any

import msgspec
from django.conf import settings
from django.http import HttpResponse, HttpResponseRedirect
from msgspec.structs import replace

from cluster_admin.core.page import PAGE_ROWS, TRANSIENT_ERRORS, PageRequest
from cluster_admin.display.changes import Remark, ShownChange, listed, show_change
from cluster_admin.display.reports import announce_effect
from cluster_admin.display.values import label
from cluster_admin.display.wording import when, who
from cluster_admin.forms.common import CommentForm
from cluster_admin.forms.rollouts import USUAL_ROLLOUT, RolloutForm
from raftstore.editing import plans
from raftstore.model import errors, requests
from raftstore.model.api.base import Difference
from raftstore.model.api.keys import WILL_BE_PAUSED, WILL_BE_REPLACED, WILL_END_CANARY
from raftstore.model.flags.edits import keeps_timer
from raftstore.model.flags.rules import is_switched_off
from raftstore.model.limits import KIB, MAX_BODY_BYTES, MAX_CANARY_KEYS
from raftstore.model.protections import Protection
from raftstore.model.schemas import SchemaSet
from raftstore.store.interface import schemas_of

NO_DEFAULT = (
    "This setting has no published default. Unless their code has one, applications raise ConfigError "
    "when they read it."
)
# The buttons that send a change as a rollout.
ROLLOUT_STEPS = ("rollout", "propose_rollout")
# The kinds of request that a review can carry, by name.
_WRITES = {name: kind for name, kind in getmembers(requests, isclass) if issubclass(kind, requests.Write)}


@dataclass
class Plan:
    """A write, and what to say about it. A write to keys is tried as a dry run, which gives its `changes`."""

    title: str
    request: requests.Write[Any]
    button: str
    notes: Sequence[str] = ()
    changes: list[ShownChange] = field(default_factory=list)
    is_dangerous: bool = False
    # It ends an incident, so it must reach everyone at once.
    is_urgent: bool = False
    warning: str = ""
    # Links by their text, offered if the dry run is refused.
    other_ways: dict[str, str] = field(default_factory=dict)
    # What protections ask of it.
    needs: Protection = field(default_factory=Protection)
    lacks_rollout: bool = True

    @property
    def can_be_canary(self) -> bool:
        request = self.request
        if isinstance(request, requests.PutKey):
            return not (request.ttl or request.apply_at or self.is_urgent)
        is_all_set = all(change.kind != "deleted" for change in self.changes)
        return isinstance(request, requests.Txn) and is_all_set and len(self.changes) <= MAX_CANARY_KEYS


def confirm(
    page: PageRequest,
    make_plan: Callable[[], Plan],
    done: Callable[[Any], str],
    back: str,
    *,
    template: str = "review",
    **context: Any,
) -> HttpResponse:
    """A whole page that asks before it writes. `done` turns the reply into the message of success.

    If the write is refused, it is planned and shown again as things then stand.
    """
    if saved := save_reviewed(page, lambda _, reply: page.redirect(back, done(reply))):
        return saved
    plan = make_plan()
    if error := refusal_of(page, plan):
        is_changed = isinstance(error, errors.Conflict) and {"key", "revision"} <= error.facts.keys()
        changed = f"“{error.facts['key']}” has changed since then. " if is_changed else ""
        page.problem = f"This cannot be done. {changed}{error.detail}"
        return page.render(template, plan.title, other_ways=plan.other_ways, back=back, **context)
    return review_page(page, plan, back=back, template=template, **context)


def form_limit_bytes() -> int:
    """What one form may carry, with room left for a comment."""
    return (settings.DATA_UPLOAD_MAX_MEMORY_SIZE or MAX_BODY_BYTES) - 16 * KIB


def save_reviewed(page: PageRequest, announce: Callable[[Any, Any], HttpResponse]) -> HttpResponse | None:
    """Sends the request that the last page showed, if the person has agreed. None if nothing was saved.

    `announce` gets the request and its reply, unless a proposal's or a canary's page tells the outcome.
    """
    sent, form = page.request.POST, page.form(CommentForm)
    if not (page.is_confirmed and "reviewed" in sent and sent.get("step") != "edit" and form.is_valid()):
        return None
    kind, json = page.decrypt("reviewed")[-1]
    request: Any = msgspec.json.decode(json, type=_WRITES[kind])
    if sent.get("step") == "emergency":
        if request.comment and form.cleaned_data["comment"] == request.comment:
            page.fail(
                errors.Invalid("An emergency needs a comment in your own words. Say why it cannot wait.")
            )
            return None
        request = replace(request, propose=False, emergency=True)
    elif sent.get("step") in ROLLOUT_STEPS and isinstance(request, requests.PutKey | requests.Txn):
        if not (rollout := page.form(RolloutForm)).is_valid():
            return None
        request = replace(request, canary=rollout.options(), propose=sent["step"] == "propose_rollout")
    try:
        _refuse_ending_unseen_canary(page, request)
        reply = page.write(replace(request, comment=form.cleaned_data["comment"]))
    except errors.StoreError as error:
        if isinstance(error, errors.Conflict) and error.facts.keys() & {"key", "prefix", "version"}:
            error.detail = f"Something changed after you opened the page. {error.detail}"
        page.fail(error)
        if isinstance(error, (*TRANSIENT_ERRORS, errors.Unauthenticated)):
            raise
        return None
    if getattr(request, "propose", False):
        message = "Your change is waiting for approval. Send the link to this page to a reviewer."
        return page.redirect(page.url("proposal_change", id=reply.id), message)
    if getattr(request, "canary", None):
        # A message would stay above the verdict.
        return HttpResponseRedirect(_canary_url(page, request, reply.id))
    response = announce(request, reply)
    if isinstance(request, requests.KeyWrite) and isinstance(reply, requests.Done | requests.Written):
        announce_effect(page, reply.revision)
    return response


def dry_run(page: PageRequest, plan: Plan) -> None:
    """Fills in the plan's changes, with what is pending for their keys. Raises what the write would."""
    if not isinstance(plan.request, requests.KeyWrite):
        return
    preview, plan.lacks_rollout = plans.dry_run(page, plan.request)
    plan.warning = (preview.warning or "").partition(WILL_BE_REPLACED)[0]
    if preview.changes:
        schemas = schemas_of(page, [change.key for change in preview.changes])
        shown = {change.key: show_change(change, schemas.of(change.key)) for change in preview.changes}
        paused = set()
        for change in preview.changes:
            schema = schemas.of(change.key)
            if change.op == "delete" and schema.is_declared and not (schema.default or schema.is_flag):
                shown[change.key].remarks.append(Remark(NO_DEFAULT))
            if (
                WILL_BE_PAUSED in plan.warning
                and schema.is_flag
                and is_switched_off(bytes(change.raw or b""))
            ):
                paused.add(change.key)
        _remark_on_pending(page, plan.request, preview.changes, shown, schemas, paused)
        plan.changes = list(shown.values())


def refusal_of(page: PageRequest, plan: Plan) -> errors.StoreError | None:
    """Makes the dry run. It still raises an error that says nothing about the plan."""
    try:
        dry_run(page, plan)
    except (*TRANSIENT_ERRORS, errors.Unauthenticated):
        raise
    except errors.StoreError as error:
        return error
    return None


def review_page(page: PageRequest, plan: Plan, *, template: str = "review", **context: Any) -> HttpResponse:
    """With `can_edit`, its second button leads back to the form with all that was typed."""
    _ask_for_approval(page, plan)
    has_effect = plan.changes or WILL_END_CANARY in plan.warning
    is_empty = isinstance(plan.request, requests.KeyWrite) and not has_effect
    request = type(plan.request).__name__, msgspec.json.encode(plan.request)
    form = CommentForm(
        page.data if "comment" in page.data else None, initial={"comment": plan.request.comment}
    )
    page.data.setlist("seen_canaries", [str(canary.id) for canary in page.canaries(state="running")])
    hidden_fields = [page.encrypt("reviewed", request), *page.keep()]
    if sum(len(value) for _, value in hidden_fields) > form_limit_bytes():
        raise errors.TooLarge("The change is too large for the admin. Split it into smaller changes.")
    return page.render(
        template,
        plan.title,
        plan=plan,
        **listed(plan.changes),
        form=None if is_empty else form,
        forms=[_rollout_form(page, plan)] if plan.can_be_canary and not is_empty else [],
        hidden_fields=hidden_fields,
        **context,
    )


def _canary_url(page: PageRequest, request: Any, id: int) -> str:
    """A key that already has its new value takes no part in the canary."""
    key = str(request.ops[0].key if isinstance(request, requests.Txn) else request.key)
    with suppress(errors.StoreError):
        if page.canary(key).id == id:
            return page.url("canary_change", key=key)
    return page.url("canary_changelist")


def _rollout_form(page: PageRequest, plan: Plan) -> RolloutForm:
    """It has errors only if the person has asked for a rollout."""
    if page.request.POST.get("step") in ROLLOUT_STEPS:
        return page.form(RolloutForm)
    return RolloutForm(initial=RolloutForm.initial_of(plan.needs.rollout or USUAL_ROLLOUT))


def _refuse_ending_unseen_canary(page: PageRequest, request: Any) -> None:
    """Starting a canary leaves its key's revision as it is, so the request's own guard does not notice."""
    if not isinstance(request, requests.KeyWrite) or "unsure" in page.request.POST:
        return
    seen = page.data.getlist("seen_canaries")
    running = page.canaries(state="running")
    unseen = {key: each for each in running if str(each.id) not in seen for key in each.keys}
    try:
        changes = plans.dry_run(page, request).preview.changes if unseen else []
    except errors.StoreError:
        return  # the write says why, or turns out to be a repeat
    if canary := next((unseen[change.key] for change in changes if change.key in unseen), None):
        started = f"{who(canary)} started a canary on “{canary.key}” after you opened the page."
        raise errors.Conflict(started, canary=canary.id)


def _ask_for_approval(page: PageRequest, plan: Plan) -> None:
    """Under a protection, Save becomes a proposal."""
    needs = plans.required_review(page, plan.request, [each.key for each in plan.changes])
    plan.needs = needs = needs if plan.lacks_rollout else replace(needs, rollout=None)
    if needs.approvals or needs.rollout:
        approvals = needs.approvals or 1
        people = "another person has" if approvals == 1 else f"{approvals} other people have"
        note = f"This change needs approval. It is applied once {people} approved it."
        if needs.rollout:
            note = (
                f"A new value here needs {replace(needs, comment_required=False).describe()}. Without that "
                f"rollout, this change is applied once {people} approved it."
            )
        plan.notes = [note, *plan.notes]
        plan.request, plan.button = replace(plan.request, propose=True), "Ask for approval"
        plan.is_dangerous = False
        if getattr(plan.request, "edit", None):  # its reviewers see the rules as they are then
            plan.request = replace(plan.request, if_revision=None)
    if needs.comment_required:
        plan.request = replace(plan.request, comment="")  # a suggested one would explain nothing
        plan.notes = [*plan.notes, "This change requires a comment that explains it."]


def _remark_on_pending(
    page: PageRequest,
    request: Any,
    changes: list[Difference],
    shown: dict[str, ShownChange],
    schemas: SchemaSet,
    paused: set[str],
) -> None:
    """`paused` are the flags whose scheduled changes the request pauses, which its warning says."""
    scope = commonpath(list(shown))
    starts_at, ttl = getattr(request, "apply_at", None), getattr(request, "ttl", None)
    for item in page.each(requests.ListScheduled(scope, soonest=True)):
        has_room = item.key in shown and len(shown[item.key].remarks) < PAGE_ROWS
        if has_room and item.key not in paused and item.status == "pending" and not item.obstacle:
            value = "a secret value" if item.secret else label(item.raw or b"null", schemas.of(item.key))
            effect = "comes before yours" if starts_at and item.apply_at < starts_at else "will replace yours"
            if item.edit:
                effect, value = "changes only this", item.edit.describe()
            text = f"A scheduled change {effect}: {value} on {when(item.apply_at)}, by {who(item)}."
            shown[item.key].remarks.append(Remark(text, page.url("pending_changelist", prefix=item.key)))
    amends = (edit := getattr(request, "edit", None)) and edit.names_people and not (starts_at or ttl)
    for canary in page.canaries(scope, state="running"):
        for key in shown.keys() & canary.keys if not (starts_at and canary.ends_at <= starts_at) else ():
            effect = "also applies to that value" if amends else "ends that canary"
            text = f"{who(canary)} is trying another value in a canary. Your change {effect}."
            shown[key].remarks.append(Remark(text, page.url("canary_change", key=key), "See the canary"))
    for back in page.temporary(scope):
        if back.key in shown and not (starts_at and back.expires_at <= starts_at):
            effect = (
                "When your change ends, the value from before both changes is restored."
                if ttl
                else "Your change is permanent, so the earlier value will not be restored."
            )
            now, later = (bytes(raw) if raw else None for raw in (changes[0].raw_previous, back.raw))
            if edit and not ttl and keeps_timer(now, later, schemas.of(back.key).marks, edit):
                effect = "Your change also holds after that."
            text = f"The current value is temporary, until {when(back.expires_at)}. {effect}"
            shown[back.key].remarks.append(Remark(text, page.url("pending_changelist", prefix=back.key)))
