"""Runs a view for a logged-in user, and keeps what was typed into a form whose session has ended.

Django would answer such a form with its login page. Here the person logs in again, and the form reaches its
view unconfirmed. `PageRequest` then refuses every write, so the view shows the form once more. A form
whose CSRF token had to be replaced has the field `stale`, and is treated in the same way.
"""

from collections.abc import Callable
from typing import Any

from django.contrib.admin import AdminSite
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from django.utils.module_loading import import_string
from django.views.decorators.debug import sensitive_post_parameters

from cluster_admin.backends import Backend
from cluster_admin.core.locales import reader_languages, reader_zone
from cluster_admin.core.page import TRANSIENT_ERRORS, PageRequest
from raftstore.model import errors

_NOT_SAVED = "Nothing has been saved yet. Check what you entered below, and submit it again."
_TITLES: dict[type[errors.StoreError], str] = {
    errors.Invalid: "That request is not valid",
    errors.Unauthenticated: "Your session has ended",
    errors.Forbidden: "That is not allowed",
    errors.ApprovalRequired: "That needs approval",
    errors.RolloutRequired: "That needs a rollout, or approval",
    errors.UpgradePending: "The cluster is not fully upgraded",
    errors.NotFound: "That does not exist",
    errors.Conflict: "That cannot be done as things stand",
    errors.Compacted: "The history no longer goes back that far",
    errors.TooLarge: "That is too large",
    errors.SchemaViolation: "A value is not allowed",
    errors.ValidationRequired: "Only its application can validate that",
    errors.Overloaded: "The cluster is busy",
    errors.Unavailable: "The cluster is not responding",
    errors.OutcomeUnknown: "The cluster is not responding",
    errors.QuotaExceeded: "The store is full",
}


@sensitive_post_parameters()  # Django mails a failed request's form to the project's administrators
def dispatch(
    request: HttpRequest, view: str, site: AdminSite, backend: Backend, section: Any = None
) -> HttpResponse:
    """`view` is a dotted path from the URLconf. `section` is the `ModelAdmin` that decides who may see it."""
    page = PageRequest(request, site, backend, section and section.opts)

    def show(request: HttpRequest) -> HttpResponse:
        try:
            if section and not section.has_view_permission(request):
                raise errors.Forbidden(backend.refusal(request, section.may_view, "see this page"))
            response: HttpResponse = import_string(view)(page)
        except errors.StoreError as error:
            return _failure_page(page, error)
        return response

    logged_in = site.admin_view(show, cacheable=True)
    is_current = "stale" not in request.POST and "resumed" not in request.POST
    with timezone.override(reader_zone(request)), reader_languages(request, is_node=backend.is_node):
        if not page.is_post or (is_current and site.has_permission(request)):
            page.is_confirmed = page.is_post
            response = logged_in(request)
        elif "once" in request.POST and is_own_form(request):
            response = _resume(page, logged_in)
        else:
            refusal = "Not saved. The form came from another site, or a proxy changed its Host header."
            response = _failure_page(page, errors.Forbidden(refusal))
    if not response.has_header("Cache-Control"):
        add_never_cache_headers(response)
    return response


def is_own_form(request: HttpRequest) -> bool:
    """Whether the browser says that one of this site's pages sent it."""
    if request.headers.get("Sec-Fetch-Site") == "same-origin":  # also right where a proxy changes the Host
        return True
    source = request.headers.get("Origin") or request.headers.get("Referer", "")
    return source.startswith(("http://", "https://")) and source.split("/")[2] == request.get_host()


def _resume(page: PageRequest, logged_in: Callable[[HttpRequest], HttpResponse]) -> HttpResponse:
    """A site with a method `log_in` takes the password on the spot. Any other's login opens in a new tab."""
    request, login_form = page.request, None
    if "unsure" in request.POST:
        page.form_id, page.is_outcome_unknown = request.POST["once"], True
    sent = request.POST.copy()
    was_resumed = bool(sent.pop("resumed", None))
    login = {name: sent.pop(name)[0] for name in ("login-username", "login-password") if name in sent}
    request.POST = sent  # type: ignore[assignment]
    if not page.site.has_permission(request) and (log_in := getattr(page.site, "log_in", None)):
        login_form, _ = log_in(request, login if login and "stale" not in sent else None, prefix="login")
    if not page.site.has_permission(request):
        return page.render(
            "session_ended",
            "Your session has ended",
            status=403,
            form=login_form,
            hidden_fields=page.resend_fields(),
        )
    reason = "You are logged in again." if was_resumed else "This page was opened before your last login."
    page.notice = f"{reason} {'Check it, and send it again.' if page.is_outcome_unknown else _NOT_SAVED}"
    response = logged_in(request)
    if response.status_code == 200 and not was_resumed:
        response.status_code = 403
    return response


def _failure_page(page: PageRequest, error: errors.StoreError) -> HttpResponse:
    """For an error that no form can show. A form that failed for a transient reason can be sent again."""
    title, status = _TITLES.get(type(error), "That did not work"), error.status
    if isinstance(error, errors.Unauthenticated) and not page.backend.is_node:
        title, status = "The cluster refuses this project's token", 502
    if page.is_confirmed and not page.problem:
        page.fail(error)
    if error.detail not in page.problem:
        page.problem = f"{page.problem} {error.detail}".strip()
    is_transient = isinstance(error, TRANSIENT_ERRORS)
    may_resend = is_transient or isinstance(error, errors.Unauthenticated)
    return page.render(
        "failure",
        title,
        status=status,
        is_transient=is_transient,
        is_forbidden=isinstance(error, errors.Forbidden),
        hidden_fields=page.resend_fields() if may_resend else [],
    )
