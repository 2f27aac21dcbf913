"""Import with a preview, and export."""

from base64 import b64decode, b64encode
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from cluster_admin.pages.display import compare_change
from cluster_admin.pages.page_request import CommentForm, PageRequest, prefix_field
from raftstore import formats
from raftstore.model import errors
from raftstore.model.limits import KIB, MAX_BODY_BYTES, MAX_REVISION, MIB

PREVIEWED_KEYS = 200


class OptionsForm(forms.Form):
    prefix = prefix_field("The file's keys go under it.")
    format = forms.ChoiceField(
        required=False, choices=[("", "By the file's name"), *((name, name) for name in formats.FORMATS)]
    )
    secret_globs = forms.CharField(
        required=False, label="Secrets", help_text="Keys to store as secrets, with spaces: *password* *_token"
    )
    lowercase = forms.BooleanField(required=False, label="Turn names into lower case")
    prune = forms.BooleanField(required=False, label="Delete the prefix's keys that the file lacks (--prune)")
    force = forms.BooleanField(required=False, label="Overwrite temporary changes (--force)")


class UploadForm(OptionsForm):
    field_order = ["file"]
    file = forms.FileField(help_text="JSON, YAML, TOML, .env, or a dump of Consul or etcd.")


class PreviewedForm(OptionsForm, CommentForm):
    """Carries the file, since the next request may go to another process."""

    name = forms.CharField()
    content = forms.RegexField(r"\A[A-Za-z0-9+/]+={0,2}\Z")
    revision = forms.IntegerField(min_value=0, max_value=MAX_REVISION)

    def clean_content(self) -> bytes:
        try:
            return b64decode(self.cleaned_data["content"])
        except ValueError:
            raise forms.ValidationError("The file was cut short.") from None


class ExportForm(forms.Form):
    prefix = prefix_field("Leave it empty for every key.")
    format = forms.ChoiceField(
        choices=[(name, name) for name in formats.EXPORT_FORMATS],
        help_text="JSON and YAML import back exactly. Secrets are masked, and an import leaves them alone.",
    )


def import_file(visit: PageRequest) -> HttpResponse:
    visit.require(bool(visit.rights.writable), "import keys")
    if "content" in visit.request.POST:
        return _confirm(visit)
    form = visit.form(UploadForm, prefix=visit.param("prefix"))
    if form.is_valid():
        file = form.cleaned_data["file"]
        # The preview sends the file back in Base64, within the project's limit for a form.
        limit_bytes = (settings.DATA_UPLOAD_MAX_MEMORY_SIZE or MAX_BODY_BYTES) * 3 // 4 - 16 * KIB
        try:
            if file.size > limit_bytes:
                raise errors.TooLarge(
                    f"This page takes files of up to {limit_bytes / MIB:.1f} MiB. Use raft_config import."
                )
            return _preview(visit, form.cleaned_data | {"name": file.name, "content": file.read()})
        except errors.StoreError as error:
            visit.problem = error.detail
    back = visit.url("key_changelist", prefix=visit.param("prefix"))
    return visit.render("form", "Import", form=form, button="Preview", back=back)


def _confirm(visit: PageRequest) -> HttpResponse:
    form = visit.form(PreviewedForm)
    if not form.is_valid():
        raise errors.Invalid(" ".join(f"{name}: {problems[0]}" for name, problems in form.errors.items()))
    given = form.cleaned_data
    try:
        plan = _plan(visit, given)
        key = visit.idempotency_key(visit.carried())
        revision = formats.apply_import(visit, plan, comment=given["comment"], idempotency_key=key)
    except errors.StoreError as error:
        if not isinstance(error, errors.Conflict):
            raise
        visit.problem = "Keys changed after the preview, so nothing was imported. This is the difference now."
        return _preview(visit, given | {"revision": None})
    back = visit.url("key_changelist", prefix=given["prefix"])
    return visit.leave(back, f"Imported “{plan.name}” as revision {revision}.")


def _preview(visit: PageRequest, given: dict[str, Any]) -> HttpResponse:
    plan, back = _plan(visit, given), visit.url("key_changelist", prefix=given["prefix"])
    if not plan.differences:
        return visit.leave(back, f"The store already matches “{plan.name}”.", messages.INFO)
    count = len(plan.differences)
    added, deleted = sum(d.created for d in plan.differences), sum(d.op == "delete" for d in plan.differences)
    notes = [
        f"{added:,} to add, {count - added - deleted:,} to change, {deleted:,} to delete and "
        f"{plan.unchanged:,} unchanged. All of it becomes one revision."
    ]
    if plan.masked:
        notes.append(f"Secrets that the file holds only as a mask are left alone: {len(plan.masked):,}.")
    carried = {name: given[name] for name in (*OptionsForm.base_fields, "name")}
    carried |= {"content": b64encode(given["content"]).decode(), "revision": plan.revision}
    return visit.render(
        "confirm",
        f"Import “{plan.name}”?",
        notes=notes,
        changes=[compare_change(change, max_lines=30) for change in plan.differences[:PREVIEWED_KEYS]],
        more=count > PREVIEWED_KEYS and f"And {count - PREVIEWED_KEYS:,} more.",
        form=CommentForm(initial={"comment": given.get("comment", f"Import {plan.name}")}),
        carried=carried.items(),
        button="Import",
        back=back,
    )


def _plan(visit: PageRequest, given: dict[str, Any]) -> formats.ImportPlan:
    options = {name: given[name] for name in ("name", "prefix", "prune", "force", "lowercase")}
    return formats.plan_import(
        visit,
        given["content"],
        format=given["format"] or None,
        secret_globs=given["secret_globs"].split(),
        revision=given.get("revision"),
        **options,
    )


def export_file(visit: PageRequest) -> HttpResponse:
    query = visit.request.GET
    form = ExportForm(query) if "format" in query else ExportForm(initial=query.dict())
    if form.is_valid():
        prefix, kind = form.cleaned_data["prefix"], form.cleaned_data["format"]
        try:
            text = formats.export(visit, prefix, kind)
        except errors.StoreError as error:
            visit.problem = error.detail
        else:
            name = f"{slugify(prefix.replace('/', '-'))[:100] or 'raftstore'}.{kind}"
            headers = {"Content-Disposition": content_disposition_header(True, name)}
            return HttpResponse(text, content_type="text/plain; charset=utf-8", headers=headers)
    back = visit.url("key_changelist", prefix=visit.param("prefix"))
    return visit.render("form", "Export", form=form, button="Download", back=back, is_query=True)
