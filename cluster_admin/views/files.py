"""Import with a review, and export."""

from itertools import islice
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from cluster_admin.core.page import PageRequest
from cluster_admin.forms.files import ExportForm, UploadForm
from cluster_admin.views.review import Plan, dry_run, form_limit_bytes, review_page, save_reviewed
from raftstore import formats
from raftstore.editing.declarations import declared_secrets, project_schemas
from raftstore.formats.importing import transactions
from raftstore.model import errors
from raftstore.model.limits import MAX_KEYS_PER_REVISION
from raftstore.model.requests import Done, RecordImport
from raftstore.model.wording import counted


def import_file(page: PageRequest) -> HttpResponse:
    page.require(lambda rights: rights.writable, "import keys")
    form = page.form(UploadForm, prefix=page.param("prefix"))
    back = page.url("key_changelist", prefix=page.data.get("prefix", page.param("prefix")))

    def announce(_: Any, reply: Any) -> HttpResponse:
        outcome = f"as revision {reply.revision}" if isinstance(reply, Done) else "without changing a value"
        return page.redirect(back, f"Imported the file {outcome}.")

    if saved := save_reviewed(page, announce):
        return saved
    file, kept = _file(page), dict[str, list[Any]]()
    # A small file goes along from page to page, so that it need not be chosen again.
    if file and len(file[1]) <= form_limit_bytes() // 8:
        kept["chosen"] = [file]
        form.fields["file"].help_text = f"“{file[0]}” is still selected. You can choose another file."
    if form.is_valid() and page.request.POST.get("step") != "edit":
        page.data.setlist("chosen", kept.get("chosen", []))
        try:
            if not file:
                raise errors.Invalid("Choose the file to import.")
            return _review(page, *file, form.cleaned_data, back)
        except errors.StoreError as error:
            option = error.facts.get("option", "")
            form.add_error(option if option in form.fields else "file", error.detail)
    return page.render(
        "form",
        "Import",
        form=form,
        button="Preview",
        back=back,
        hidden_fields=page.keep(kept),
        enter_submits=True,
    )


def export_file(page: PageRequest) -> HttpResponse:
    query = page.request.GET
    form = ExportForm(query) if "format" in query else ExportForm(initial=query.dict())
    if form.is_valid():
        prefix, kind = form.cleaned_data["prefix"], form.cleaned_data["format"]
        try:
            text = formats.export(page, prefix, kind)
        except errors.StoreError as error:
            page.problem = error.detail
        else:
            name = f"{slugify(prefix.replace('/', '-'))[:100] or 'raftstore'}.{kind}"
            headers = {"Content-Disposition": content_disposition_header(True, name)}
            return HttpResponse(text, content_type="text/plain; charset=utf-8", headers=headers)
    back = page.url("key_changelist", prefix=page.param("prefix"))
    return page.render("form", "Export", form=form, button="Download", back=back, is_query=True)


def _file(page: PageRequest) -> tuple[str, bytes] | None:
    """Its name and content. Reading one byte past the limit is enough to have it refused."""
    if upload := page.request.FILES.get("file"):
        return upload.name or "", upload.read(formats.MAX_FILE_BYTES + 1)
    kept: Any = page.data.get("chosen")
    return (kept[0], kept[1]) if kept and isinstance(kept, list) else None


def _review(page: PageRequest, name: str, content: bytes, given: dict[str, Any], back: str) -> HttpResponse:
    options = {option: given[option] for option in ("prefix", "prune", "force", "lowercase")}
    options |= {option: given[option].replace(",", " ").split() for option in ("secret_globs", "profiles")}
    options |= {"secret_keys": declared_secrets(), "declared": project_schemas()}
    found = formats.plan_import(page, content, name=name, format=given["format"] or None, **options)
    title, comment = f"Import “{name}”?", f"Import {name}"
    if not (changes := found.differences):
        outcome = "has nothing to import" if found.missing or found.kept else "already matches the store"
        if fingerprints := dict(islice(found.fingerprints.items(), MAX_KEYS_PER_REVISION)):
            note = f"“{name}” {outcome}. If you import it, the next import is compared with it."
            record = RecordImport(fingerprints, found.file_id, comment=comment)
            plan = Plan(title, record, "Import", [note, *found.notes])
            return review_page(page, plan, back=back, can_edit=True)
        for note in found.notes:
            messages.warning(page.request, note)
        return page.redirect(back, f"“{name}” {outcome}.", messages.INFO)
    added = sum(change.created for change in changes)
    deleted = sum(change.op == "delete" for change in changes)
    notes = [
        f"{added:,} to add, {len(changes) - added - deleted:,} to change, {deleted:,} to delete and "
        f"{found.unchanged:,} unchanged. The import is saved as one revision.",
        *found.notes,
    ]
    if masked := len(found.masked) - len(found.missing):
        notes.append(
            f"The import skips {counted(masked, 'secret')}, because the file has only a placeholder."
        )
    [txn] = transactions(found, comment, batches=False)
    plan = Plan(title, txn, "Import", notes)
    dry_run(page, plan)
    return review_page(page, plan, back=back, can_edit=True)
