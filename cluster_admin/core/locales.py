"""The reader's time zone, and numbers and dates as the reader writes them.

A reader's habits may be those of the browser's language or of the project's. Text is read in both ways, and
refused if they disagree. No error quotes the text, which may be a secret.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import date, tzinfo
from zoneinfo import ZoneInfo

from django.http import HttpRequest
from django.utils import timezone
from django.utils.formats import get_format
from django.utils.translation import get_language, get_language_info

from raftstore.model.errors import Invalid

# The pages' script sets the first from the browser's zone. The second holds a zone that the reader chose.
BROWSER_COOKIE = "raftstore_browser_zone"
CHOSEN_COOKIE = "raftstore_zone"
# Values are shown in the first.
_languages: ContextVar[tuple[str, ...]] = ContextVar("languages", default=("en",))
_SPACES = " \u00a0\u202f\u2009'’"
_NUMBER = re.compile(r"(-?)(?=\.?[0-9])0*+([0-9]*+)((?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,9})?)")
_DATE = re.compile(r"([0-9]{1,2})([./-]) ?([0-9]{1,2})\2 ?([0-9]{4})\b,?")


def reader_zone(request: HttpRequest) -> tzinfo:
    """A form is read in the zone in which it was shown. A zone that the project set for its user stands."""
    names = [request.POST.get("shown_zone"), request.COOKIES.get(CHOSEN_COOKIE)]
    if timezone.get_current_timezone() == timezone.get_default_timezone():
        names.append(request.COOKIES.get(BROWSER_COOKIE))
    for name in filter(None, names):
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name)
    return timezone.get_current_timezone()


@contextmanager
def reader_languages(request: HttpRequest, *, is_node: bool) -> Iterator[None]:
    """A node has no language of its own. One that a project chose for this user comes first."""
    languages = []
    with suppress(KeyError):
        preferred = re.split("[,;]", request.headers.get("Accept-Language", ""))[0]
        languages.append(get_language_info(preferred.strip().lower())["code"])
    if not (is_node and languages):
        languages.insert(0 if hasattr(request, "LANGUAGE_CODE") else 1, get_language() or "en")
    token = _languages.set(tuple(languages))
    try:
        yield
    finally:
        _languages.reset(token)


def read_number(text: str, *, is_whole: bool = False) -> str | None:
    """The typed digits as a JSON number, never by way of a float. None if the text is not a number."""
    readings = _readings(text.strip().replace("−", "-").removeprefix("+"))
    if is_whole:  # nobody writes the whole number 1 as 1.000
        readings = {number for number in readings if not re.search(r"\.[0-9]{3}$", number)}
    if len(readings) > 1:
        raise Invalid(
            "The separator could mark thousands or decimals. For thousands, leave it out. "
            "For decimals, add a zero at the end."
        )
    return next(iter(readings), None)


def show_number(number: str) -> str:
    """A JSON number as text that `read_number` reads back."""
    text = number.replace(".", _formats("DECIMAL_SEPARATOR")[0])
    return f"{text}0" if len(_readings(text)) > 1 else text


def show_count(number: float) -> str:
    return f"{number:,.0f}".replace(",", "\u202f" if "," in _formats("DECIMAL_SEPARATOR") else ",")


def with_plain_numbers(text: str) -> str:
    """Rewrites the numbers in a text such as `1,5 h`. Those of a clock are left alone."""
    return re.sub(r"(?<![0-9:])[0-9]+(?:[.,][0-9]+)+", lambda found: read_number(found[0]) or "?", text)


def with_iso_date(text: str) -> str:
    """Rewrites a date such as `31.01.2030` at the start of the text."""
    if not (found := _DATE.match(text)):
        return text
    first, mark, second, year = found.groups()
    day_first = [pattern.startswith(("d", "j")) for pattern in _formats("SHORT_DATE_FORMAT")]
    # Many who put the day first have a browser in American English, so that order is never taken on trust.
    is_certain = any(day_first) if mark == "." else all(day_first)
    readings = set()
    for day, month in [(first, second)] if is_certain else [(first, second), (second, first)]:
        with suppress(ValueError):
            readings.add(date(int(year), int(month), int(day)).isoformat())
    if len(readings) > 1:
        raise Invalid("The day and the month could be either way round. Write the date like 2030-01-31.")
    return readings.pop() + text[found.end() :] if readings else text


def show_date(day: date) -> str:
    has_dots = _formats("SHORT_DATE_FORMAT")[0].startswith(("d.", "j."))
    return f"{day:%d.%m}.{day.year:04}" if has_dots else day.isoformat()


def _formats(name: str) -> list[str]:
    return [str(get_format(name, language)) for language in _languages.get()]


def _readings(text: str) -> set[str]:
    """A decimal point is understood in any language, since that is how numbers are written in code."""
    styles = [(mark, _SPACES + ("," if mark == "." else ".")) for mark in _formats("DECIMAL_SEPARATOR")]
    readings = set()
    for mark, separators in [*styles, (".", _SPACES)]:
        whole, has_mark, fraction = text.partition(mark)
        if grouped := re.fullmatch(rf"-?[1-9][0-9]{{0,2}}([{separators}])[0-9]{{3}}(?:\1[0-9]{{3}})*", whole):
            whole = whole.replace(grouped[1], "")
        if found := _NUMBER.fullmatch(f"{whole}.{fraction}" if has_mark else whole):
            readings.add(f"{found[1]}{found[2] or 0}{found[3]}")
    return readings
