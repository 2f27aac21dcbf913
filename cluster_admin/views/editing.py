"""Changing keys: edit, review, save. Several keys are saved as one revision."""

from collections.abc import Callable, Mapping
from functools import partial
from posixpath import commonpath, dirname
from typing import Any

from django.contrib import messages
from django.http import HttpResponse, HttpResponseRedirect

from cluster_admin.core.page import PAGE_ROWS, TRANSIENT_ERRORS, PageRequest
from cluster_admin.display.changes import Remark
from cluster_admin.display.wording import when, who
from cluster_admin.forms.common import TimingForm
from cluster_admin.forms.keys import KeyForm
from cluster_admin.views.review import Plan, dry_run, review_page, save_reviewed
from raftstore.editing.declarations import declared_secrets
from raftstore.editing.flags import FlagState
from raftstore.editing.plans import find_key
from raftstore.formats.differences import TYPE_NAMES
from raftstore.model import errors, requests
from raftstore.model.api.base import Accepted
from raftstore.model.api.keys import Item
from raftstore.model.keys import check_key
from raftstore.model.schemas import KeySchema, as_secret
from raftstore.model.values import json_type
from raftstore.model.wording import counted
from raftstore.store.interface import schemas_of

# Draws the page of forms, given what its template needs for them.
ShowForms = Callable[[dict[str, Any]], HttpResponse]


def edit_keys(
    page: PageRequest,
    items: Mapping[str, Item | None],
    show: ShowForms,
    back: str,
    *,
    is_alone: bool = False,
) -> HttpResponse:
    """Runs the whole flow. `items` are the keys to offer: a form that is sent says itself which it has."""
    edit = _Edit(page, items, is_alone, back)
    if not page.is_post:
        return show(edit.context())
    if "leave" in page.request.POST:
        target = f"{page.request.path}?{page.request.POST['leave'].removeprefix('?')}"
        return (
            show(edit.context() | {"leaving_to": target}) if edit.is_touched else HttpResponseRedirect(target)
        )
    if edit.is_valid() and (answer := already_scheduled(page, edit.request(), edit.timing)):
        return answer
    # The cluster does not guard a scheduled change, so its conflicts are looked for here.
    if not (edit.is_valid() and edit.timing.is_scheduled and edit.show_conflicts()):
        if saved := save_reviewed(page, partial(_announce, page, back)):
            return saved
        if page.problem:
            edit = _Edit(page, {}, is_alone, back)
        if edit.is_valid() and page.request.POST.get("step") != "edit" and (answer := edit.review()):
            return answer
    return show(edit.context())


def already_scheduled(
    page: PageRequest, request: requests.Write[Any], timing: TimingForm
) -> HttpResponse | None:
    """Two changes to a key at one time are a repeat, or else a mistake, which `timing` then shows."""
    if not (isinstance(request, requests.PutKey) and (moment := request.apply_at)):
        return None
    for item in page.scheduled(request.key):
        if (item.key, item.apply_at, item.status) == (request.key, moment, "pending"):
            known = f"{who(item)} has already scheduled a change to “{item.key}” for {when(moment)}."
            is_same = (item.edit or item.raw, item.ttl) == (request.edit or request.value, request.ttl)
            if is_same and not item.secret:
                pending = page.url("pending_changelist", prefix=item.key)
                return page.redirect(pending, f"{known} Yours is the same, so it was not added.")
            timing.add_error("apply_at", f"{known} Cancel that one first, or choose another time.")
    return None


class _Edit:
    def __init__(
        self, page: PageRequest, items: Mapping[str, Item | None], is_alone: bool, back: str
    ) -> None:
        self.page, self.back = page, back
        data, keys = (page.data, _sent_keys(page)) if page.is_post else (None, list(items))
        schemas = schemas_of(page, keys)
        self.timing, self.forms = page.form(TimingForm), list[KeyForm]()
        secret_keys = declared_secrets()
        found = {key: items[key] if key in items else find_key(page, key) for key in keys}
        absent = [key for key in keys if found[key] is None]
        kept = page.call(requests.LookUpKeys(absent)).unset_secrets if absent else []
        for place, key in enumerate(keys):
            item, schema = found[key], schemas.of(key)
            if key in secret_keys:  # also before its declaration is published
                schema = KeySchema(as_secret(schemas.at(key)), schema.keywords)
            form = KeyForm(
                data,
                place,
                key,
                item,
                schema,
                is_alone=is_alone,
                is_kept_secret=key in kept,
                wanted=page.param("as"),
            )
            if is_alone and (schema.is_secret or (form.is_secret and not page.rights.sees_secrets)):
                form.fields["secret"].disabled = True
            self.forms.append(form)

    @property
    def changed(self) -> list[KeyForm]:
        return [form for form in self.forms if form.op]

    @property
    def is_touched(self) -> bool:
        return not self.is_valid() or self.timing.has_changed() or any(form.is_touched for form in self.forms)

    def is_valid(self) -> bool:
        return not [form for form in (*self.forms, self.timing) if not form.is_valid()]

    def context(self) -> dict[str, Any]:
        kept = {"comment": self.page.data.getlist("comment")} if "comment" in self.page.data else {}
        for place, form in enumerate(self.forms):
            if form.is_valid() and form.is_stale and not (form.is_touched or form.op):
                self.forms[place] = form.refreshed()
            elif form.is_valid() and form.op and (form.is_stale or form.replaces_theirs):
                form.show_conflict()
            kept |= form.withhold_secret()
        return {
            "forms": self.forms,
            "form": self.timing,
            "hidden_fields": self.page.keep(kept),
            "back": self.back,
        }

    def review(self) -> HttpResponse | None:
        """None if the forms have something to say first."""
        if self.show_conflicts():
            return None
        if not self.changed:
            return self._nothing_to_save()
        if any(self.timing.cleaned_data.values()) and not isinstance(self.request(), requests.PutKey):
            field = "apply_at" if self.timing.is_scheduled else "lasts"
            self.timing.add_error(
                field, "This works only for a new value of one key. Change one key at a time."
            )
            return None
        plan = Plan("Review the change", self.request(), "Save", self._notes())
        # The cluster names one refused key at a time.
        while self.changed and not self._try(plan):
            plan.request = self.request()
        if not self.is_valid() or not plan.changes:
            return None
        for change in plan.changes:
            [form] = [form for form in self.changed if form.label == change.key]
            change.remarks += _about_secrecy(form)
            if form.replaces_theirs:
                change.remarks.append(
                    Remark(f"{_their_change(form)}, while you were editing. Saving undoes that.")
                )
        folder = commonpath([dirname(change.key) for change in plan.changes])
        return review_page(self.page, plan, back=self.back, can_edit=True, prefix=folder)

    def show_conflicts(self) -> bool:
        stale = [form for form in self.changed if form.is_stale]
        for form in stale:
            form.rebase()
            form.refuse(
                f"{_their_change(form)}, after you opened this page. Review again to save your value instead."
            )
        if stale and "unsure" not in self.page.request.POST:
            self.page.problem = "Nothing was saved, because someone else made a change first."
        return bool(stale)

    def _try(self, plan: Plan) -> bool:
        """A dry run. False if it refused one key, which is then left out so that the others are tried too."""
        try:
            dry_run(self.page, plan)
        except errors.StoreError as error:
            if form := next((form for form in self.changed if form.label == error.facts.get("key")), None):
                form.refuse(form.explain(error))
                form.op = None
                return False
            if isinstance(error, errors.Unauthenticated):
                raise
            outcome = "Try again in a moment." if isinstance(error, TRANSIENT_ERRORS) else ""
            self.page.problem = f"This cannot be saved. {error.detail} {outcome}"
        return True

    def request(self) -> requests.Write[Any]:
        ops = [form.op for form in self.changed if form.op]
        checks = [requests.Check(key=f.label, revision=f.cleaned_data["revision"]) for f in self.changed]
        if len(ops) != 1 or not isinstance(put := ops[0], requests.Put):
            return requests.Txn(ops, checks)
        if (form := self.changed[0]).edit and not put.secret:
            return self.timing.timed(FlagState(put.key, form.item, form.schema).request(self.page, form.edit))
        return self.timing.timed(requests.PutKey(put.value, put.key, checks[0].revision, put.secret))

    def _notes(self) -> list[str]:
        if len(self.changed) > 1:
            return [f"These {len(self.changed)} keys change together, as one revision."]
        return [self.timing.describe(getattr(self.request(), "edit", None))]

    def _nothing_to_save(self) -> HttpResponse:
        """A value that is there already may be the person's own, from a save whose outcome was unknown."""
        message = "Nothing was changed, so nothing was saved."
        for form in self.forms:
            if form.item and form.is_touched and form.is_stale:
                saved = f"{who(form.item)} saved it on {when(form.item.updated_at)}"
                message = f"“{form.label}” already has that value: {saved}. There is nothing more to save."
        return self.page.redirect(self.back, message, messages.INFO)


def _their_change(form: KeyForm) -> str:
    return f"{who(form.item)} changed it on {when(form.item.updated_at)}" if form.item else "It was deleted"


def _about_secrecy(form: KeyForm) -> list[Remark]:
    """What the dry run cannot tell, since it masks secrets."""
    if not isinstance(form.op, requests.Put):
        return []
    old_type, new_type, remarks = form.item and form.item.type, json_type(form.op.value), []
    if form.op.secret is False:
        remarks.append(Remark("The key stops being secret. Everyone who may read it will see the new value."))
    if old_type and old_type != new_type:
        remarks.append(Remark(f"The type changes from {TYPE_NAMES[old_type]} to {TYPE_NAMES[new_type]}."))
    return remarks


def _announce(page: PageRequest, back: str, request: Any, reply: Any) -> HttpResponse:
    keys = [op.key for op in request.ops] if isinstance(request, requests.Txn) else [request.key]
    what = f"“{keys[0]}”" if len(keys) == 1 else counted(len(keys), "key")
    if isinstance(reply, Accepted):
        return page.redirect(
            page.url("pending_changelist", prefix=keys[0]), f"The change to {what} is scheduled."
        )
    return page.redirect(back, f"Saved {what} as revision {reply.revision}.")


def _sent_keys(page: PageRequest) -> list[str]:
    names = (f"k{place}-key" for place in range(PAGE_ROWS))
    return [check_key(str(page.data[name])) for name in names if name in page.data]
