"""JSON text as a tree and back, with each number kept as the `Raw` text that it was written as."""

import json
import re
from collections import Counter
from typing import Any

import msgspec
from msgspec import Raw

from raftstore.model.errors import Invalid
from raftstore.model.limits import MAX_KEY_BYTES, MAX_NESTING

# The segments of the longest key, and then the deepest value.
MAX_FILE_NESTING = MAX_KEY_BYTES // 2 + MAX_NESTING
_DECIMAL = re.compile(r"([-+]?)0*([0-9]*)(\.[0-9]*)?(.*)")
# JSON allows these in a string as they are. A terminal acts on them, and YAML refuses or folds them.
_INVISIBLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff\ufffe\uffff]")


def parse_json(text: str) -> Any:
    try:
        return _decoder.decode(text)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise Invalid(
            f"This is not valid JSON. {cause} at column {error.colno}.", line=error.lineno
        ) from None


def visible_json(text: bytes | Raw) -> str:
    """The same value, with escapes for the characters that do not show."""
    return _INVISIBLE.sub(lambda found: f"\\u{ord(found[0]):04x}", str(text, "utf-8"))


def is_same(one: Raw, other: Raw) -> bool:
    """Digits and the order of members count. The way in which a character is escaped does not."""
    return one == other or (b"\\" in bytes(one) + bytes(other) and _respelled(one) == _respelled(other))


def number(text: str) -> Raw:
    """A decimal number of YAML or TOML in JSON's stricter spelling: `+.50` becomes `0.50`."""
    sign, whole, fraction, exponent = _DECIMAL.findall(text)[0]
    return Raw(sign.strip("+") + (whole or "0") + (".0" if fraction == "." else fraction) + exponent)


def too_deep(line: int | None = None) -> Invalid:
    return Invalid(f"The file is nested too deeply. A value has at most {MAX_NESTING} levels.", line=line)


def named_twice(name: str, line: int | None = None) -> Invalid:
    return Invalid(f"The name {name[:200]!r} is given twice. Keep one of them.", line=line)


def _respelled(value: Raw) -> bytes:
    return msgspec.json.encode(parse_json(str(value, "utf-8")))


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise named_twice(Counter(name for name, _ in pairs).most_common(1)[0][0])
    return members


_decoder = json.JSONDecoder(object_pairs_hook=_members, parse_int=Raw, parse_float=Raw)
