"""Values, times and differences as people read them. Values are JSON, so that 50 and "50" differ."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from difflib import unified_diff
from itertools import islice

import msgspec
from msgspec import Raw, UnsetType

from cluster_admin.management.output import Output, Part, Styled
from raftstore.formats.schema_types import type_of
from raftstore.model.replies import AuditItem, Difference, HistoryItem, PendingChange, Valued
from raftstore.model.values import decode_value

SECRET = ("(secret)", "magenta")
MAX_TERMINAL_CHARS = 200
MAX_INLINE_BYTES = 80
# Comparing lines can take time by the square of their number.
MAX_COMPARED_LINES = 1000
_LINE_STYLES = {"+": "green", "-": "red", "@": "dim"}


def value_of(out: Output, item: Valued, *, reveal: bool = False, style: str = "") -> Styled:
    if item.secret and not (reveal and item.raw):
        return SECRET
    return _shown(out, item.raw, style) if item.raw else ("(deleted)", "red")


def pretty(value: Raw) -> str:
    return msgspec.json.format(value, indent=2).decode()


def time_of(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def author_of(item: AuditItem | HistoryItem | PendingChange) -> str:
    return f"{item.on_behalf_of} via {item.author}" if item.on_behalf_of else item.author


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def summary_of(differences: Iterable[Difference]) -> str:
    signs = Counter(_sign(difference)[0] for difference in differences)
    return f"{signs['+']:,} added, {signs['~']:,} changed, {signs['-']:,} deleted"


def show_differences(out: Output, differences: Iterable[Difference], *, reveal: bool = False) -> None:
    for difference in differences:
        show_difference(out, difference, reveal=reveal)


def show_difference(out: Output, difference: Difference, *, reveal: bool = False, indent: str = "") -> None:
    sign, style = _sign(difference)
    start: list[Part] = [indent, (f"{sign} {difference.key}", style)]
    old, new = difference.raw_previous, difference.raw
    if difference.secret and not (reveal and (old or new)):
        out.line(*start, " = ", SECRET)
    elif sign != "~":
        out.line(*start, " = ", _shown(out, new or old))
    elif old and new and (lines := _changed_lines(old, new)):
        out.line(*start)
        for line in lines:
            out.line(indent, "    ", (line, _LINE_STYLES.get(line[0], "")))
    else:
        out.line(*start, " = ", _shown(out, old, "red"), " -> ", _shown(out, new, "green"))


def _sign(difference: Difference) -> tuple[str, str]:
    if difference.op == "delete":
        return "-", "red"
    return ("+", "green") if difference.created else ("~", "yellow")


def _shown(out: Output, value: Raw | UnsetType, style: str = "") -> Styled:
    if not value:
        return SECRET
    text = str(value, "utf-8")
    if out.is_terminal and len(text) > MAX_TERMINAL_CHARS:
        text = f"{text[:MAX_TERMINAL_CHARS]}... ({len(value):,} bytes)"
    return text, style


def _changed_lines(old: Raw, new: Raw) -> list[str]:
    """Nothing where the two values read better side by side."""
    if len(old) + len(new) <= MAX_INLINE_BYTES or type_of(old) != type_of(new):
        return []
    before, after = (
        (decode_value(value) if type_of(value) == "string" else pretty(value)).split("\n")
        for value in (old, new)
    )
    if not 1 < max(len(before), len(after)) <= MAX_COMPARED_LINES:
        return []
    return list(islice(unified_diff(before, after, n=2, lineterm=""), 2, None))
