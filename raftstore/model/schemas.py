"""The one reader of published schemas, and the names of our own keywords.

`marks_of` reads the top level of one schema. `SchemaSet` combines all the schemas over a key into a
`KeySchema`. Validating a value is the job of `raftstore.checking`.

A new keyword gets a name here, and a property in `Marks`. If it decides nothing about which
values are allowed, it also goes in `ANNOTATIONS`.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import unquote

import msgspec
from msgspec import Raw, Struct

from raftstore.model.keys import prefixes_of
from raftstore.model.values import decode_value, encode_value, json_type

JsonSchema = dict[str, Any]
Types = frozenset[str]

# The keys at and under the schema's prefix are secret.
WRITE_ONLY = "writeOnly"
# An application's code has published the schema, for one of its settings.
DECLARED = "x-raftstore-declared"
FLAG = "x-raftstore-flag"
# The key's readers understand rules.
TARGETED = "x-raftstore-targeted"
# The names of the project's own attributes. New rules may use only these and the built-in ones.
ATTRIBUTES = "x-raftstore-attributes"
# The attribute that a percentage or a canary is split by, unless the change says otherwise.
BY = "x-raftstore-by"
# Browsers may see the result.
PUBLIC = "x-raftstore-public"
# Who looks after the setting, and the class that declares a flag or a targeted value.
OWNER = "x-raftstore-owner"
SOURCE = "x-raftstore-source"
# The last day on which the setting should exist, or that it is meant to stay.
EXPIRES = "x-raftstore-expires"
PERMANENT = "x-raftstore-permanent"
# The application has validators for it, which a write must have been through.
VALIDATED = "x-raftstore-validated"
# A name for each value in `enum`.
NAMES = "x-raftstore-names"
# The declared pattern, where `pattern` had to be rewritten for JSON Schema.
PYTHON_PATTERN = "x-raftstore-python-pattern"
# These describe the scalars that JSON Schema cannot. `raftstore.model.scalars` enforces them.
FORMAT = "x-raftstore-format"
MINIMUM = "x-raftstore-minimum"
MAXIMUM = "x-raftstore-maximum"
TIMEZONE = "x-raftstore-timezone"
MIN_BYTES = "x-raftstore-min-bytes"
MAX_BYTES = "x-raftstore-max-bytes"

# The keywords that have no effect on which values are allowed.
ANNOTATIONS = (
    "description",
    "default",
    WRITE_ONLY,
    ATTRIBUTES,
    BY,
    PUBLIC,
    OWNER,
    SOURCE,
    EXPIRES,
    PERMANENT,
    VALIDATED,
)
ALL_TYPES: Types = frozenset(("string", "number", "boolean", "array", "object", "null"))

_TRUE = Raw(b"true")
# Release 0.1.0 published a duration with no format, and with a pattern that starts like this.
_OLD_DURATION_PATTERN = "^-?P("


def _mark(keyword: str) -> Any:
    return property(lambda marks: marks._keywords.get(keyword) == _TRUE)


class Marks(Struct, frozen=True):
    """What the top level of one schema says about its key. Only a literal `true` sets a mark.

    The state machine reads these in `apply`, so the meaning of an existing mark must never change.
    The keywords stay undecoded, because a hand-written schema may hold anything in them.
    """

    _keywords: Mapping[str, Raw] = {}

    is_secret: ClassVar[bool] = _mark(WRITE_ONLY)
    is_declared: ClassVar[bool] = _mark(DECLARED)
    is_flag: ClassVar[bool] = _mark(FLAG)
    # False for a flag that release 0.1.0 published, whose readers know only the short form.
    allows_rules: ClassVar[bool] = _mark(TARGETED)
    is_public: ClassVar[bool] = _mark(PUBLIC)
    is_permanent: ClassVar[bool] = _mark(PERMANENT)
    validates_deletion: ClassVar[bool] = _mark(VALIDATED)

    @property
    def is_targeted(self) -> bool:
        """Whether the key is a flag or a targeted value, so that its value can depend on the person."""
        return self.is_flag or self.allows_rules

    @property
    def default(self) -> bytes | None:
        """The default as JSON, even if the schema is secret."""
        return bytes(self._keywords.get("default", b"")) or None

    @property
    def attributes(self) -> list[str] | None:
        """None if the project has not listed them."""
        names = decode_value(self._keywords.get(ATTRIBUTES, b"null"))
        return list(map(str, names)) if isinstance(names, list) else None

    @property
    def by(self) -> str:
        return self._text(BY) or "id"

    @property
    def owner(self) -> str | None:
        return self._text(OWNER)

    @property
    def source(self) -> str | None:
        return self._text(SOURCE)

    @property
    def expires(self) -> date | None:
        with suppress(ValueError):
            return date.fromisoformat(self._text(EXPIRES) or "")
        return None

    @property
    def has_validators(self) -> bool:
        return self.validates_deletion or self._text(VALIDATED) == "values"

    def _text(self, keyword: str) -> str | None:
        found = decode_value(self._keywords.get(keyword, b"null"))
        return found if isinstance(found, str) else None


_NO_MARKS = Marks()
_decode_keywords = msgspec.json.Decoder(dict[str, Raw]).decode


def marks_of(schema: bytes | Raw | Mapping[str, Any] | bool | None) -> Marks:
    """The marks of a schema, given as JSON or decoded. Reading JSON is cheap, and never raises."""
    if schema is None or isinstance(schema, bool):
        return _NO_MARKS
    if not isinstance(schema, bytes | Raw):
        names = DECLARED, FLAG, TARGETED, *ANNOTATIONS
        schema = encode_value({name: schema[name] for name in names if name in schema})
    try:
        return Marks(_decode_keywords(schema))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return _NO_MARKS


def without_annotations(schema: Mapping[str, Any]) -> JsonSchema:
    """The part of a schema that decides whether a value is allowed."""
    return {name: rule for name, rule in schema.items() if name not in ANNOTATIONS}


def as_secret(schema: Mapping[str, Any]) -> JsonSchema:
    """The schema with the mark of a secret, and without its default."""
    return {name: rule for name, rule in schema.items() if name != "default"} | {WRITE_ONLY: True}


def value_schema(schema: Mapping[str, Any]) -> JsonSchema:
    """From the schema of a flag or a targeted value, the schema of one plain value."""
    match schema:
        case {"$defs": {"value": dict(found)}}:
            return found
    return {"type": "boolean"} if schema.get(FLAG) is True else {}


def named_types(schema: Mapping[str, Any]) -> list[str]:
    """The names in the schema's own `type`, which tells "integer" from "number"."""
    named = schema.get("type", [])
    return [named] if isinstance(named, str) else list(named)


def resolve(schema: Any, reference: object) -> Any:
    """The target of a JSON pointer, such as `#/$defs/size`. None for any other kind of reference."""
    if not isinstance(reference, str) or reference.split("/")[0] != "#":
        return None
    for step in unquote(reference).split("/")[1:]:
        schema = schema.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(schema, dict) else None
    return schema


class KeySchema:
    """What all the schemas over a key say together. `above` are those of its folders, nearest first.

    Any of them can make the key secret or limit its value. The other marks, the description and the
    default come from the key's own schema.
    """

    def __init__(self, own: JsonSchema, *above: JsonSchema) -> None:
        self._own, self._schemas = own, (own, *above)
        self.marks = marks = marks_of(own)
        self.is_secret = marks.is_secret or any(marks_of(schema).is_secret for schema in above)
        self.is_declared = marks.is_declared
        self.is_flag = marks.is_flag
        self.allows_rules = marks.allows_rules
        self.is_targeted = marks.is_targeted
        self.default = None if self.is_secret else marks.default
        self.description = str(own.get("description", ""))

    @cached_property
    def keywords(self) -> JsonSchema:
        """The keywords of all the schemas, for building a form. The nearest schema wins.

        For a targeted value that is not a flag, they include the keywords of one plain value.
        """
        merged: JsonSchema = {}
        for schema in reversed(self._schemas):
            merged |= _inlined(schema)
        return merged

    @cached_property
    def plain(self) -> "KeySchema":
        """For a flag or a targeted value, the schema of one value that its rules can give."""
        definitions = {"$defs": self._own["$defs"]} if "$defs" in self._own else {}
        return KeySchema(definitions | value_schema(self._own))

    @cached_property
    def types(self) -> Types:
        """The JSON types that every schema allows. An integer counts as a number."""
        return ALL_TYPES.intersection(*(_allowed_types(schema, schema, {}) for schema in self._schemas))

    @property
    def named_types(self) -> list[str]:
        """The names in the nearest `type`. Empty if no schema has one."""
        return named_types(self.keywords)

    @property
    def format(self) -> str:
        """The kind of scalar, such as "duration" or "date". Empty if no schema names one."""
        if str(self.keywords.get("pattern")).startswith(_OLD_DURATION_PATTERN):
            return "duration"
        return str(self.keywords.get(FORMAT) or self.keywords.get("format", ""))

    @property
    def choices(self) -> dict[str, str]:
        """The name of each value of an enum, by its JSON."""
        values, names = self.keywords.get("enum", []), self.keywords.get(NAMES)
        texts = [bytes(encode_value(value)).decode() for value in values]
        if not (isinstance(names, list) and len(names) == len(values)):
            is_text = all(value is None or (value and isinstance(value, str)) for value in values)
            names = values if is_text else texts
        return dict(zip(texts, map(str, names), strict=True))


class SchemaSet:
    """Schemas as JSON, by prefix. There may be thousands, so each is decoded only when it is needed."""

    def __init__(self, schemas: Mapping[str, bytes | Raw]) -> None:
        self._texts = schemas
        self._decoded: dict[str, JsonSchema] = {}
        self._combined: dict[tuple[bool, tuple[str, ...]], KeySchema] = {}

    def __or__(self, other: "SchemaSet") -> "SchemaSet":
        return SchemaSet({**self._texts, **other._texts})

    @cached_property
    def marks(self) -> dict[str, Marks]:
        """The marks of each schema, by its prefix."""
        return {prefix: marks_of(text) for prefix, text in self._texts.items()}

    @cached_property
    def declared_keys(self) -> set[str]:
        """The keys of the settings that applications have published."""
        return {key for key, marks in self.marks.items() if marks.is_declared}

    def at(self, prefix: str) -> JsonSchema:
        """The schema of exactly this prefix. Empty if there is none, or if it is only `true` or `false`."""
        if prefix not in self._texts:
            return {}
        if prefix not in self._decoded:
            schema = decode_value(self._texts[prefix])
            self._decoded[prefix] = schema if isinstance(schema, dict) else {}
        return self._decoded[prefix]

    def of(self, key: str) -> KeySchema:
        """What the schemas at and above the key say about it."""
        covering = tuple(prefix for prefix in prefixes_of(key) if prefix in self._texts)
        shared_by = key in self._texts, covering
        if shared_by not in self._combined:
            above = (self.at(prefix) for prefix in covering if prefix != key)
            self._combined[shared_by] = KeySchema(self.at(key), *above)
        return self._combined[shared_by]


def _inlined(schema: JsonSchema) -> JsonSchema:
    """The schema with the definition that it stands for: a targeted value's plain one, or its `$ref`."""
    match schema:
        case {"$defs": {"value": dict(plain)}} if (marks := marks_of(schema)).allows_rules:
            return schema if marks.is_flag else schema | plain
        case {"$ref": reference} if isinstance(target := resolve(schema, reference), dict):
            return target | schema
    return schema


def _allowed_types(schema: Any, root: JsonSchema, followed: dict[str, Types]) -> Types:
    if not isinstance(schema, dict):
        return ALL_TYPES
    limits = [_allowed_types(part, root, followed) for part in schema.get("allOf", ())]
    if names := named_types(schema):
        limits.append(frozenset("number" if name == "integer" else name for name in names))
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        limits.append(frozenset(json_type(encode_value(value)) for value in values))
    for choices in filter(None, (schema.get("anyOf"), schema.get("oneOf"))):
        limits.append(frozenset[str]().union(*(_allowed_types(each, root, followed) for each in choices)))
    if (reference := schema.get("$ref", "")).startswith("#/"):
        if reference not in followed:
            followed[reference] = ALL_TYPES  # ends a cycle
            with suppress(TypeError, RecursionError):
                followed[reference] = _allowed_types(resolve(root, reference), root, followed)
        limits.append(followed[reference])
    return ALL_TYPES.intersection(*limits)
