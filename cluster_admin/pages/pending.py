"""Temporary and scheduled changes that wait for their time."""

from typing import Any

from django.http import HttpResponse

from cluster_admin.pages.keys import find_key
from cluster_admin.pages.page_request import PAGE_ROWS, CommentForm, PageRequest
from raftstore.model import requests


def overview(visit: PageRequest) -> HttpResponse:
    def act(_: dict[str, Any]) -> str:
        sent = visit.request.POST
        if "id" in sent:
            visit.write(requests.CancelScheduled(sent["id"]))
            return "The scheduled change is removed."
        key, keep = sent.get("key", ""), "keep" in sent
        visit.write(requests.EndTemporary(key, keep, visit.revision(sent.get("guard", ""))))
        return f"The change to “{key}” is {'permanent now' if keep else 'taken back'}."

    if done := visit.submit(visit.form(CommentForm), act, visit.request.get_full_path()):
        return done
    prefix, may_write = visit.param("prefix"), visit.rights.may_write
    temporary = visit.call(
        requests.ListTemporary(prefix, after=visit.param("after") or None, limit=PAGE_ROWS)
    )
    scheduled = visit.call(
        requests.ListScheduled(prefix, after=visit.param("later") or None, limit=PAGE_ROWS)
    )
    return visit.render(
        "pending",
        "Pending changes",
        temporary=[(item, find_key(visit, item.key), may_write(item.key)) for item in temporary.items],
        scheduled=[(item, may_write(item.key)) for item in scheduled.items],
        following=temporary.next,
        later=scheduled.next,
    )
