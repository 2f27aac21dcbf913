"""The feed of changes, undoing one, putting a prefix back, and the audit log."""

from itertools import groupby
from posixpath import commonpath, dirname
from typing import Any, NamedTuple

from django.http import HttpResponse

from cluster_admin.pages.display import Comparison, compare_change
from cluster_admin.pages.page_request import PAGE_ROWS, CommentForm, PageRequest
from raftstore.model import errors, requests
from raftstore.model.keys import check_prefix
from raftstore.model.replies import HistoryItem


class Revision(NamedTuple):
    """The part of one revision that is on this page. `scope` is the prefix that is offered to put back."""

    head: HistoryItem
    changes: list[Comparison]
    scope: str
    may_undo: bool


def feed(visit: PageRequest) -> HttpResponse:
    key, prefix, author = visit.param("key"), visit.param("prefix"), visit.param("author").strip()
    if author and ":" not in author:
        author = f"{'user' if visit.gate.is_node else 'person'}:{author}"
    after = visit.param("after") or None
    wanted = requests.History(
        key or None, "" if key else prefix, author or None, after=after, limit=PAGE_ROWS
    )
    try:
        page = visit.call(wanted)
    except (errors.Invalid, errors.TooLarge, errors.Forbidden) as error:
        visit.problem = error.detail
        return visit.render("history", "History")
    revisions = by_revision(visit, page.items, key or prefix)
    return visit.render("history", "History", revisions=revisions, following=page.next)


def by_revision(visit: PageRequest, items: list[HistoryItem], scope: str = "") -> list[Revision]:
    revisions = []
    for _, group in groupby(items, lambda item: item.revision):
        changes = sorted(group, key=lambda item: item.key)
        folder = commonpath([dirname(item.key) or item.key for item in changes])
        comparisons = [compare_change(item, max_lines=30) for item in changes]
        may_undo = all(visit.rights.may_write(item.key) for item in changes)
        revisions.append(Revision(changes[0], comparisons, scope or folder, may_undo))
    return revisions


def undo(visit: PageRequest) -> HttpResponse:
    revision, back = visit.revision(visit.param("revision")), visit.url("history_changelist")
    visit.require(bool(visit.rights.writable), "change keys")

    def act(data: dict[str, Any]) -> str:
        done = visit.write(requests.Revert(revision, comment=data["comment"]))
        return f"Revision {revision} is undone, as revision {done.revision}."

    form = visit.form(CommentForm, comment=f"Undo revision {revision}")
    if done := visit.submit(form, act, back):
        return done
    after = visit.param("after") or None
    page = visit.call(
        requests.History(since=str(revision), until=str(revision), after=after, limit=PAGE_ROWS)
    )
    if not page.items:
        raise errors.NotFound(f"The history holds no revision {revision} that you may see.")
    return visit.render(
        "confirm",
        f"Undo revision {revision}?",
        notes=["This makes a new revision. It is refused if any of these keys has changed since."],
        changes=[compare_change(item, backwards=True) for item in reversed(page.items)],
        following=page.next,
        form=form,
        button="Undo",
        back=back,
    )


def restore(visit: PageRequest) -> HttpResponse:
    target, prefix = visit.revision(visit.param("revision")), check_prefix(visit.param("prefix"))
    back, what = visit.url("history_changelist", prefix=prefix), f"“{prefix}”" if prefix else "everything"

    def act(data: dict[str, Any]) -> str:
        seen = visit.revision(visit.request.POST.get("guard", ""))
        revert = requests.Revert(prefix=prefix, to_revision=target, if_revision=seen, comment=data["comment"])
        return f"Put {what} back to revision {target}, as revision {visit.write(revert).revision}."

    form = visit.form(CommentForm, comment=f"Back to revision {target}")
    if done := visit.submit(form, act, back):
        return done
    latest = visit.call(requests.ListFolder(prefix, limit=1)).revision
    page = visit.call(
        requests.Diff(latest, target, prefix, after=visit.param("after") or None, limit=PAGE_ROWS)
    )
    if not page.items:
        note = "Nothing under this prefix differs from then."
    elif not (may_write := visit.rights.may_write(prefix)):
        note = "You may not write all of this prefix. Choose a narrower one."
    else:
        note = "These keys change, in one new revision."
    return visit.render(
        "restore",
        f"Put {what} back to revision {target}?",
        notes=[note],
        changes=[compare_change(item) for item in page.items],
        following=page.next,
        form=form,
        guards=[latest],
        button=page.items and may_write and "Put back",
        back=back,
    )


def audit(visit: PageRequest) -> HttpResponse:
    page = visit.call(requests.Audit(after=visit.param("after") or None, limit=PAGE_ROWS))
    return visit.render("audit", "Audit log", items=page.items, following=page.next)
