"""Listing and editing schemas."""

from contextlib import suppress
from typing import Any

from django.http import HttpResponse
from msgspec import Raw

from cluster_admin.core.page import PageRequest
from cluster_admin.display.changes import ShownChange, show_change
from cluster_admin.forms.administration import SchemaForm
from cluster_admin.views.review import Plan, confirm
from raftstore.formats.differences import indented
from raftstore.model import errors, requests
from raftstore.model.api.base import Difference
from raftstore.model.keys import check_prefix
from raftstore.store.interface import schemas_of


def index(page: PageRequest) -> HttpResponse:
    found = page.rows_of(requests.ListSchemas(search=page.param("q").strip()))
    schemas = schemas_of(page, [item.prefix for item in found.items])
    rows = [(item, schemas.of(item.prefix)) for item in found.items]
    return page.render("schemas", "Schemas", rows=rows, following=found.next)


def edit(page: PageRequest) -> HttpResponse:
    is_new, is_admin = "prefix" not in page.request.GET, page.rights.admin
    page.require(lambda rights: rights.admin or not is_new, "add schemas")
    prefix, back = check_prefix(page.param("prefix")), page.url("schema_changelist")
    form, conflicts = page.form(SchemaForm, prefix=prefix), list[ShownChange]()
    form.fields["prefix"].disabled = not is_new
    if not (is_new or page.is_post):
        present = page.call(requests.GetSchema(prefix))
        form.initial.update(schema=indented(present.raw), version=present.version)

    def act(data: dict[str, Any]) -> str:
        target, schema = data["prefix"], data["schema"]
        try:
            page.write(
                requests.PutSchema(schema, target, if_version=data["version"], comment=data["comment"])
            )
        except errors.Conflict as error:
            if "version" not in error.facts:
                raise errors.Conflict(error.detail, field="schema") from None
            if (conflict := _rebase(page, target, schema)).kind == "changed":
                conflicts.append(conflict)
            raise errors.Conflict(_why_stale(conflict, is_new), field="schema") from None
        except (errors.Invalid, errors.TooLarge) as error:
            raise type(error)(error.detail, field="schema") from None
        return f"The schema of “{target or 'every key'}” is saved."

    title = "Add schema" if is_new else "Change schema" if is_admin else "View schema"
    button = is_admin and "Save"
    delete_url = is_admin and not is_new and page.url("schema_delete", prefix=prefix or "/")
    return page.form_page(title, form, act, back, conflicts=conflicts, button=button, delete_url=delete_url)


def delete(page: PageRequest) -> HttpResponse:
    page.require(lambda rights: rights.admin, "delete schemas")
    prefix = check_prefix(page.param("prefix"))

    def plan() -> Plan:
        present = page.call(requests.GetSchema(prefix))
        return Plan(
            f"Delete the schema of “{prefix or 'every key'}”?",
            requests.DeleteSchema(prefix, if_version=present.version),
            "Delete",
            ["The keys stay, but their values are no longer checked against it."],
            [show_change(Difference(key=prefix, op="delete", raw_previous=present.raw))],
            is_dangerous=True,
        )

    return confirm(page, plan, lambda _: "The schema is deleted.", page.url("schema_changelist"))


def _rebase(page: PageRequest, prefix: str, mine: Raw) -> ShownChange:
    """Lets the next save replace the schema that is there now. Gives the difference that it would make."""
    change, page.data["version"] = Difference(key=prefix, op="put", raw=mine, created=True), "none"
    with suppress(errors.NotFound):
        theirs = page.call(requests.GetSchema(prefix))
        change.raw_previous, change.created, page.data["version"] = theirs.raw, False, theirs.version
    return show_change(change)


def _why_stale(conflict: ShownChange, is_new: bool) -> str:
    if conflict.kind == "added":
        return "The schema was deleted after you opened this page. Save again to create it again."
    what = "This prefix already has a schema" if is_new else "The schema changed after you opened this page"
    return f"{what}. Save again to replace it with yours."
