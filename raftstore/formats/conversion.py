"""Gives text the type of its key. Checking the rest of a schema is the node's job."""

import re
from contextlib import suppress

import msgspec
from msgspec import Raw

from raftstore.formats.refusals import naming_key
from raftstore.formats.syntax.json_text import is_same, parse_json
from raftstore.model.api.keys import Item
from raftstore.model.errors import Invalid
from raftstore.model.flags.edits import FlagEdit, edited, is_share
from raftstore.model.flags.rules import TRUE, StoredRule, StoredRules, as_rules, parse_stored
from raftstore.model.schemas import ALL_TYPES, KeySchema, Marks, Types
from raftstore.model.times import iso_duration, parse_duration
from raftstore.model.values import check_value, decode_value, encode_value, json_type

_WORDS = {
    "string": "a string",
    "number": "a number",
    "boolean": "true or false",
    "array": 'a list in JSON, such as ["a", "b"]',
    "object": 'an object in JSON, such as {"a": 1}',
    "null": "null",
}
_NESTED: Types = frozenset(("array", "object"))
_BRACKET = re.compile(r"\s*[\[{]")
# Unlike `{name}` or `[draft]`, this is hardly ever meant as text.
_LIKE_JSON = re.compile(r"""\s*[\[{][\s\[{]*["']""")
_LIKE_RULES = re.compile(r'\s*\{\s*"(enabled|rules|otherwise)"\s*:')
_PERCENTAGE = re.compile(r"(-?(?:[0-9]{1,9}(?:\.[0-9]+)?|\.[0-9]+)) ?%?")
_PLACEHOLDER = re.compile(r"\$\{[A-Za-z_][\w.-]*(:.*)?\}")
_FLAG: Types = frozenset(("boolean", "object"))
# YAML 1.1 has these for booleans, and people still write them.
_SWITCHES = ("on", "off", "yes", "no")
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), b"true") | dict.fromkeys(
    ("false", "no", "off", "0"), b"false"
)


def convert(key: str, text: str, schema: KeySchema, item: Item | None, *, guess: bool = False) -> Raw:
    """Text as a value for the key. It keeps the type of the current `item`, if the schema allows that.

    Where nothing decides the type, text stays text. With `guess`, it is JSON if it parses as that.
    """
    current = (item and item.raw) or None
    # Of a secret that cannot be read, the node tells the type to those who may write it.
    kind = json_type(current) if current else (item.type or "string") if item else None
    allowed = schema.types
    with naming_key(key):
        if schema.allows_rules and not schema.is_flag:
            if _LIKE_RULES.match(text):
                return encode_value(parse_json(text))
            allowed &= schema.plain.types
        if text == "null" and "null" in allowed and schema.format:  # no date or decimal is spelt like that
            return encode_value(None)
        if schema.format == "duration":
            return _duration(text, current)
        return _converted(text, allowed, kind, guess)


def from_file(key: str, value: Raw, schema: KeySchema, item: Item | None, *, is_text: bool) -> Raw:
    """A file's value as the key takes it. In a typed format, only what has no type there is converted."""
    if json_type(value) != "string":
        if is_text and item and item.raw and json_type(item.raw) != "array" and schema.types == ALL_TYPES:
            raise Invalid(
                f"The key {key!r} is given as a list, but does not hold one. Keep one value.", key=key
            )
        return value
    text = decode_value(value)
    if (schema.is_secret or (item and item.secret)) and _PLACEHOLDER.fullmatch(text):
        raise Invalid(
            f"The secret {key!r} is given as a placeholder, and variables are never expanded. Leave it out.",
            key=key,
        )
    if is_flag_edit(value, schema):
        with naming_key(key):
            return Raw(_edited(key, text.lower(), schema.marks, bytes((item and item.raw) or b"false")))
    types = schema.plain.types if schema.is_targeted else schema.types
    if text.lower() in _SWITCHES and "boolean" in types and "string" not in types:
        return Raw(_BOOLEANS[text.lower()])
    return convert(key, text, schema, item) if is_text or schema.format == "duration" else value


def is_flag_edit(value: Raw, schema: KeySchema) -> bool:
    """Whether a file says only how far a flag is on, which leaves its other rules as they are."""
    text = decode_value(value).lower() if schema.is_flag and json_type(value) == "string" else ""
    return text in ("on", "off") or is_percentage(text)


def other_rules(flag: bytes | Raw) -> list[StoredRule]:
    """A flag's rules apart from its percentage."""
    return [rule for rule in as_rules(parse_stored(flag, is_flag=True)).rules if not is_share(rule)]


def as_flag_edit(item: Item, marks: Marks) -> Raw | None:
    """What a file would say of the flag as it is stored, such as "70%". None if no such edit leaves it so."""
    with suppress(Invalid):
        current = bytes(item.raw or b"")
        shares = filter(is_share, as_rules(parse_stored(current, is_flag=True)).rules)
        for text in ("off", "on", *(f"{rule.percent}%" for rule in shares if rule.percent is not None)):
            if is_same(Raw(current), Raw(_edited(item.key, text, marks, current))):
                return encode_value(text)
    return None


def _edited(key: str, text: str, marks: Marks, current: bytes) -> bytes:
    if text == "on":  # In a file it follows 50% as the last step, where `set` would keep the percentage.
        rules = other_rules(current)
        return bytes(StoredRules(True, rules, TRUE).encode(marks.by)) if rules else b"true"
    edit = FlagEdit("off") if text == "off" else FlagEdit("percent", parse_percent(text))
    return edited(key, current, marks, edit)


def is_percentage(text: str) -> bool:
    """Whether the text is a number with a percent sign, in range or not."""
    return text.strip().endswith("%") and bool(_PERCENTAGE.fullmatch(text.strip()))


def parse_percent(text: str) -> float:
    """A number from 0 to 100, with or without a percent sign. A whole number is returned as an `int`."""
    found = _PERCENTAGE.fullmatch(text.strip())
    if not (found and 0 <= float(found[1]) <= 100):
        raise Invalid("A percentage must be from 0% to 100%.")
    return float(found[1]) if "." in found[1] else int(found[1])


def _converted(text: str, allowed: Types, kind: str | None, guess: bool) -> Raw:
    if allowed <= {"string"} or (kind == "string" and kind in allowed):
        return encode_value(text)
    if kind and kind in allowed and (value := _parse_as(text, frozenset([kind]))):
        return value
    # Without a schema, only the current value says what the key's readers expect.
    is_kept = allowed == ALL_TYPES and kind not in (None, "null")
    if is_kept:
        # A flag that no application has published yet is a boolean or its rules.
        allowed = _FLAG if guess and kind in _FLAG else frozenset([str(kind)])
    if guess or "string" not in allowed:
        try:
            if value := _parse_as(text, allowed):
                return value
            if allowed & _NESTED and (_LIKE_JSON if "string" in allowed else _BRACKET).match(text):
                parse_json(text)  # says where it goes wrong
        except Invalid as error:
            way_out = {"option": "type"} if "string" in allowed else {}
            raise Invalid(error.detail, **error.facts | way_out) from None
    if "string" in allowed:
        return encode_value(text)
    if is_kept:
        raise Invalid(f"Must be {_WORDS[str(kind)]}, like the current value.", option="type")
    raise Invalid(f"Must be {' or '.join(words for name, words in _WORDS.items() if name in allowed)}.")


def _parse_as(text: str, types: Types) -> Raw | None:
    """The text as JSON of one of these types, if it is that. A boolean may be spelt as in .env files."""
    word = _BOOLEANS.get(text.strip().lower()) if "boolean" in types and types != ALL_TYPES else None
    with suppress(msgspec.DecodeError, UnicodeError):
        try:
            value = msgspec.json.decode(text, type=Raw)
        except RecursionError:
            value = Raw(text)  # refused below, with the limit
        if json_type(value := Raw(check_value(value))) in types:
            return value
    return Raw(word) if word else None


def _duration(text: str, current: Raw | None) -> Raw:
    """Another spelling of the current duration is no change."""
    duration = parse_duration(text)
    with suppress(Invalid):
        if current and json_type(current) == "string" and parse_duration(decode_value(current)) == duration:
            return current
    return encode_value(text if text.lstrip("-").startswith("P") else iso_duration(duration))
