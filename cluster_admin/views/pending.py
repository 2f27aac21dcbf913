"""Temporary and scheduled changes that wait for their time."""

from datetime import UTC, datetime

from django.http import HttpResponse

from cluster_admin.core.page import PAGE_ROWS, PageRequest
from cluster_admin.display.upcoming import Upcoming, upcoming_changes
from cluster_admin.display.wording import when, who
from cluster_admin.views.review import Plan, confirm
from raftstore.model import errors, requests


def index(page: PageRequest) -> HttpResponse:
    prefix, start = page.param("prefix"), page.revision("after") if page.param("after") else 0
    found, end = upcoming_changes(page, prefix, start + PAGE_ROWS + 1), start + PAGE_ROWS
    following = end if len(found) > end else None
    return page.render("pending", "Pending changes", upcoming=found[start:end], following=following)


def cancel(page: PageRequest) -> HttpResponse:
    def plan() -> Plan:
        found, request = _find(page, page.param("id")), requests.CancelScheduled(page.param("id"))
        notes = [
            f"{who(found.item)} scheduled it for {when(found.at)}.",
            "The scheduled value is not kept anywhere else. Copy it first if you may need it again.",
        ]
        verb = "Dismiss" if found.status == "failed" else "Cancel"
        title, changes = f"{verb} this scheduled change?", [found.change]
        return Plan(title, request, f"{verb} change", notes, changes, is_dangerous=True)

    return confirm(
        page, plan, lambda _: "The scheduled change is removed.", _back(page), back_label="Keep it"
    )


def pause(page: PageRequest) -> HttpResponse:
    def plan() -> Plan:
        found, request = _find(page, page.param("id")), requests.PauseScheduled(page.param("id"))
        note = f"It is due on {when(found.at)}, and will wait until someone resumes it:"
        return Plan("Pause this scheduled change?", request, "Pause", [note], [found.change])

    return confirm(page, plan, lambda _: "The scheduled change is paused.", _back(page))


def resume(page: PageRequest) -> HttpResponse:
    def plan() -> Plan:
        found, request = _find(page, page.param("id")), requests.ResumeScheduled(page.param("id"))
        is_overdue = found.at <= datetime.now(UTC)
        note = (
            "Its time has passed, so it takes effect immediately:"
            if is_overdue
            else f"It takes effect on {when(found.at)}:"
        )
        return Plan("Resume this scheduled change?", request, "Resume", [note], [found.change])

    return confirm(page, plan, lambda _: "The scheduled change is resumed.", _back(page))


def end(page: PageRequest) -> HttpResponse:
    key, keep = page.param("key"), bool(page.param("keep"))

    def plan() -> Plan:
        found = _find(page, "")
        found.earlier = None
        request = requests.EndTemporary(key, keep, found.current.revision if found.current else 0)
        if keep:
            note = f"The key keeps its current value. This change, due on {when(found.at)}, is cancelled:"
            return Plan(
                "Make the temporary value permanent?", request, "Make permanent", [note], [found.change]
            )
        note = f"The previous value is restored now, instead of on {when(found.at)}:"
        return Plan("End the temporary change now?", request, "End now", [note], [found.change])

    outcome = f"“{key}” {'keeps its value permanently' if keep else 'has its previous value again'}."
    return confirm(page, plan, lambda _: outcome, _back(page))


def _back(page: PageRequest) -> str:
    if page.param("flag"):
        return page.url("flag_change", key=page.param("key"))
    return page.url("pending_changelist", prefix=page.param("prefix"))


def _find(page: PageRequest, scheduled_id: str) -> Upcoming:
    """Without an id, the end of the key's temporary change."""
    for each in upcoming_changes(page, page.param("key"), is_exact=True):
        if str(getattr(each.item, "id", "")) == scheduled_id:
            return each
    raise errors.NotFound("That change is no longer pending. It has taken effect, or someone has ended it.")
