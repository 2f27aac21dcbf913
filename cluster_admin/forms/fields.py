"""Form fields for what the pages ask for again and again."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from django import forms
from django.utils import timezone

from cluster_admin.core.locales import read_number, show_date, with_iso_date, with_plain_numbers
from raftstore.formats.conversion import parse_percent
from raftstore.model.errors import Invalid, StoreError
from raftstore.model.keys import check_prefix
from raftstore.model.limits import MAX_TTL_S
from raftstore.model.names import check_name
from raftstore.model.times import Period, parse_duration, parse_time, show_duration
from raftstore.model.values import check_value, decode_value

AS_TYPED = {"spellcheck": "false", "autocapitalize": "none"}
QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_LIKE_SEVERAL = re.compile(r"[,;\t]|^\[.*\]$")


@contextmanager
def as_field_error(field: str = "") -> Iterator[None]:
    """Turns the store's refusal of some input into Django's. A form's `clean` names the `field`."""
    try:
        yield
    except StoreError as error:
        raise forms.ValidationError({field: error.detail} if field else error.detail) from None


def short_input(**attributes: str) -> forms.TextInput:
    """For a number, a date or a duration. A browser's own inputs for those drop what they cannot read."""
    return forms.TextInput({"class": "rs-short", "autocomplete": "off", **AS_TYPED, **attributes})


def read_duration(text: str) -> timedelta:
    return parse_duration(with_plain_numbers(text))


def read_percent(text: str) -> float:
    return parse_percent(read_number(text.strip().removesuffix("%")) or "")


def read_items(text: str) -> list[str]:
    """One item on each line. A line that looks like several is refused, unless it is in double quotes."""
    items = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if QUOTED.fullmatch(line):
            items.append(decode_value(check_value(line.encode())))
        elif _LIKE_SEVERAL.search(line):
            raise Invalid(
                "Put each item on a line of its own. If a line with a comma, a semicolon or brackets is "
                "one item, put it in double quotes."
            )
        else:
            items.append(line)
    return items


def show_items(items: Iterable[str]) -> str:
    return "\n".join(
        json.dumps(item, ensure_ascii=False) if _LIKE_SEVERAL.search(item) or QUOTED.fullmatch(item) else item
        for item in items
    )


class WholeNumberField(forms.IntegerField):
    widget = short_input(inputmode="numeric")

    def to_python(self, value: Any) -> int | None:
        with as_field_error():
            return super().to_python(value and (read_number(str(value), is_whole=True) or "?"))


class NumberField(forms.FloatField):
    widget = short_input(inputmode="decimal")

    def to_python(self, value: Any) -> Any:
        with as_field_error():
            return super().to_python(value and (read_number(str(value)) or "?"))


class TextField(forms.CharField):
    """Keeps white space, and takes back the line ends that a browser adds."""

    def __init__(self, rows: int = 3, *, required: bool = False, **options: Any) -> None:
        options.setdefault("widget", forms.Textarea({"rows": rows, **AS_TYPED}))
        super().__init__(required=required, strip=False, **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class CheckedField(forms.CharField):
    """Text that one of the store's own checks accepts, and may tidy or convert."""

    widget = forms.TextInput(AS_TYPED)

    def __init__(self, check: Callable[[str], Any], **options: Any) -> None:
        super().__init__(**options)
        self._check = check

    def clean(self, value: Any) -> Any:
        with as_field_error():
            return self._check(super().clean(value))

    def validate(self, value: Any) -> None:
        """An input that cannot be edited may be empty: it then shows the prefix of every key."""
        if not self.disabled:
            super().validate(value)


NameField = partial(CheckedField, check_name)


def prefix_field(meaning: str = "", *, required: bool = False, **options: Any) -> Any:
    """Untyped, since a form has an attribute `prefix` of its own. Django keeps the two apart."""
    return CheckedField(check_prefix, required=required, strip=False, help_text=meaning, **options)


def _read_length(text: str) -> timedelta | None:
    if not text:
        return None
    if not timedelta() < (duration := read_duration(text)) <= (longest := timedelta(seconds=MAX_TTL_S)):
        raise Invalid(f"Must be more than zero, and at most {show_duration(longest)}.")
    return duration


# How long something lasts.
DurationField = partial(
    CheckedField, _read_length, required=False, widget=short_input(placeholder="such as 2 h 30 min")
)


class MomentField(forms.CharField):
    """A time to come, in the reader's zone."""

    def __init__(self, meaning: str, max_years: int = 10, **options: Any) -> None:
        super().__init__(required=False, widget=short_input(), help_text=meaning, **options)
        self.max_years = max_years

    def get_bound_field(self, form: forms.BaseForm, field_name: str) -> forms.BoundField:
        bound, zone = super().get_bound_field(form, field_name), timezone.get_current_timezone()
        self.widget.attrs["placeholder"] = (
            f"such as {show_date(datetime.now(zone).date() + timedelta(1))} 09:00"
        )
        bound.help_text = f"{self.help_text} It is now {datetime.now(zone):%H:%M} in {zone}."
        return bound

    def clean(self, value: Any) -> datetime | None:
        if not (text := super().clean(value)):
            return None
        with as_field_error():
            moment = _read_time(text, ahead=True).first
        if not re.search(r":|[ap]m|^in ", text.lower()):
            raise forms.ValidationError("Enter the time of day as well, such as 09:00.")
        if moment <= datetime.now(UTC):
            raise forms.ValidationError("Enter a time in the future.")
        if moment > datetime.now(UTC) + timedelta(days=365 * self.max_years):
            raise forms.ValidationError(f"Must be at most {self.max_years} years from now.")
        return moment


def period_field(label: str, example: str) -> forms.Field:
    """A time in the past, as exact as it is typed: "14:02" is that whole minute, and a date the whole day."""
    widget = forms.TextInput({"placeholder": example})
    return CheckedField(lambda text: text and _read_time(text), required=False, label=label, widget=widget)


def _read_time(text: str, *, ahead: bool = False) -> Period:
    is_relative = re.search("^in | ago$", text.lower())
    plain = with_plain_numbers(text) if is_relative else with_iso_date(text)
    return parse_time(plain, timezone.get_current_timezone(), ahead=ahead)
