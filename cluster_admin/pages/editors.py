"""The controls for one value. Each editor turns JSON into what its fields show, and back, losing nothing."""

import re
from decimal import Decimal
from operator import ge, gt, le, lt
from typing import Any

import msgspec
from django import forms
from django.core.exceptions import ValidationError

from cluster_admin.pages.display import as_text, indented
from raftstore.model.errors import Invalid
from raftstore.model.values import check_value, decode_value, encode_value

Shown = dict[str, Any]
_NUMBER = re.compile(r"(-?)(?=\.?[0-9])0*+([0-9]*+)((?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,9})?)")
_EXAMPLES = {"date": ["2030-01-31"], "date-time": ["2030-01-31T12:00:00Z"], "time": ["12:00:00Z"]}
_BOUNDS = {
    "minimum": (ge, "at least"),
    "exclusiveMinimum": (gt, "above"),
    "maximum": (le, "at most"),
    "exclusiveMaximum": (lt, "below"),
}


class TextField(forms.CharField):
    """Keeps white space, and takes back the line ends that a browser adds."""

    def __init__(self, rows: int = 3, *, required: bool = False, **options: Any) -> None:
        widget = forms.Textarea({"rows": rows, "spellcheck": "false", "autocomplete": "off"})
        super().__init__(required=required, strip=False, widget=widget, **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class Editor:
    """As it stands, it edits JSON."""

    def __init__(self, rules: dict[str, Any]) -> None:
        self.rules = rules

    def fields(self) -> dict[str, forms.Field]:
        return {"value": TextField(rows=6, help_text="JSON.")}

    def show(self, raw: bytes) -> Shown | None:
        """None if this editor cannot hold the value exactly."""
        return {"value": indented(raw)}

    def parse(self, shown: Shown) -> bytes:
        return check_value(shown["value"].encode())


class TextEditor(Editor):
    def fields(self) -> dict[str, forms.Field]:
        examples = self.rules.get("examples") or _EXAMPLES.get(self.rules.get("format", ""), [])
        like = (
            f", like {' or '.join(map(str, examples[:2]))}" if isinstance(examples, list) and examples else ""
        )
        return {"value": TextField(help_text=f"Text{like}.")}

    def show(self, raw: bytes) -> Shown | None:
        text = as_text(raw)
        # A browser would change these on the way.
        return None if text is None or "\r" in text or "\0" in text else {"value": text}

    def parse(self, shown: Shown) -> bytes:
        return bytes(encode_value(shown["value"]))


class NumberEditor(Editor):
    def fields(self) -> dict[str, forms.Field]:
        limits = {name[:3]: str(self.rules[name]) for name in ("minimum", "maximum") if name in self.rules}
        widget = forms.NumberInput(limits | {"step": "1" if self._is_whole else "any"})
        return {"value": forms.CharField(required=False, widget=widget, help_text=f"{self._describe()}.")}

    def show(self, raw: bytes) -> Shown | None:
        # A browser empties a number field whose value is past the range of a float.
        return {"value": raw.decode()} if len(raw) < 300 and _NUMBER.fullmatch(raw.decode()) else None

    def parse(self, shown: Shown) -> bytes:
        """The digits as typed, never by way of a float. Only `007` and `.5` are mended into JSON."""
        if found := _NUMBER.fullmatch(shown["value"].strip()):
            raw = check_value(f"{found[1]}{found[2] or 0}{found[3]}".encode())
            number = Decimal(raw.decode())
            fits = all(holds(number, Decimal(str(limit))) for limit, holds, _ in self._bounds())
            if fits and (number == number.to_integral_value() or not self._is_whole):
                return raw
        raise Invalid(f"Enter {self._describe().lower()}.")

    @property
    def _is_whole(self) -> bool:
        return self.rules.get("type") == "integer"

    def _bounds(self) -> list[tuple[Any, Any, str]]:
        given = [(self.rules.get(name), *bound) for name, bound in _BOUNDS.items()]
        return [bound for bound in given if type(bound[0]) in (int, float, Decimal)]

    def _describe(self) -> str:
        bounds = " and ".join(f"{words} {limit}" for limit, _, words in self._bounds())
        return ("A whole number" if self._is_whole else "A number") + (f", {bounds}" if bounds else "")


class CheckboxEditor(Editor):
    def fields(self) -> dict[str, forms.Field]:
        return {"value": forms.BooleanField(required=False, label="On")}

    def show(self, raw: bytes) -> Shown | None:
        return {"value": raw == b"true"} if raw in (b"true", b"false") else None

    def parse(self, shown: Shown) -> bytes:
        return b"true" if shown["value"] else b"false"


class ChoiceEditor(Editor):
    """An option's value is its JSON."""

    def fields(self) -> dict[str, forms.Field]:
        choices = [("", "---------"), *self._choices().items()]
        return {"value": forms.ChoiceField(required=False, choices=choices)}

    def show(self, raw: bytes) -> Shown | None:
        text = bytes(encode_value(decode_value(raw))).decode()
        return {"value": text} if text in self._choices() else None

    def parse(self, shown: Shown) -> bytes:
        if not shown["value"]:
            raise Invalid("Choose a value.")
        return super().parse(shown)

    def _choices(self) -> dict[str, str]:
        values = self.rules.get("enum", [True, False])
        is_text = all(value and isinstance(value, str) for value in values)
        texts = [bytes(encode_value(value)).decode() for value in values]
        return dict(zip(texts, values if is_text else texts, strict=True))


class TypedEditor(Editor):
    """Where the schemas leave the type open, the person chooses it."""

    NAMES = {"text": "Text", "number": "Number", "boolean": "True or false", "null": "Null", "json": "JSON"}
    BY_SCHEMA = {"string": "text", "integer": "number"}

    def fields(self) -> dict[str, forms.Field]:
        listed = self.rules.get("type")
        allowed = (
            [self.BY_SCHEMA.get(name, name) for name in listed] if isinstance(listed, list) else self.NAMES
        )
        choices = {name: label for name, label in self.NAMES.items() if name in (*allowed, "json")}
        return {"type": forms.ChoiceField(choices=choices, initial=next(iter(choices))), "value": TextField()}

    def show(self, raw: bytes) -> Shown | None:
        if raw == b"null":
            return {"type": "null"}
        if raw in (b"true", b"false"):
            return {"type": "boolean", "value": raw.decode()}
        shown = ((name, EDITORS[name]({}).show(raw)) for name in ("text", "number", "json"))
        return next({"type": name} | fields for name, fields in shown if fields)

    def parse(self, shown: Shown) -> bytes:
        word: str = shown["value"].strip().lower()
        match shown["type"]:
            case "null" if word not in ("", "null"):
                raise Invalid("Null has no value. Empty this field, or choose another type.")
            case "null":
                return b"null"
            case "boolean" if word not in ("true", "false"):
                raise Invalid("Enter true or false.")
            case "boolean":
                return word.encode()
        return EDITORS[shown["type"]](self.rules).parse(shown)


class _Audience(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    percent: msgspec.Raw = msgspec.Raw()
    users: list[str | int] = []
    groups: list[str] = []
    staff: bool = False


class FlagEditor(Editor):
    PERCENT = NumberEditor({"minimum": 0, "maximum": 100})

    def fields(self) -> dict[str, forms.Field]:
        states = {"off": "Off", "on": "On for everyone", "some": "On for some"}
        percent = self.PERCENT.fields()["value"]
        percent.help_text = "Of all users, from 0 to 100. Raising it only adds users."
        return {
            "state": forms.ChoiceField(choices=states, widget=forms.RadioSelect, initial="off"),
            "percent": percent,
            "users": TextField(help_text="One on each line."),
            "groups": TextField(rows=2, help_text="One name on each line."),
            "staff": forms.BooleanField(required=False, label="All staff"),
        }

    def show(self, raw: bytes) -> Shown | None:
        if raw in (b"true", b"false"):
            return {"state": "on" if raw == b"true" else "off"}
        try:
            audience = msgspec.json.decode(raw, type=_Audience)
        except msgspec.ValidationError:
            return None
        lists = {"users": list(map(str, audience.users)), "groups": audience.groups}
        shown = {name: "\n".join(items) for name, items in lists.items()}
        percent = self.PERCENT.show(bytes(audience.percent)) if audience.percent else {"value": ""}
        if percent is None or any(_lines(shown[name]) != lists[name] for name in lists):
            return None
        return shown | {"state": "some", "percent": percent["value"], "staff": audience.staff}

    def parse(self, shown: Shown) -> bytes:
        if shown["state"] != "some":
            return b"true" if shown["state"] == "on" else b"false"
        audience = _Audience(
            users=[*_lines(shown["users"])], groups=_lines(shown["groups"]), staff=shown["staff"]
        )
        if shown["percent"]:
            try:
                audience.percent = msgspec.Raw(self.PERCENT.parse({"value": shown["percent"]}))
            except Invalid as error:
                raise ValidationError({"percent": error.detail}) from None
        if audience == _Audience():
            raise ValidationError({"state": "Say for whom it is on, or choose Off."})
        return bytes(encode_value(audience))


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


EDITORS: dict[str, type[Editor]] = {
    "json": Editor,
    "text": TextEditor,
    "number": NumberEditor,
    "checkbox": CheckboxEditor,
    "choice": ChoiceEditor,
    "typed": TypedEditor,
    "flag": FlagEditor,
}


def editor_for(rules: dict[str, Any], *, is_secret: bool) -> str:
    """A secret's editor starts empty, which a checkbox or a flag's form could not show."""
    if rules.get("x-raftstore-flag") is True and not is_secret:
        return "flag"
    if "enum" in rules:
        return "choice"
    match rules.get("type"):
        case "boolean":
            return "choice" if is_secret else "checkbox"
        case "integer" | "number":
            return "number"
        case "string":
            return "text"
        case "object" | "array":
            return "json"
    return "typed"
