"""How two values differ, as lines for a page or a terminal to draw.

Everything that changed is in the result, however large. Only what stayed the same is ever left out.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec import Raw

from raftstore.formats.matching import Matcher
from raftstore.model.api.base import Difference
from raftstore.model.limits import KIB
from raftstore.model.values import json_type

Json = Raw | bytes
# A larger value stays on one line: indenting can make it a hundred times larger still.
MAX_INDENTED_BYTES = 64 * KIB
SHORT_CHARS = 80
CONTEXT_LINES = 2
CONTEXT_CHARS = 60
# Past so many changed lines, each is marked whole and not word by word.
MAX_MARKED_LINES = 1000
_WORD = re.compile(r"\w+|\W")
TYPE_NAMES = {
    "string": "text",
    "number": "a number",
    "boolean": "true or false",
    "null": "null",
    "array": "a list",
    "object": "an object",
}


class Segment(NamedTuple):
    """A piece of a line. One that `is_changed` is not in the other value."""

    text: str
    is_changed: bool = False


class Line(NamedTuple):
    """A `gap` stands for lines that are the same. In a long line, "…" stands for such characters."""

    kind: Literal["removed", "added", "same", "gap"]
    segments: list[Segment]

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments)


class Comparison(NamedTuple):
    """A secret has no lines. `type_change` is empty, or such as "from a number to text"."""

    kind: Literal["added", "changed", "deleted"]
    is_secret: bool
    lines: list[Line]
    type_change: str = ""

    @property
    def is_short(self) -> bool:
        """Whether it fits on one line, as "old → new"."""
        is_one_step = [line.kind for line in self.lines] in (["added"], ["removed"], ["removed", "added"])
        return is_one_step and sum(len(line.text) for line in self.lines) <= SHORT_CHARS


def compare(old: Json | None, new: Json | None, *, is_secret: bool = False) -> Comparison:
    """`old` and `new` are JSON. None stands for a key that does not exist."""
    kind: Literal["added", "changed", "deleted"]
    kind = "added" if old is None else "deleted" if new is None else "changed"
    if is_secret:
        return Comparison(kind, True, [])
    before, after = _split(old, new)
    lines = [Line("gap", [Segment("the same value")])] if before == after else list(_lines(before, after))
    if old and new and (was := json_type(old)) != (now := json_type(new)):
        return Comparison(kind, False, lines, f"from {TYPE_NAMES[was]} to {TYPE_NAMES[now]}")
    return Comparison(kind, False, lines)


def compare_change(change: Difference, *, reveal: bool = False) -> Comparison:
    """With `reveal` a secret is compared too, if the reader was given its values."""
    old = None if change.created else change.raw_previous or b""
    new = None if change.op == "delete" else change.raw or b""
    is_withheld = b"" in (old, new)
    return compare(old, new, is_secret=is_withheld or (change.secret and not reveal))


def indented(raw: Json) -> str:
    is_small = len(raw) <= MAX_INDENTED_BYTES
    return (msgspec.json.format(raw, indent=2) if is_small else bytes(raw)).decode()


def as_text(raw: Json) -> str | None:
    """The string, if the value is one."""
    return msgspec.json.decode(raw, type=str) if raw and json_type(raw) == "string" else None


def one_line(raw: Json) -> str:
    """Writers differ in what they escape, so text is written anew."""
    text = as_text(raw)
    return (bytes(raw) if text is None else msgspec.json.encode(text)).decode()


def _split(old: Json | None, new: Json | None) -> tuple[list[str], list[str]]:
    """Text of several lines is compared as such. All else is JSON, in which a change of type shows."""
    present = [raw for raw in (old, new) if raw is not None]
    texts = [as_text(raw) for raw in present]
    is_prose = None not in texts and any("\n" in (text or "") for text in texts)
    is_indented = sum(map(len, present)) > SHORT_CHARS and max(map(len, present)) <= MAX_INDENTED_BYTES

    def lines(raw: Json | None) -> list[str]:
        if raw is None:
            return []
        if (text := as_text(raw)) is None and is_indented:
            return indented(raw).split("\n")
        return (text or "").replace("\r", "␍").split("\n") if is_prose else [one_line(raw)]

    return lines(old), lines(new)


def _lines(old: list[str], new: list[str]) -> Iterator[Line]:
    matcher, room = Matcher(), MAX_MARKED_LINES
    stretches = list(matcher.stretches(old, new))
    for place, (is_same, before, after) in enumerate(stretches):
        if is_same:
            is_first, is_last = place == 0, place == len(stretches) - 1
            yield from _context(before, 0 if is_first else CONTEXT_LINES, 0 if is_last else CONTEXT_LINES)
            continue
        pairs = [_marked(matcher, one, other) for one, other in zip(before[:room], after, strict=False)]
        room -= len(pairs)
        yield from (Line("removed", segments) for segments, _ in pairs)
        yield from (Line("removed", [Segment(text, True)]) for text in before[len(pairs) :])
        yield from (Line("added", segments) for _, segments in pairs)
        yield from (Line("added", [Segment(text, True)]) for text in after[len(pairs) :])


def _context(lines: Sequence[str], first: int, last: int) -> Iterator[Line]:
    """The lines next to a change."""
    if len(lines) <= first + last + 1:
        first, last = len(lines), 0
    yield from (Line("same", [Segment(_shortened(text))]) for text in lines[:first])
    if first < len(lines):
        yield Line("gap", [Segment("…")])
    yield from (Line("same", [Segment(_shortened(text))]) for text in lines[len(lines) - last :])


def _marked(matcher: Matcher, old: str, new: str) -> tuple[list[Segment], list[Segment]]:
    """A line and its replacement, with the words that differ marked."""
    sides: tuple[list[Segment], list[Segment]] = [], []
    for is_same, *words in matcher.stretches(_WORD.findall(old), _WORD.findall(new)):
        for segments, text in zip(sides, map("".join, words), strict=True):
            if text:
                segments.append(Segment(_shortened(text)) if is_same else Segment(text, True))
    return sides


def _shortened(same: str) -> str:
    return same if len(same) <= 4 * CONTEXT_CHARS else f"{same[:CONTEXT_CHARS]}…{same[-CONTEXT_CHARS:]}"
