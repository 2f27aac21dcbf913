"""The form for one key: its editor, and what the person saw when they began."""

from hashlib import sha256

import msgspec
from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict

from cluster_admin.pages.declarations import Declaration
from cluster_admin.pages.display import Comparison, compare
from cluster_admin.pages.editors import EDITORS, Shown, editor_for
from raftstore.model.errors import StoreError
from raftstore.model.limits import MAX_REVISION
from raftstore.model.replies import Item

MAX_ROWS = 24


class KeyForm(forms.Form):
    """Once valid, `raw` is the value to write, or None if there is nothing to write."""

    key = forms.CharField(strip=False, widget=forms.HiddenInput)
    revision = forms.IntegerField(min_value=0, max_value=MAX_REVISION, widget=forms.HiddenInput)
    editor = forms.ChoiceField(choices=[(name, name) for name in EDITORS], widget=forms.HiddenInput)
    # A digest of the fields as they were first shown, to tell what the person has touched.
    seen = forms.CharField(widget=forms.HiddenInput)
    was_secret = forms.BooleanField(required=False, widget=forms.HiddenInput)

    def __init__(
        self,
        data: QueryDict | None,
        place: int,
        key: str,
        item: Item | None,
        declaration: Declaration,
        *,
        is_alone: bool,
        wanted: str = "",
    ) -> None:
        super().__init__(data, prefix=f"k{place}")
        self.name, self.item, self.declaration, self._is_alone = key, item, declaration, is_alone
        self.is_secret = bool(item and item.secret) or declaration.is_secret
        self.present = bytes(item.raw) if item and item.raw and not self.is_secret else None
        self.raw: bytes | None = None
        self.conflict: Comparison | None = None
        self.editor_name, shown = self._choose_editor(self["editor"].data if data else wanted)
        self._editor = EDITORS[self.editor_name](declaration.rules)
        self._controls = self._editor.fields()
        for name, field in self._controls.items():
            shown.setdefault(name, field.initial)
            if isinstance(field.widget, forms.Textarea):
                text = (self.data.get(self.add_prefix(name)) if data else shown[name]) or ""
                rows = max(text.count("\n") + 2, len(text) // 90, field.widget.attrs["rows"])
                field.widget.attrs["rows"] = min(rows, MAX_ROWS)
        self.fields |= self._controls
        self.fields["secret"] = forms.BooleanField(
            required=False, help_text="Encrypted on disk, and hidden from those without the secrets right."
        )
        self.initial = shown | {"secret": self.is_secret}
        self.initial |= {
            "key": key,
            "revision": self.current_revision,
            "editor": self.editor_name,
            "seen": self._digest(self.initial),
            "was_secret": self.is_secret,
        }

    @property
    def current_revision(self) -> int:
        return self.item.revision if self.item else 0

    @property
    def is_stale(self) -> bool:
        return bool(self.cleaned_data["revision"] != self.current_revision)

    @property
    def secrecy(self) -> bool | None:
        """As a write says it: None leaves the key as secret as it is."""
        return self.cleaned_data["secret"] or (False if self.cleaned_data["was_secret"] else None)

    @property
    def could_be_flag(self) -> bool:
        is_open = self.editor_name == "typed" and not self.is_secret
        return is_open and (self.item is None or EDITORS["flag"]({}).show(self.present or b"0") is not None)

    def comparison(self) -> Comparison:
        old = (self.present or b"") if self.item else None
        return compare(self.name, old, self.raw, is_secret=self.is_secret or bool(self.secrecy))

    def rebase(self) -> None:
        """Shows what someone else has saved meanwhile, and lets the next save replace it."""
        self.conflict = self.comparison()
        self.data = data = self.data.copy()  # type: ignore[attr-defined]
        data[self.add_prefix("revision")] = self.current_revision
        data[self.add_prefix("seen")] = "theirs"
        if self.is_secret and not self.cleaned_data["was_secret"]:
            data[self.add_prefix("secret")] = data[self.add_prefix("was_secret")] = "True"

    def clean(self) -> None:
        if self.errors:
            return
        data = self.cleaned_data
        is_touched = self._digest(data) != data["seen"]
        # Alone, a key that is not set is saved even as it is shown: that is how a default is pinned.
        if not is_touched and (data["revision"] or not self._is_alone):
            return
        if data["was_secret"] and data.get("value") == "" and data.get("type") != "null":
            raise ValidationError({"value": "Type the new value. The present one is not shown here."})
        try:
            self.raw = self._editor.parse(data)
        except StoreError as error:
            self.refuse(error.detail)
        if self.raw == self.present and not (self.is_stale or self.secrecy):
            self.raw = None

    def refuse(self, reason: str) -> None:
        self.add_error("value" if "value" in self.fields else None, reason)

    def _choose_editor(self, wanted: str) -> tuple[str, Shown]:
        """A form that was sent keeps its editor, whatever has become of the value."""
        rules = self.declaration.rules
        raw = self.present if self.item else self.declaration.default
        for name in (wanted, editor_for(rules, is_secret=self.is_secret)):
            if name in EDITORS:
                shown = {} if raw is None or self.is_bound else EDITORS[name](rules).show(raw)
                if shown is not None:
                    return name, shown
        return "json", EDITORS["json"](rules).show(raw or b"null") or {}

    def _digest(self, shown: Shown) -> str:
        texts = [shown[name] or "" for name in (*self._controls, "secret")]
        return sha256(msgspec.json.encode(texts)).hexdigest()[:24]
