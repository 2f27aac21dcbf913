"""The first page, with the cluster's health and its recent and coming changes, and the reader's time zone."""

from typing import Any

from django.http import HttpResponse, HttpResponseRedirect
from django.utils.http import url_has_allowed_host_and_scheme

from cluster_admin.core.locales import CHOSEN_COOKIE
from cluster_admin.core.page import PAGE_ROWS, PageRequest
from cluster_admin.display.reports import reports_under
from cluster_admin.display.revisions import revisions_of
from cluster_admin.display.status import notable_proposals
from cluster_admin.display.upcoming import upcoming_changes
from cluster_admin.forms.common import ZoneForm
from cluster_admin.views.keys import list_folder
from raftstore.model import requests

REVISIONS = 6
CHANGES_OF_EACH = 3
UPCOMING = 5
FOLDERS = 12
# Of what needs attention. Beyond that, the page says "more than".
COUNTED = 10
ZONE_KEPT_S = 365 * 86_400


def home(page: PageRequest) -> HttpResponse:
    if not page.rights.readable:
        page.notice = "You do not have permission to read any keys. Ask an administrator for access."
    recent = page.call(requests.History(fold=CHANGES_OF_EACH, limit=REVISIONS * CHANGES_OF_EACH)).items
    upcoming = upcoming_changes(page, "", UPCOMING + 1, is_excerpt=True)
    folders = list_folder(page, "").folders
    own = page.call(requests.ListProposals(changes=False, own=True, limit=PAGE_ROWS)).items
    return page.render(
        "overview",
        "Overview",
        cluster=page.cluster(),
        troubled=page.call(requests.ListScheduled(only="troubled", limit=COUNTED)),
        proposals=page.call(requests.ListProposals(state="open", changes=False, limit=COUNTED)),
        dropped=[item for item in notable_proposals(own) if item.state != "open"][:UPCOMING],
        reports=reports_under(page, ""),
        revisions=revisions_of(page, recent)[:REVISIONS],
        upcoming=upcoming[:UPCOMING],
        more_upcoming=upcoming[UPCOMING:],
        folders=[(path, path, keys) for path, keys in folders.items()][:FOLDERS],
    )


def choose_zone(page: PageRequest) -> HttpResponse:
    form, back = page.form(ZoneForm, zone=page.request.COOKIES.get(CHOSEN_COOKIE)), page.param("next")
    if not url_has_allowed_host_and_scheme(back, allowed_hosts=None):
        back = page.url("overview_changelist")

    def act(data: dict[str, Any]) -> HttpResponse:
        response, age_s = HttpResponseRedirect(back), ZONE_KEPT_S if data["zone"] else 0
        response.set_cookie(
            CHOSEN_COOKIE, data["zone"], age_s, secure=page.request.is_secure(), samesite="Lax"
        )
        return response

    return page.form_page("Time zone", form, act, back)
