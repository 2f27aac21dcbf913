"""Adding and changing keys: edit, review the difference, save. Several keys are saved as one revision."""

from datetime import datetime
from posixpath import commonpath, dirname
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse, HttpResponseRedirect
from django.utils import timezone
from msgspec import Raw

from cluster_admin.pages.declarations import Declarations
from cluster_admin.pages.display import compare_change
from cluster_admin.pages.key_form import KeyForm
from cluster_admin.pages.keys import find_key
from cluster_admin.pages.page_request import PAGE_ROWS, CommentForm, PageRequest
from raftstore.model import errors, replies, requests
from raftstore.model.keys import check_key, check_prefix, is_under
from raftstore.model.limits import KIB

# Larger values are edited one at a time, so that the form of several stays within a request's limit.
MAX_SHARED_BYTES = 16 * KIB
RECENT_CHANGES = 5


class MomentField(forms.DateTimeField):
    """A time to come, in the zone in which the pages show times."""

    def __init__(self, meaning: str, **options: Any) -> None:
        widget = forms.DateTimeInput({"type": "datetime-local"})
        super().__init__(required=False, widget=widget, help_text=meaning, **options)

    def get_bound_field(self, form: forms.BaseForm, field_name: str) -> forms.BoundField:
        bound = super().get_bound_field(form, field_name)
        now = timezone.localtime(datetime.now().astimezone())
        bound.help_text = (
            f"{self.help_text} In {timezone.get_current_timezone_name()}, where it is now {now:%H:%M}."
        )
        return bound

    def to_python(self, value: Any) -> datetime | None:
        if (moment := super().to_python(value)) is None:
            return None
        moment = moment if timezone.is_aware(moment) else timezone.make_aware(moment)
        if moment <= datetime.now().astimezone():
            raise forms.ValidationError("That time has passed.")
        return moment


class TimingForm(CommentForm):
    lasts = forms.IntegerField(
        required=False,
        min_value=1,
        max_value=10**9,
        label="Only for",
        help_text="Then the key goes back to what it held. Leave it empty to change it for good.",
    )
    unit = forms.TypedChoiceField(
        choices={1: "seconds", 60: "minutes", 3600: "hours", 86_400: "days"},
        coerce=int,
        required=False,
        initial=60,
        widget=forms.Select({"aria-label": "Unit of time"}),
    )
    apply_at = MomentField("Leave it empty to apply it now.", label="Not before")


def add(visit: PageRequest) -> HttpResponse:
    """The name comes first, since it decides which schema shapes the form."""
    visit.require(bool(visit.rights.writable), "add keys")
    prefix = check_prefix(visit.param("prefix"))
    if key := visit.param("key"):
        try:
            visit.require(visit.rights.may_write(check_key(key)), f"write {key!r}")
        except errors.StoreError as error:
            visit.problem = error.detail
        else:
            if find_key(visit, key):
                messages.warning(visit.request, "This key exists already. You are changing it.")
            return HttpResponseRedirect(visit.url("key_change", key=key))
    return visit.render("key_add", "Add key", key=key or (prefix and f"{prefix}/"), prefix=prefix)


def change(visit: PageRequest) -> HttpResponse:
    keys = _sent_keys(visit) if visit.is_post else _chosen_keys(visit)
    if not keys:
        back = visit.url("key_changelist", prefix=visit.param("prefix"))
        return visit.leave(back, "There are no keys here that you may change.", messages.WARNING)
    edit = _Edit(visit, keys)
    step = visit.request.POST.get("step")
    if not (visit.is_post and edit.is_valid()) or step == "edit":
        return edit.show()
    return edit.save() if step == "save" and edit.changed else edit.review()


class _Edit:
    def __init__(self, visit: PageRequest, keys: list[str]) -> None:
        self.visit, self.is_alone = visit, len(keys) == 1
        self.folder = commonpath([dirname(key) for key in keys])
        self.back = visit.url("key_changelist", prefix=self.folder)
        declarations = Declarations(visit, keys[0] if self.is_alone else self.folder)
        data, wanted = visit.request.POST if visit.is_post else None, visit.param("as")
        self.forms: list[KeyForm] = []
        self.too_large: list[str] = []
        for key in keys:
            item = find_key(visit, key)
            if item and not (self.is_alone or visit.is_post) and len(item.raw or b"") > MAX_SHARED_BYTES:
                self.too_large.append(key)
                continue
            place, declaration = len(self.forms), declarations.of(key)
            form = KeyForm(data, place, key, item, declaration, is_alone=self.is_alone, wanted=wanted)
            if declaration.is_secret or (form.is_secret and not visit.rights.sees_secrets):
                form.fields["secret"].disabled = True
            self.forms.append(form)

    @property
    def changed(self) -> list[KeyForm]:
        return [form for form in self.forms if form.raw is not None]

    def is_valid(self) -> bool:
        return not [form for form in self.forms if not form.is_valid()]

    def show(self) -> HttpResponse:
        visit, sent = self.visit, self.visit.request.POST
        context: dict[str, Any] = {
            "forms": self.forms,
            "prefix": self.folder,
            "back": self.back,
            "carried": [(name, sent[name]) for name in TimingForm.base_fields if name in sent],
            "may_write": all(visit.rights.may_write(form.name) for form in self.forms),
        }
        if not self.is_alone:
            return visit.render("key_edit", "Change several keys", too_large=self.too_large, **context)
        [form] = self.forms
        recent = visit.call(requests.History(form.name, limit=RECENT_CHANGES)).items
        waiting = visit.call(requests.ListScheduled(form.name, limit=PAGE_ROWS)).items
        is_known = form.item or form.declaration.is_declared
        return visit.render(
            "key_edit",
            "View key" if not context["may_write"] else "Change key" if is_known else "Add key",
            alone=form,
            recent=[(item, compare_change(item, max_lines=12)) for item in recent],
            scheduled=[item for item in waiting if item.key == form.name],
            **context,
        )

    def review(self) -> HttpResponse:
        visit = self.visit
        if self._show_conflicts():
            return self.show()
        if not self.changed:
            return visit.leave(self.back, "Nothing was changed, so nothing was saved.", messages.INFO)
        return self._review_page(self._timing_type(initial=visit.request.POST.dict()))

    def save(self) -> HttpResponse:
        """The cluster checks the revisions, not this page, so that a repeat gets its first answer."""
        visit, timing = self.visit, self.visit.form(self._timing_type)
        if not timing.is_valid():
            return self._review_page(timing)
        if timing.cleaned_data.get("apply_at") and self._show_conflicts():
            return self.show()
        try:
            reply = visit.write(self._request(timing.cleaned_data))
        except errors.StoreError as error:
            return self._after_refusal(error, timing)
        what = f"“{self.changed[0].name}”" if len(self.changed) == 1 else f"{len(self.changed)} keys"
        if isinstance(reply, replies.Accepted):
            return visit.leave(visit.url("pending_changelist"), f"The change to {what} is scheduled.")
        if isinstance(reply, replies.Written) and reply.warning:
            messages.warning(visit.request, reply.warning)
        return visit.leave(self.back, f"Saved {what} as revision {reply.revision}.")

    def _after_refusal(self, error: errors.StoreError, timing: CommentForm) -> HttpResponse:
        if isinstance(error, errors.Conflict):
            fresh = _Edit(self.visit, [form.name for form in self.forms])
            if fresh.is_valid() and fresh._show_conflicts():
                return fresh.show()
        if isinstance(error, errors.SchemaViolation):
            for form in self.changed:
                if form.name == error.facts.get("key"):
                    form.refuse(error.detail)
                    return self.show()
        self.visit.fail(error)
        return self._review_page(timing)

    def _review_page(self, timing: CommentForm) -> HttpResponse:
        return self.visit.render(
            "key_review",
            "Review the change",
            form=timing,
            changed=[(form, form.comparison()) for form in self.changed],
            carried=self.visit.carried(but=["step", *TimingForm.base_fields]),
            prefix=self.folder,
        )

    @property
    def _timing_type(self) -> type[CommentForm]:
        """Only a change to one key can be timed."""
        return TimingForm if len(self.changed) == 1 else CommentForm

    def _request(self, timing: dict[str, Any]) -> requests.Write[Any]:
        puts = [requests.Put(form.name, Raw(form.raw or b""), form.secrecy) for form in self.changed]
        checks = [
            requests.Check(key=form.name, revision=form.cleaned_data["revision"]) for form in self.changed
        ]
        if len(puts) > 1:
            return requests.Txn([*puts], checks, comment=timing["comment"])
        # A check on a scheduled change would be made at its time, and any edit until then would cancel it.
        revision = None if timing["apply_at"] else checks[0].revision
        ttl = timing["lasts"] and timing["lasts"] * (timing["unit"] or 60)
        [put] = puts
        return requests.PutKey(
            put.value, put.key, revision, put.secret, ttl, timing["apply_at"], comment=timing["comment"]
        )

    def _show_conflicts(self) -> bool:
        if stale := [form for form in self.changed if form.is_stale]:
            self.visit.problem = (
                "Someone else changed this meanwhile, so nothing was saved. Both versions are below."
            )
        for form in stale:
            form.rebase()
        return bool(stale)


def _sent_keys(visit: PageRequest) -> list[str]:
    names = (f"k{place}-key" for place in range(PAGE_ROWS))
    return [check_key(visit.request.POST[name]) for name in names if name in visit.request.POST]


def _chosen_keys(visit: PageRequest) -> list[str]:
    """Those that were ticked, or else the first of the prefix."""
    keys = list(dict.fromkeys(map(check_key, visit.request.GET.getlist("key"))))
    if not keys:
        prefix = check_prefix(visit.param("prefix"))
        present = [item.key for item in visit.call(requests.ListKeys(prefix, limit=PAGE_ROWS + 1)).items]
        declared = [key for key in Declarations(visit, prefix).keys if is_under(key, prefix)]
        keys = sorted(filter(visit.rights.may_write, {*present, *declared}))
    if len(keys) > PAGE_ROWS:
        messages.info(visit.request, f"These are the first {PAGE_ROWS} keys. Tick others in the list.")
    return keys[:PAGE_ROWS]
