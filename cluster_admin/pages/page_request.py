"""One request to one page: its way to the cluster, writes that take effect once, and the page's frame."""

import secrets
from collections.abc import Callable, Container
from functools import cached_property
from hashlib import sha256
from typing import Any, TypeVar

import msgspec
from django import forms
from django.contrib import messages
from django.contrib.admin import AdminSite
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.http import urlencode
from msgspec.structs import replace

from cluster_admin.gate import ClusterAccess, Gate
from raftstore.model import errors, requests
from raftstore.model.limits import MAX_COMMENT_CHARS, MAX_REVISION
from raftstore.model.requests import R
from raftstore.model.rights import Rights
from raftstore.model.store import Store

F = TypeVar("F", bound=forms.Form)
# Takes a form's cleaned data, and gives the message of success.
FormAction = Callable[[dict[str, Any]], str]
PAGE_ROWS = 50
_PLUMBING = ("csrfmiddlewaretoken", "once", "unsure")
_PASSING = (errors.Unavailable, errors.Overloaded, errors.OutcomeUnknown)
UNKNOWN = (
    "The outcome is unknown: the change may have been applied, or may yet be. "
    "It is safe to send it again from this page, since it takes effect only once."
)


def page_url(request: HttpRequest, page: str, /, **query: Any) -> str:
    """Of a page such as `key_change`. Empty parameters are left out."""
    given = urlencode({name: value for name, value in query.items() if value not in ("", None)}, doseq=True)
    address = reverse(f"admin:cluster_admin_{page}", current_app=request.current_app)
    return f"{address}?{given}" if given else address


def prefix_field(meaning: str) -> Any:
    """Untyped, since a form has an attribute `prefix` of its own. Django keeps the two apart."""
    return forms.CharField(required=False, strip=False, help_text=meaning)


class CommentForm(forms.Form):
    comment = forms.CharField(
        required=False, max_length=MAX_COMMENT_CHARS, help_text="Why. It is kept with the change."
    )


class PageRequest(Store):
    """As a store, it reads the node's own copy while the cluster has no quorum."""

    def __init__(self, request: HttpRequest, site: AdminSite, gate: Gate, section: Any = None) -> None:
        request.current_app = site.name
        self.request, self.gate, self._site, self._section = request, gate, site, section
        self.is_post = request.method == "POST"
        self.problem = ""
        # The next form's token. It stays the same while an attempt may still be repeated.
        self.once, self.is_unsure = secrets.token_hex(16), False

    @cached_property
    def connection(self) -> ClusterAccess:
        return self.gate.connect(self.request)

    @property
    def rights(self) -> Rights:
        return self.connection.rights

    def call(self, request: requests.Request[R], *, idempotency_key: str | None = None) -> R:
        if isinstance(request, requests.Read) and not self.connection.has_quorum:
            request = replace(request, consistency="local")
        return self.connection.store.call(request, idempotency_key=idempotency_key)

    def write(self, request: requests.Write[R]) -> R:
        return self.call(request, idempotency_key=self.idempotency_key(request))

    def idempotency_key(self, content: Any) -> str | None:
        """The same for one form sent twice, and another once its content is edited."""
        once = self.request.POST.get("once")
        return once and sha256(msgspec.json.encode((once, content))).hexdigest()

    def param(self, name: str) -> str:
        return self.request.GET.get(name, "")

    def revision(self, text: str) -> int:
        if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= MAX_REVISION):
            raise errors.Invalid(f"{text[:40]!r} is not a revision.")
        return int(text)

    def form(self, kind: type[F], **initial: Any) -> F:
        if self.is_post:
            return kind(self.request.POST, self.request.FILES, initial=initial)
        return kind(initial=initial)

    def carried(self, but: Container[str] = ()) -> list[tuple[str, str]]:
        """What was sent, for a form that sends it again."""
        sent = self.request.POST.lists()
        return [(n, value) for n, values in sent if n not in _PLUMBING and n not in but for value in values]

    def url(self, page: str, /, **query: Any) -> str:
        return page_url(self.request, page, **query)

    def require(self, is_allowed: bool, what: str) -> None:
        if not is_allowed:
            raise errors.Forbidden(f"You may not {what}.")

    def submit(self, form: forms.Form, act: FormAction, to: str) -> HttpResponse | None:
        """Acts on a valid form and leaves for `to`. With None, the page shows the form."""
        if form.is_valid():
            try:
                return self.leave(to, act(form.cleaned_data))
            except errors.StoreError as error:
                self.fail(error)
        return None

    def confirm(
        self,
        title: str,
        notes: Callable[[], list[str]],
        button: str,
        act: FormAction,
        back: str,
        *,
        is_dangerous: bool = True,
    ) -> HttpResponse:
        """Says what will follow, and acts once the person agrees."""
        form = self.form(CommentForm)
        return self.submit(form, act, back) or self.render(
            "confirm", title, notes=notes(), form=form, button=button, back=back, is_dangerous=is_dangerous
        )

    def leave(self, to: str, message: str, level: int = messages.SUCCESS) -> HttpResponse:
        messages.add_message(self.request, level, message)
        return HttpResponseRedirect(to)

    def fail(self, error: errors.StoreError) -> None:
        """Has the page say what became of a write."""
        if isinstance(error, _PASSING):
            self.once = self.request.POST.get("once", self.once)
            self.is_unsure = isinstance(error, errors.OutcomeUnknown) or "unsure" in self.request.POST
        self.problem = f"{UNKNOWN if self.is_unsure else 'The change was not applied.'} {error.detail}"

    def render(self, template: str, title: str, *, status: int = 200, **context: Any) -> HttpResponse:
        frame = {
            "title": title,
            "visit": self,
            "request": self.request,
            "section": self._section,
            "link": vars(self).get("connection"),
        }
        if self._section:
            frame["section_url"] = self.url(f"{self._section.model_name}_changelist")
        context = self._site.each_context(self.request) | frame | context
        return TemplateResponse(self.request, f"cluster_admin/{template}.html", context, status=status)

    def failure_page(self, error: errors.StoreError) -> HttpResponse:
        """For what a page does not handle itself. What was typed can be sent again from here."""
        title, status = error.to_problem()["title"], error.status
        if isinstance(error, _PASSING):
            title = "The cluster does not answer"
        elif isinstance(error, errors.Unauthenticated) and not self.gate.is_node:
            title, status = "The cluster refuses this project's token", 502
        if self.is_post and not self.problem:
            self.fail(error)
        self.problem = self.problem or error.detail
        has_more = self.request.FILES or any("password" in name for name in self.request.POST)
        carried = self.carried() if isinstance(error, _PASSING) and not has_more else []
        return self.render("failure", title, status=status, carried=carried)
