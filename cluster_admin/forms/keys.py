"""The forms for one key: its name, and its editor with what the person saw when they began."""

from hashlib import sha256

import msgspec
from django import forms
from django.http import QueryDict
from msgspec import UNSET, Raw

from cluster_admin.display.changes import ShownChange, show_change
from cluster_admin.display.values import label
from cluster_admin.forms.editors import EDITORS, Shown, suitable_editors
from cluster_admin.forms.editors.basic import OneInputEditor
from cluster_admin.forms.editors.flags import FlagEditor
from cluster_admin.forms.fields import CheckedField
from cluster_admin.forms.rendering import InputRenderer
from raftstore.formats.differences import as_text
from raftstore.model import requests
from raftstore.model.api.base import Difference
from raftstore.model.api.keys import Item
from raftstore.model.errors import SchemaViolation, StoreError
from raftstore.model.flags.edits import FlagEdit, edited
from raftstore.model.keys import check_new_key
from raftstore.model.limits import MAX_REVISION
from raftstore.model.schemas import FORMAT, KeySchema
from raftstore.model.values import json_type

MAX_ROWS_ALONE = 24
MAX_ROWS = 6
# No form changes these, so all share them. Django would copy declared fields for each row.
_HIDDEN_FIELDS: dict[str, forms.Field] = {
    "key": forms.CharField(strip=False, widget=forms.HiddenInput),
    "revision": forms.IntegerField(min_value=0, max_value=MAX_REVISION, widget=forms.HiddenInput),
    "editor": forms.ChoiceField(choices=[(name, name) for name in EDITORS], widget=forms.HiddenInput),
    # A digest of the fields as they were first shown, to tell what the person has touched.
    "seen": forms.CharField(widget=forms.HiddenInput),
    "was_secret": forms.BooleanField(required=False, widget=forms.HiddenInput),
}


class NewKeyForm(forms.Form):
    key = CheckedField(
        check_new_key,
        strip=False,
        help_text="Use slashes for folders, as in shop/page_size. You enter the value on the next page.",
    )
    key.widget.attrs["autofocus"] = True


class KeyForm(forms.Form):
    """Once valid, `op` is what to write, or None if there is nothing to write."""

    default_renderer = InputRenderer()

    def __init__(
        self,
        data: QueryDict | None,
        place: int,
        key: str,
        item: Item | None,
        schema: KeySchema,
        *,
        is_alone: bool,
        is_kept_secret: bool = False,
        wanted: str = "",
    ) -> None:
        """A key that is not alone is one row of a table. `wanted` names an editor to use if it can be.

        `is_kept_secret` is for a key that is not set, and that the cluster would store as a secret.
        """
        super().__init__(None if data is None else data.copy(), prefix=f"k{place}")
        self.fields |= _HIDDEN_FIELDS
        self.label, self.item, self.schema, self._is_alone = key, item, schema, is_alone
        self._place = place
        self.is_secret = (item.secret if item else is_kept_secret) or schema.is_secret
        self.present = bytes(item.raw) if item and item.raw and not self.is_secret else None
        self.op: requests.Put | requests.Delete | None = None
        # For a flag, the edit whose result `op` has.
        self.edit: FlagEdit | None = None
        self.conflict: ShownChange | None = None
        self.editor_name, shown = self._choose_editor(self["editor"].data if data else wanted)
        self._editor = EDITORS[self.editor_name](schema)
        self._controls = self._editor.fields()
        self.fields |= self._controls
        if is_alone:
            meaning = "Encrypts the value. Only people with permission to reveal secrets can see it."
            self.fields["secret"] = forms.BooleanField(required=False, help_text=meaning)
        else:
            self.fields["remove"] = forms.BooleanField(required=False)
        self.initial = {name: field.initial for name, field in self._controls.items()} | shown
        self.initial["secret"] = self.is_secret and is_alone
        self.initial |= {
            "key": key,
            "revision": self.current_revision,
            "editor": self.editor_name,
            "seen": self._digest(self.initial),
            "was_secret": self.is_secret,
        }
        if data and not self._sent("value") and self._sent("typed"):
            self._resend(value=self._sent("typed"))
        self._adjust_widgets()

    @property
    def controls(self) -> list[forms.BoundField]:
        return [self[name] for name in self._controls]

    @property
    def current_revision(self) -> int:
        return self.item.revision if self.item else 0

    @property
    def is_stale(self) -> bool:
        return bool(self.cleaned_data["revision"] != self.current_revision)

    @property
    def replaces_theirs(self) -> bool:
        """Whether it has had a conflict. That stays in view until the form is saved or discarded."""
        return self._sent("seen") == "theirs"

    @property
    def is_touched(self) -> bool:
        data = getattr(self, "cleaned_data", None)
        return data is not None and (
            bool(self.errors or data.get("remove")) or self._digest(data) != data["seen"]
        )

    @property
    def current_label(self) -> str:
        return label(self.present, self.schema) if self.present else ""

    def clean(self) -> None:
        data = self.cleaned_data
        # Alone, a key that is not set is saved even as it is shown: that is how a default is pinned.
        is_pinned = self._is_alone and not (data.get("revision") or self.is_secret)
        # By its time, the key may no longer hold what it does now.
        is_for_later = self._is_alone and bool(self.data.get("apply_at"))
        if self.errors or not (self.is_touched or is_pinned or is_for_later):
            return
        if data.get("remove"):
            self.op = requests.Delete(self.label) if self.item else None
            return
        secrecy = (data["secret"] or (False if data["was_secret"] else None)) if self._is_alone else None
        if self._hides_value and isinstance(text := data.get("value"), str):
            if not text and data["was_secret"] and data.get("type") != "null":
                raise forms.ValidationError(
                    {"value": "Type the new value. The current one is not shown here."}
                )
            # A line break after a one-line secret comes from Enter or from pasting, and nobody would see it.
            if "\n" not in text.strip("\n") and text != as_text(self.present or b"0"):
                data["value"] = text.strip("\n")
        try:
            if isinstance(self._editor, FlagEditor):
                self.edit = self._editor.edit(data, self.present or self.schema.default or b"false")
                raw = edited(self.label, self.present, self.schema.marks, self.edit)
            else:
                raw = self._editor.parse(data)
        except StoreError as error:
            self.refuse(error.detail)
            return
        if raw != self.present or secrecy or is_for_later:
            self.op = requests.Put(self.label, Raw(raw), secrecy)

    def refuse(self, reason: str) -> None:
        self.add_error("value" if "value" in self.fields else next(iter(self._controls)), reason)

    def explain(self, error: StoreError) -> str:
        """The cluster's refusal, for a reader who sees the key's name and types values as its editor does."""
        if not (isinstance(error, SchemaViolation) and (message := error.facts.get("message"))):
            return error.detail
        facts = error.facts
        description = facts["description"]
        if description[-1:].isalnum():
            description += "."
        if isinstance(self._editor, OneInputEditor) and facts["rule"] == FORMAT:
            return f"{self._editor.refusal().detail} {description}".strip()
        place = facts.get("where") and f"At {facts['where']}:"
        example = facts["example"] and f"For example: {facts['example']}"
        return " ".join(filter(None, [place, message, description, example]))

    def refreshed(self) -> "KeyForm":
        """The same form as if it had just been opened."""
        return KeyForm(None, self._place, self.label, self.item, self.schema, is_alone=self._is_alone)

    def show_conflict(self) -> None:
        change = Difference(
            key=self.label,
            op="put" if isinstance(self.op, requests.Put) else "delete",
            raw=self.op.value if isinstance(self.op, requests.Put) else UNSET,
            raw_previous=Raw(self.present) if self.present else UNSET,
            secret=self._hides_value,
            created=self.item is None,
        )
        self.conflict = show_change(change, self.schema)

    def rebase(self) -> None:
        """Shows what someone has saved meanwhile, and lets the next save replace it."""
        self.show_conflict()
        self._resend(revision=str(self.current_revision), seen="theirs")
        if self.is_secret and not self.cleaned_data["was_secret"]:
            self._resend(secret="True", was_secret="True")

    def withhold_secret(self) -> dict[str, list[str]]:
        """Takes a typed secret out of its input. Gives it as data for the page to keep."""
        typed = self._sent("value")
        if not (typed and self._hides_value) or self.editor_name == "checkbox":
            return {}
        self._resend(value="")
        self.fields["value"].widget.attrs["placeholder"] = "Your new value is kept. Type to replace it."
        return {self.add_prefix("typed"): [typed]}

    @property
    def _hides_value(self) -> bool:
        return self.is_secret or bool(self._sent("secret"))

    def _sent(self, name: str) -> str:
        return str(self.data.get(self.add_prefix(name), ""))

    def _resend(self, **values: str) -> None:
        for name, value in values.items():
            self.data[self.add_prefix(name)] = value  # type: ignore[index]

    def _choose_editor(self, wanted: str) -> tuple[str, Shown]:
        """A form that was sent keeps its editor, whatever has become of the value."""
        raw = self.present if self.item else self.schema.default
        value_type = json_type(raw) if raw else self.item.type if self.item else None
        for name in (wanted, *suitable_editors(self.schema, value_type, is_secret=self.is_secret)):
            if name in EDITORS:
                shown = {} if raw is None or self.is_bound else EDITORS[name](self.schema).show(raw)
                if shown is not None:
                    return name, shown
        return "json", EDITORS["json"]().show(raw or b"null") or {}

    def _adjust_widgets(self) -> None:
        for place, (name, field) in enumerate(self._controls.items()):
            attributes = field.widget.attrs
            if not self._is_alone:
                attributes["aria-label"] = f"{self.label}: {self[name].label}" if place else self.label
                if place or field.help_text == "Text.":
                    field.help_text = ""
            if isinstance(field.widget, forms.Textarea):
                text = "" if self._hides_value else str(self[name].value() or "")
                rows = max(text.count("\n") + 1, len(text) // (90 if self._is_alone else 40) + 1)
                attributes["rows"] = min(rows, MAX_ROWS_ALONE if self._is_alone else MAX_ROWS)
            if isinstance(field.widget, forms.Select) and self.initial.get(name):
                field.widget.choices = [choice for choice in field.widget.choices if choice[0]]
        if self.is_secret and "value" in self.fields:
            # Without `autocomplete`, the browser would keep what is typed on its disk.
            placeholder = "Secret. Type to replace it." if self.item else "Secret. Not set."
            self.fields["value"].widget.attrs |= {"autocomplete": "off", "placeholder": placeholder}
            if self.editor_name == "text":
                self.fields["value"].widget.attrs["data-enter-submits"] = True

    def _digest(self, shown: Shown) -> str:
        texts = [shown.get(name) or "" for name in (*self._controls, "secret")]
        return sha256(msgspec.json.encode(texts)).hexdigest()[:24]
