"""Browsing, searching, deleting and revealing keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.http import HttpResponse, HttpResponseRedirect

from cluster_admin.pages.declarations import Declaration, Declarations
from cluster_admin.pages.display import as_text, compare, indented
from cluster_admin.pages.page_request import PAGE_ROWS, CommentForm, PageRequest
from raftstore.model import errors, requests
from raftstore.model.keys import check_prefix, is_under
from raftstore.model.replies import Item


@dataclass
class KeyRow:
    """A folder if `path` ends in a slash. A key without an `item` is declared but not set."""

    path: str
    name: str
    keys: int = 0
    item: Item | None = None
    declaration: Declaration | None = None
    is_scheduled: bool = False


def browse(visit: PageRequest) -> HttpResponse:
    prefix, search, after = check_prefix(visit.param("prefix")), visit.param("q"), visit.param("after")
    paging: dict[str, Any] = {"after": after or None, "limit": PAGE_ROWS}
    found: dict[str, Item | int]
    if search:
        page = visit.call(requests.ListKeys(prefix, search=search, **paging))
        found, following, total = {item.key: item for item in page.items}, page.next, None
    else:
        folder = visit.call(requests.ListFolder(prefix, **paging))
        found = {child.path + "/" * (not child.item): child.item or child.keys for child in folder.items}
        following, total = folder.next, folder.keys
    declarations = Declarations(visit, prefix)
    for path in _declared_paths(visit, declarations, prefix, search):
        if after < path and (following is None or path <= following):
            found.setdefault(path, 0)
    scheduled = {item.key for item in visit.call(requests.ListScheduled(prefix)).items if not item.reason}

    def row(path: str, content: Item | int) -> KeyRow:
        name = path.removeprefix(f"{prefix}/")
        if isinstance(content, int) and path.endswith("/"):
            return KeyRow(path, name, content)
        item = None if isinstance(content, int) else content
        return KeyRow(path, name, 0, item, declarations.of(path), path in scheduled)

    rows = [row(path, found[path]) for path in sorted(found)[:PAGE_ROWS]]
    return visit.render(
        "keys",
        f"Keys under {prefix}" if prefix else "Keys",
        rows=rows,
        has_keys=any(row.declaration for row in rows),
        prefix=prefix,
        search=search,
        total=total,
        following=rows[-1].path if len(found) > PAGE_ROWS else following,
        may_write=any(is_under(prefix, part) or is_under(part, prefix) for part in visit.rights.writable),
    )


def _declared_paths(
    visit: PageRequest, declarations: Declarations, prefix: str, search: str
) -> Iterator[str]:
    for key in declarations.keys:
        if is_under(key, prefix) and visit.rights.may_read(key) and search.casefold() in key.casefold():
            slash = -1 if search else key.find("/", len(prefix) + 1)
            yield key if slash < 0 else key[: slash + 1]


def delete(visit: PageRequest) -> HttpResponse:
    """The ticked keys, or with `all` everything under the prefix. Nothing that was not previewed."""
    keys, prefix = visit.request.GET.getlist("key")[:PAGE_ROWS], check_prefix(visit.param("prefix"))
    is_folder = bool(prefix and visit.param("all"))
    back = visit.url("key_changelist", prefix=prefix)
    if not (keys or is_folder):
        return visit.leave(back, "Tick the keys to delete first.", messages.WARNING)
    visit.require(all(map(visit.rights.may_write, [prefix] if is_folder else keys)), "delete these keys")

    def act(data: dict[str, Any]) -> str:
        seen = [visit.revision(text) for text in visit.request.POST.getlist("guard")]
        if len(seen) != (1 if is_folder else len(keys)):
            raise errors.Invalid("The form is incomplete.")
        if is_folder:
            checks = [requests.Check(prefix=prefix, revision=seen[0])]
        else:
            checks = [requests.Check(key=key, revision=seen[place]) for place, key in enumerate(keys)]
        ops = [requests.Delete(check.key, check.prefix) for check in checks]
        done = visit.write(requests.Txn([*ops], checks, comment=data["comment"]))
        return f"Deleted as revision {done.revision}. It can be undone in the history."

    form = visit.form(CommentForm)
    if done := visit.submit(form, act, back):
        return done
    if is_folder:
        folder = visit.call(requests.ListFolder(prefix, limit=1))
        guards, count = [folder.revision], folder.keys
        items = visit.call(requests.ListKeys(prefix, limit=PAGE_ROWS)).items
    else:
        found = [find_key(visit, key) for key in keys]
        guards, items = [item.revision if item else 0 for item in found], [item for item in found if item]
        count = len(items)
    if not items:
        return visit.leave(back, "None of these keys is set, so there is nothing to delete.", messages.INFO)
    return visit.render(
        "confirm",
        f"Delete {count:,} keys?" if count > 1 else "Delete this key?",
        notes=["Applications go back to the defaults that they declare. The history keeps the values."],
        changes=[compare(i.key, i.raw or b"", None, is_secret=i.secret, max_lines=8) for i in items],
        more=count > len(items) and f"And {count - len(items):,} more.",
        form=form,
        guards=guards,
        button="Delete",
        is_dangerous=True,
        back=back,
        prefix=prefix,
    )


def reveal(visit: PageRequest) -> HttpResponse:
    """The only page that shows a stored secret. The cluster puts each showing on record."""
    key, revision = visit.param("key"), visit.param("revision")
    back = visit.url("key_change", key=key)
    if not visit.is_post:
        return HttpResponseRedirect(back)
    item = visit.call(requests.Reveal(key, visit.revision(revision) if revision else None))
    raw = item.raw or b"null"
    return visit.render(
        "shown_once",
        f"Secret value of {key}",
        note=f"As of revision {item.revision}. The audit log records that you have seen it.",
        secret=as_text(raw) or indented(raw),
        back=back,
    )


def find_key(visit: PageRequest, key: str) -> Item | None:
    try:
        return visit.call(requests.GetKey(key))
    except errors.NotFound:
        return None
