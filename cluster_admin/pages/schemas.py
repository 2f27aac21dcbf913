"""Listing and editing schemas."""

from hashlib import sha256
from typing import Any

from django.http import HttpResponse
from msgspec import Raw

from cluster_admin.pages.display import indented
from cluster_admin.pages.editors import TextField
from cluster_admin.pages.page_request import PAGE_ROWS, CommentForm, PageRequest, prefix_field
from raftstore.model import errors, requests
from raftstore.model.keys import check_prefix
from raftstore.model.values import check_value


class SchemaForm(CommentForm):
    field_order = ["prefix", "schema"]
    prefix = prefix_field("Every key at or under it must meet the schema.")
    schema = TextField(
        rows=16, required=True, help_text='JSON Schema, such as {"type": "integer", "minimum": 1}.'
    )


def overview(visit: PageRequest) -> HttpResponse:
    search, after = visit.param("q").casefold(), visit.request.GET.get("after")
    found = [
        item
        for item in visit.call(requests.ListSchemas()).items
        if search in item.prefix.casefold() and (after is None or item.prefix > after)
    ]
    following = found[PAGE_ROWS - 1].prefix if len(found) > PAGE_ROWS else None
    return visit.render("schemas", "Schemas", items=found[:PAGE_ROWS], following=following)


def edit(visit: PageRequest) -> HttpResponse:
    is_new, is_admin = "prefix" not in visit.request.GET, visit.rights.admin
    visit.require(is_admin or not is_new, "add schemas")
    prefix, back = check_prefix(visit.param("prefix")), visit.url("schema_changelist")
    present = b"" if is_new else bytes(visit.call(requests.GetSchema(prefix)).raw)

    def act(data: dict[str, Any]) -> str:
        target, schema = check_prefix(data["prefix"]), check_value(data["schema"].encode())
        for other in visit.call(requests.ListSchemas(target)).items:
            theirs = bytes(other.raw)
            if (
                other.prefix == target
                and theirs != schema
                and _digest(theirs) != visit.request.POST.get("seen")
            ):
                advice = "Change that one." if is_new else "Saving again replaces it."
                raise errors.Conflict(
                    f"The prefix has another schema by now. {advice} It is {theirs.decode()}"
                )
        visit.write(requests.PutSchema(Raw(schema), target, comment=data["comment"]))
        return f"The schema of “{target or 'every key'}” is saved."

    form = visit.form(SchemaForm, prefix=prefix, schema="" if is_new else indented(present))
    form.fields["prefix"].disabled = not is_new
    return visit.submit(form, act, back) or visit.render(
        "form",
        "Add schema" if is_new else "Change schema" if is_admin else "View schema",
        form=form,
        carried=[("seen", _digest(present))],
        button=is_admin and "Save",
        back=back,
        delete_url=is_admin and not is_new and visit.url("schema_delete", prefix=prefix or "/"),
    )


def delete(visit: PageRequest) -> HttpResponse:
    visit.require(visit.rights.admin, "delete schemas")
    prefix, back = check_prefix(visit.param("prefix")), visit.url("schema_changelist")

    def act(data: dict[str, Any]) -> str:
        visit.write(requests.DeleteSchema(prefix, comment=data["comment"]))
        return "The schema is deleted."

    note = "The keys stay, but their values are no longer checked against it."
    return visit.confirm(
        f"Delete the schema of “{prefix or 'every key'}”?", lambda: [note], "Delete", act, back
    )


def _digest(schema: bytes) -> str:
    return sha256(schema).hexdigest()
