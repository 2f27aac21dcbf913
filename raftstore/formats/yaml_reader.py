"""YAML 1.2 as a tree, built from ruamel.yaml's events.

Its own loader rounds numbers, misses a repeated name beside a merge, quotes values in its errors, and
expands aliases without a limit.
"""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Raw
from ruamel.yaml import events

from raftstore.formats.json_text import number
from raftstore.formats.refusals import MAX_FILE_NESTING, named_twice, too_deep, too_many_digits
from raftstore.formats.yaml_events import yaml_events
from raftstore.model.errors import Invalid, TooLarge
from raftstore.model.limits import MAX_NUMBER_DIGITS, MIB

MAX_ALIASED_BYTES = 8 * MIB
# What a scalar, list or mapping counts towards that limit, besides its text.
NODE_BYTES = 16

_STANDARD_TAG = "tag:yaml.org,2002:"
# The core schema (YAML 1.2.2, section 10.3.2), and times with a date.
_PLAIN = re.compile(
    r"(?P<null>~|null|Null|NULL|)"
    r"|(?P<bool>true|True|TRUE|false|False|FALSE)"
    r"|(?P<int>[-+]?\d+|0o[0-7]+|0x[\da-fA-F]+)"
    r"|(?P<float>[-+]?(?:\.\d+|\d++(?:\.\d*)?)(?:[eE][-+]?\d+)?|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))"
    r"|(?P<timestamp>(?P<date>\d{4}-\d\d-\d\d)(?:(?:[Tt]|[ \t]+)(?P<time>\d\d?:\d\d:\d\d(?:\.\d+)?)"
    r"(?:[ \t]*(?:(?P<utc>Z)|(?P<sign>[-+])(?P<hours>\d\d?)(?P<minutes>:\d\d)?))?)?)",
    re.ASCII,
)


def parse_yaml(text: str) -> Any:
    return _Builder(yaml_events(text)).document()


class _Builder:
    def __init__(self, stream: Iterator[Any]) -> None:
        self._stream = stream
        # Each anchor's value, its size with aliases expanded, and its text if it can be a name.
        self._anchors: dict[str, tuple[Any, int, str | None]] = {}
        self._size_bytes = self._aliased_bytes = 0

    def document(self) -> Any:
        tree = None
        for event in self._stream:
            if not isinstance(event, events.DocumentStartEvent):
                continue
            if event.version not in (None, (1, 2)):
                raise _refused(
                    event, "Only YAML 1.2 is read, where yes and no are text. Remove the %YAML line."
                )
            if (found := self._node(next(self._stream), 0)) is not None:
                if tree is not None:
                    raise _refused(event, "A second document starts here. Give each a file of its own.")
                tree = found
        return {} if tree is None else tree

    def _node(self, event: Any, depth: int) -> Any:
        if isinstance(event, events.AliasEvent):
            return self._alias(event)
        if depth > MAX_FILE_NESTING:
            raise too_deep(_line(event))
        start_bytes, text = self._size_bytes, None
        self._size_bytes += NODE_BYTES
        self._anchors.pop(event.anchor, None)
        if isinstance(event, events.ScalarEvent):
            text = _text(event)
            self._size_bytes += len(text)
            value = _scalar(event, text)
        elif isinstance(event, events.MappingStartEvent):
            _tag(event, "map")
            value = self._mapping(depth + 1)
        else:
            _tag(event, "seq")
            value = []
            for item in self._until(events.SequenceEndEvent):
                value.append(self._node(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value, self._size_bytes - start_bytes, text
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _refused(event, "An alias has no finished anchor before it. Quote text that starts with *.")
        value, size_bytes, _ = self._anchors[event.anchor]
        self._size_bytes += size_bytes
        self._aliased_bytes += size_bytes
        if self._aliased_bytes > MAX_ALIASED_BYTES:
            detail = (
                f"The aliases repeat more than the limit of {MAX_ALIASED_BYTES // MIB} MiB. Split the file."
            )
            raise TooLarge(detail, line=_line(event))
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        """A mapping's own members win over merged ones, and an earlier merge wins over a later one."""
        members: dict[str, Any] = {}
        merged: dict[str, Any] | None = None
        for event in self._until(events.MappingEndEvent):
            name = self._name(event, depth)
            is_merge = name == "<<" and isinstance(event, events.ScalarEvent) and not event.style
            if merged is not None if is_merge else name in members:
                raise named_twice(name, _line(event))
            value = self._node(next(self._stream), depth)
            if is_merge:
                merged = _merged(event, value)
            else:
                members[name] = value
        return merged | members if merged else members

    def _name(self, event: Any, depth: int) -> str:
        """As it is written, so that `1.10:` and `404:` are names like any other."""
        self._node(event, depth)
        if isinstance(event, events.ScalarEvent):
            return _text(event)
        if isinstance(event, events.AliasEvent) and (text := self._anchors[event.anchor][2]) is not None:
            return text
        raise _refused(event, "A name must be text, not a list or a mapping. Quote text that starts with {{.")

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._stream), end):
            yield event


def _merged(event: Any, value: Any) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for source in value if isinstance(value, list) else [value]:
        if not isinstance(source, dict):
            raise _refused(event, "A merge (<<) takes a mapping or a list of mappings.")
        merged |= {name: member for name, member in source.items() if name not in merged}
    return merged


def _text(event: Any) -> str:
    text: str = event.value
    if not event.style and (text.startswith("\xa0") or ":\xa0" in text):
        # Pasted from a web page, it looks like structure and would silently be read as text.
        raise _refused(event, "A no-break space stands where YAML needs a space. Replace it, or add quotes.")
    if event.style == '"' and not text.isascii():
        # As in JSON, two \u escapes may be the halves of one character.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return text


def _scalar(event: Any, text: str) -> Any:
    tag = _tag(event, "str", "null", "bool", "int", "float", "timestamp", "merge")
    if tag in ("str", "merge") or (event.style and not tag):
        return text
    found = _PLAIN.fullmatch(text)
    kind = found and found.lastgroup
    if tag and tag != kind and (tag, kind) != ("float", "int"):
        raise _refused(event, f"The value is not what its tag !!{tag} says.")
    match kind:
        case "null":
            return None
        case "bool":
            return text.lower() == "true"
        case "int" | "float":
            return _number(event, text)
    return _iso_time(found) if found and found["time"] else text


def _number(event: Any, text: str) -> Raw | int | float:
    if text.startswith(("0x", "0o")):
        if (whole := int(text, 0)) >= 10**MAX_NUMBER_DIGITS:
            raise too_many_digits(_line(event))
        return whole
    return float(text.replace(".", "")) if text.lower().endswith(("inf", "nan")) else number(text)


def _iso_time(found: re.Match[str]) -> str:
    offset = found["sign"] and f"{found['sign']}{found['hours']:0>2}{found['minutes'] or ':00'}"
    hour, _, rest = found["time"].partition(":")
    return f"{found['date']}T{hour:0>2}:{rest}{found['utc'] or offset or ''}"


def _tag(event: Any, *allowed: str) -> str | None:
    if event.ctag is None:
        return None
    tag = str(event.ctag)
    if tag == "!":
        return allowed[0]
    if tag.startswith(_STANDARD_TAG) and (name := tag.removeprefix(_STANDARD_TAG)) in allowed:
        return name
    raise _refused(
        event, "A tag here names a type that JSON lacks. Remove it, or quote text that starts with !."
    )


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _refused(event: Any, cause: str) -> Invalid:
    return Invalid(cause, line=_line(event))
