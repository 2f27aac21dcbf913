"""Values and their differences as short text. The work and the result are bounded, whatever their size."""

import difflib
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw, UnsetType

from raftstore.model.limits import KIB
from raftstore.model.replies import Difference

Json = Raw | bytes
# A larger value stays on one line: indenting can make it a hundred times larger still.
MAX_INDENTED_BYTES = 64 * KIB
MAX_COMPARED_LINES = 300
LINE_CHARS = 240
BRIEF_CHARS = 80
CONTEXT_LINES = 2


class Line(NamedTuple):
    """`kind` is `removed`, `added`, `same` or `gap`."""

    kind: str
    text: str


class Comparison(NamedTuple):
    """`kind` is `added`, `changed` or `deleted`. A secret has no lines."""

    key: str
    kind: str
    is_secret: bool
    lines: list[Line]

    @property
    def is_short(self) -> bool:
        kinds = [line.kind for line in self.lines]
        is_one_step = kinds in (["added"], ["removed"], ["removed", "added"])
        return is_one_step and sum(len(line.text) for line in self.lines) <= BRIEF_CHARS


def brief(raw: Json) -> str:
    if len(raw) > KIB:
        return bytes(memoryview(raw)[:BRIEF_CHARS]).decode(errors="ignore") + "…"
    return _clip(_one_line(raw), 0, BRIEF_CHARS)


def indented(raw: Json) -> str:
    is_small = len(raw) <= MAX_INDENTED_BYTES
    return (msgspec.json.format(raw, indent=2) if is_small else bytes(raw)).decode()


def as_text(raw: Json) -> str | None:
    """The string, if the value is one."""
    return msgspec.json.decode(raw, type=str) if bytes(memoryview(raw)[:1]) == b'"' else None


def compare(
    key: str, old: Json | None, new: Json | None, *, is_secret: bool = False, max_lines: int = 200
) -> Comparison:
    """None stands for a key that does not exist."""
    kind = "added" if old is None else "deleted" if new is None else "changed"
    lines = [] if is_secret else _differences(*_split(old, new))
    if len(lines) > max_lines:
        lines = [*lines[:max_lines], Line("gap", "more lines follow")]
    return Comparison(key, kind, is_secret, lines)


def compare_change(change: Difference, *, backwards: bool = False, max_lines: int = 200) -> Comparison:
    def side(raw: Raw | UnsetType, exists: bool) -> Json | None:
        return (raw or b"") if exists else None

    sides = side(change.raw_previous, not change.created), side(change.raw, change.op == "put")
    old, new = reversed(sides) if backwards else sides
    return compare(change.key, old, new, is_secret=change.secret, max_lines=max_lines)


def _one_line(raw: Json) -> str:
    """Writers differ in what they escape, so text is written anew."""
    text = as_text(raw)
    return (bytes(raw) if text is None else msgspec.json.encode(text)).decode()


def _split(old: Json | None, new: Json | None) -> tuple[list[str], list[str]]:
    """Text of several lines is compared as such. All else is JSON, in which a change of type shows."""
    present = [raw for raw in (old, new) if raw is not None]
    is_large = any(len(raw) > MAX_INDENTED_BYTES for raw in present)
    texts = [None if is_large else as_text(raw) for raw in present]
    is_prose = None not in texts and any("\n" in (text or "") for text in texts)

    def lines(raw: Json | None) -> list[str]:
        if raw is None:
            return []
        if is_large:
            return [bytes(raw).decode()]
        if (text := as_text(raw)) is None:
            return (
                [_one_line(raw)]
                if len(present) == 1 and len(raw) <= BRIEF_CHARS
                else indented(raw).split("\n")
            )
        return text.replace("\r", "␍").split("\n") if is_prose else [_one_line(raw)]

    return lines(old), lines(new)


def _differences(old: list[str], new: list[str]) -> list[Line]:
    if old == new:
        return [Line("gap", "the same value")]
    start = max(_first_difference(old, new) - CONTEXT_LINES, 0)
    end = start + MAX_COMPARED_LINES
    is_cut = old[end:] != new[end:]
    old, new, lines = old[start:end], new[start:end], []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT_LINES):
        if start or group[0][1]:
            lines.append(Line("gap", "…"))
        for tag, old_start, old_end, new_start, new_end in group:
            before, after = old[old_start:old_end], new[new_start:new_end]
            if tag == "equal":
                lines += [Line("same", _clip(text)) for text in before]
                continue
            for kind, texts, others in (("removed", before, after), ("added", after, before)):
                for place, text in enumerate(texts):
                    focus = _first_difference(text, others[place]) if place < len(others) else 0
                    lines.append(Line(kind, _clip(text, focus)))
    return [*lines, Line("gap", "more lines may differ")] if is_cut else lines


def _first_difference(one: Sequence[str], other: Sequence[str]) -> int:
    return bisect_left(range(len(one)), True, key=lambda end: one[: end + 1] != other[: end + 1])


def _clip(text: str, focus: int = 0, chars: int = LINE_CHARS) -> str:
    start = max(focus - chars // 4, 0) if len(text) > chars else 0
    return "…" * bool(start) + text[start : start + chars] + "…" * (start + chars < len(text))
