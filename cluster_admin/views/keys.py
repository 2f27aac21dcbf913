"""A folder as one form, a key's own page, and adding, deleting and revealing a key."""

from dataclasses import dataclass
from itertools import islice
from posixpath import dirname
from typing import Any

from django.contrib import messages
from django.http import HttpResponse, HttpResponseRedirect

from cluster_admin.core.page import PAGE_ROWS, PageRequest
from cluster_admin.display.reports import reports_under
from cluster_admin.display.revisions import revisions_of
from cluster_admin.display.status import statuses
from cluster_admin.display.upcoming import about_key
from cluster_admin.display.values import label
from cluster_admin.forms.editors import EDITORS
from cluster_admin.forms.keys import KeyForm, NewKeyForm
from cluster_admin.views.editing import edit_keys
from cluster_admin.views.flags import has_rule_editor
from cluster_admin.views.review import Plan, confirm
from raftstore.editing.flags import FlagState
from raftstore.editing.plans import find_key
from raftstore.formats.differences import as_text, indented
from raftstore.model import errors, requests
from raftstore.model.api.keys import Item
from raftstore.model.keys import check_key, check_prefix, is_under
from raftstore.model.limits import KIB, MAX_KEYS_PER_REVISION
from raftstore.model.schemas import KeySchema
from raftstore.store.interface import published_schemas, schemas_of

# A larger value is edited on its own page, so that a folder's form stays within a request's limit.
MAX_ROW_BYTES = 16 * KIB
RECENT_CHANGES = 5
DEFAULT_CHARS = 39
DELETION_NOTE = "The deleted values stay in the history."


@dataclass
class Listing:
    """One page of a folder or of a search. `folders` has the number of keys that are set in each."""

    items: dict[str, Item | None]
    folders: dict[str, int]
    following: str | None
    total: int | None


def folder(page: PageRequest) -> HttpResponse:
    prefix, search = check_prefix(page.param("prefix")), page.param("q").strip()
    listing = list_folder(page, prefix, search)
    schemas = schemas_of(page, listing.items)
    editable = {
        key: item
        for key, item in listing.items.items()
        if page.rights.may_write(key) and len((item and item.raw) or b"") <= MAX_ROW_BYTES
        if not has_rule_editor(FlagState(key, item, schemas.of(key)))
    }

    def show(context: dict[str, Any]) -> HttpResponse:
        by_key = {form.label: form for form in context["forms"]}
        items = listing.items | {key: form.item for key, form in by_key.items()}
        # A form that was sent may have keys that are no longer on this page.
        shown = schemas if len(items) == len(listing.items) else schemas_of(page, items)
        status = statuses(page, items, shown)
        rows = [
            _row(page, key, item, shown.of(key), by_key.get(key))
            | {"name": key.removeprefix(f"{prefix}/"), "status": status[key]}
            for key, item in sorted(items.items())
        ]
        return page.render(
            "folder",
            prefix or "Keys",
            rows=rows,
            reports=reports_under(page, prefix),
            folders=[(path, path.removeprefix(f"{prefix}/"), keys) for path, keys in listing.folders.items()],
            prefix=prefix,
            search=search,
            total=listing.total,
            following=listing.following,
            may_add=any(is_under(prefix, part) or is_under(part, prefix) for part in page.rights.writable),
            may_delete=prefix and listing.total and page.rights.may_write(prefix),
            **context,
        )

    return edit_keys(
        page, editable, show, page.url("key_changelist", prefix=prefix, q=search, after=page.param("after"))
    )


def _row(
    page: PageRequest, key: str, item: Item | None, schema: KeySchema, form: KeyForm | None
) -> dict[str, Any]:
    """A key without an item is declared but not set. One without a form is only shown.

    A template finds an item of a dictionary several times as fast as an attribute.
    """
    return {
        "key": key,
        "item": item,
        "schema": schema,
        "form": form,
        "url": page.url("key_change", key=key),
        "is_secret": schema.is_secret or (item and item.secret),
        "description": schema.description,
        "owner": schema.marks.owner,
        "default": schema.default and label(schema.default, schema, DEFAULT_CHARS),
        "is_touched": form and form.is_touched,
        "controls": form and form.controls,
        "conflict": form and form.conflict,
        "current": form and not form.conflict and form.current_label,
        "remove": form and item and {"name": form.add_prefix("remove"), "is_on": form["remove"].value()},
    }


def add(page: PageRequest) -> HttpResponse:
    """The name comes first, since it decides which schema shapes the form."""
    page.require(lambda rights: rights.writable, "add keys")
    prefix = check_prefix(page.param("prefix"))
    form = NewKeyForm(
        page.request.GET if "key" in page.request.GET else None, initial={"key": prefix and f"{prefix}/"}
    )
    if form.is_valid():
        if page.rights.may_write(key := form.cleaned_data["key"]):
            if find_key(page, key):
                messages.warning(page.request, "This key already exists. You can edit it here.")
            return HttpResponseRedirect(page.url("key_change", key=key))
        form.add_error("key", f"You can add keys only under {', '.join(page.rights.writable)}.")
    back = page.url("key_changelist", prefix=prefix)
    return page.render(
        "form", "Add key", form=form, button="Continue", back=back, is_query=True, prefix=prefix
    )


def change(page: PageRequest) -> HttpResponse:
    if not (key := page.param("key")):
        return HttpResponseRedirect(page.url("key_changelist", prefix=page.param("prefix")))
    item, schemas = find_key(page, check_key(key)), published_schemas(page, key)
    if not (page.is_post or page.param("as")) and has_rule_editor(FlagState(key, item, schemas.of(key))):
        return HttpResponseRedirect(page.url("flag_change", key=key))

    def show(context: dict[str, Any]) -> HttpResponse:
        if not context["forms"]:
            return HttpResponseRedirect(page.url("key_change", key=key))
        form = context["forms"][0]
        recent = page.call(requests.History(key, limit=RECENT_CHANGES)).items
        return page.render(
            "key",
            key,
            key_form=form,
            **about_key(page, key, schemas),
            prefix=dirname(key),
            other_editors=_other_editors(form) if page.rights.may_write(key) else {},
            revisions=revisions_of(page, recent),
            **context,
        )

    return edit_keys(page, {key: item}, show, page.url("key_changelist", prefix=dirname(key)), is_alone=True)


def delete(page: PageRequest) -> HttpResponse:
    key, prefix = page.param("key"), check_prefix(page.param("prefix"))
    if not (key or (prefix and page.param("all"))):
        raise errors.Invalid("Choose the key or the folder to delete first.")

    def plan() -> Plan:
        if key:
            request = requests.DeleteKey(key, page.get(key).revision)
            return Plan("Delete this key?", request, "Delete", [DELETION_NOTE], is_dangerous=True)
        folder = page.call(requests.ListFolder(prefix, limit=1))
        if folder.keys > MAX_KEYS_PER_REVISION:
            raise errors.TooLarge(
                f"The folder has {folder.keys:,} keys, and one change can delete at most "
                f"{MAX_KEYS_PER_REVISION:,}. Delete its subfolders one at a time."
            )
        unchanged = requests.Check(prefix=prefix, revision=folder.revision)
        txn = requests.Txn([requests.Delete(prefix=prefix)], [unchanged])
        return Plan(f"Delete everything under “{prefix}”?", txn, "Delete", [DELETION_NOTE], is_dangerous=True)

    return confirm(
        page,
        plan,
        lambda done: f"Deleted as revision {done.revision}. You can undo this in the history.",
        page.url("key_changelist", prefix=dirname(key) if key else prefix),
        prefix=dirname(key) if key else prefix,
    )


def reveal(page: PageRequest) -> HttpResponse:
    """The only page that shows a stored secret. The cluster records each showing in the audit log."""
    key, revision = page.param("key"), page.revision() if page.param("revision") else None
    back = page.url("key_change", key=key)
    if not page.is_confirmed:
        return HttpResponseRedirect(back)
    page.require(lambda rights: rights.sees_secrets, "reveal secrets")
    item = page.call(requests.Reveal(key, revision))
    raw = item.raw or b"null"
    return page.render(
        "shown_once",
        f"Secret value of {key}",
        note=f"This is the value from revision {item.revision}. The audit log records that you have seen it.",
        secret=as_text(raw) or indented(raw),
        back=back,
    )


def list_folder(page: PageRequest, prefix: str, search: str = "") -> Listing:
    """What is set, together with what is only declared."""
    after = page.param("after")
    paging: dict[str, Any] = {"after": after or None, "limit": PAGE_ROWS}
    found: dict[str, Item | int]
    if search:
        matches = page.call(requests.ListKeys(prefix, search=search, **paging))
        found, following, total = {item.key: item for item in matches.items}, matches.next, None
    else:
        below = page.call(requests.ListFolder(prefix, **paging))
        found = {
            (child.path if child.item else f"{child.path}/"): child.item or child.keys
            for child in below.items
        }
        following, total = below.next, below.keys
    # One more than a page tells that another follows, and the first may be in the folder `after`.
    request = requests.ListSchemas(prefix, search, "declared", not search, after=after, limit=PAGE_ROWS + 2)
    for key in (each.prefix for each in islice(page.each(request), request.limit)):
        slash = -1 if search else key.find("/", len(prefix) + 1)
        path = key if slash < 0 else key[: slash + 1]
        if after < path and (following is None or path <= following):
            found.setdefault(path, 0)
    paths = sorted(found)[:PAGE_ROWS]
    listing = Listing({}, {}, paths[-1] if len(found) > PAGE_ROWS else following, total)
    for path in paths:
        if isinstance(content := found[path], Item):
            listing.items[path] = content
        elif path.endswith("/"):
            listing.folders[path[:-1]] = content
        else:
            listing.items[path] = None
    return listing


def _other_editors(form: KeyForm) -> dict[str, str]:
    """The editors to offer beside the one in use, with the text of each one's link."""
    is_open = (
        len({*form.schema.named_types} - {"null"}) != 1
        and not form.schema.is_flag
        and not form.schema.choices
    )
    could_be_flag = not form.item or EDITORS["flag"]().show(form.present or b"0") is not None
    offers = {
        "typed": is_open and "Change its type",
        "flag": not (form.schema.named_types or form.is_secret)
        and is_open
        and could_be_flag
        and "Edit as a flag",
        "json": "Edit as JSON",
    }
    return {name: text for name, text in offers.items() if text and name != form.editor_name}
