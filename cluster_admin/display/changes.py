"""A change to one key, ready to be drawn by the template `includes/change.html`."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from django.utils.html import escape
from django.utils.safestring import mark_safe

from cluster_admin.display.values import MAX_WORDED_BYTES, NO_SCHEMA, describe_change, label, rules_in
from raftstore.formats.differences import SHORT_CHARS, Line, Segment, compare, compare_change
from raftstore.model.api.base import Difference
from raftstore.model.errors import Invalid
from raftstore.model.flags.rules import FALSE, parse_stored
from raftstore.model.schemas import KeySchema

# Further keys are listed as plain text, which keeps the page light.
DRAWN_KEYS = 200
EXCERPT_LINES = 10
EXCERPT_CHARS = 300
_SIGNS = {"removed": "−", "added": "+", "same": " ", "gap": " "}


class Remark(NamedTuple):
    text: str
    url: str = ""
    link_text: str = "See pending changes"


@dataclass
class ShownChange:
    """A short change is a step from `before` to `after`, where one may be empty. A longer one has `lines`."""

    key: str
    kind: str
    is_secret: bool = False
    before: str = ""
    after: str = ""
    # The declared default, which holds while the key is not set.
    default: str = ""
    lines: list[Line] = field(default_factory=list)
    # What a change of rules means. These come before the lines.
    sentences: list[str] = field(default_factory=list)
    is_cut: bool = False
    remarks: list[Remark] = field(default_factory=list)

    @property
    def verb(self) -> str:
        """A setting with a default is there whether or not it is stored."""
        return {"added": "set", "deleted": "reset"}.get(self.kind, self.kind) if self.default else self.kind

    @property
    def blocks(self) -> list[tuple[str, str, str]]:
        """Each run of lines of one kind: that kind, a sign, and its HTML. Far cheaper than a template."""
        return [
            (kind, _SIGNS[kind], mark_safe("\n".join(map(_marked, lines))))
            for kind, lines in groupby(self.lines, lambda line: line.kind)
        ]


def show_change(
    change: Difference, schema: KeySchema = NO_SCHEMA, *, is_excerpt: bool = False
) -> ShownChange:
    """The whole difference, unless only an excerpt is wanted."""
    if not (change.secret or change.created or change.raw_previous):  # from an abridged dry run
        lines = compare(None, change.raw).lines if change.raw else []
        left_out = Remark("The current value is not shown, because this change is too large.")
        return ShownChange(change.key, "changed" if lines else "deleted", lines=lines, remarks=[left_out])
    comparison = compare_change(change)
    is_secret = comparison.is_secret or schema.is_secret
    shown = ShownChange(change.key, comparison.kind, is_secret)
    if is_secret:
        return shown
    if comparison.kind != "changed" and schema.default:
        shown.default = label(schema.default, schema)
    if comparison.type_change and not schema.allows_rules:  # its readers take both rules and values
        shown.remarks.append(Remark(f"The type changes {comparison.type_change}."))
    sides = change.raw_previous, change.raw
    if not is_excerpt and any(raw and rules_in(raw, schema) is not None for raw in sides):
        with suppress(Invalid):  # only a hand-written schema lets in rules that cannot be read
            unset = schema.default or (FALSE if schema.is_flag else b"null")
            before, after = (parse_stored(raw or unset, is_flag=schema.is_flag) for raw in sides)
            shown.sentences, shown.lines = describe_change(before, after, schema), comparison.lines
            return shown
    is_rules = any(
        raw and len(raw) <= MAX_WORDED_BYTES and rules_in(raw, schema) is not None for raw in sides
    )
    # In an excerpt, words say more about rules than the start of their JSON does.
    if comparison.is_short or (is_excerpt and is_rules):
        shown.before, shown.after = (label(raw, schema, 2 * SHORT_CHARS) if raw else "" for raw in sides)
        shown.is_cut = not comparison.is_short
    if shown.before == shown.after:
        shown.lines = _excerpt(comparison.lines) if is_excerpt else comparison.lines
        shown.is_cut = shown.lines != comparison.lines
    return shown


def listed(changes: list[ShownChange]) -> dict[str, Any]:
    """What the template `includes/changes.html` needs."""
    more = changes[DRAWN_KEYS:]
    return {"changes": changes[:DRAWN_KEYS], "more_count": len(more), "more_changes": _as_plain_text(more)}


def _as_plain_text(changes: Iterable[ShownChange]) -> str:
    def describe(change: ShownChange) -> str:
        step = " → ".join(filter(None, [change.before, change.after]))
        head = f"{change.kind} {change.key}  {'(secret)' if change.is_secret else step}"
        lines = [f"  {_SIGNS[line.kind]} {line.text}" for line in change.lines]
        return "\n".join([head, *lines, *(f"  {remark.text}" for remark in change.remarks)])

    return "\n".join(map(describe, changes))


def _marked(line: Line) -> str:
    has_same = not all(segment.is_changed for segment in line.segments)
    return "".join(
        f"<mark>{escape(text)}</mark>" if is_changed and has_same else escape(text)
        for text, is_changed in line.segments
    )


def _excerpt(lines: list[Line]) -> list[Line]:
    def shorten(line: Line) -> Line:
        is_long = len(line.text) > EXCERPT_CHARS
        return Line(line.kind, [Segment(f"{line.text[:EXCERPT_CHARS]}…")]) if is_long else line

    return [shorten(line) for line in lines[:EXCERPT_LINES]]
