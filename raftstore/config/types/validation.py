"""Validates a value against its setting's published schema, so that a reader is exactly as strict as a node.

Only the keywords that `type_schemas` writes are known here, which spares applications a validator. The result
is the same value as msgspec spells it: `7` for the integer `7.0`, and `"10:00:00"` for the time `"10:00"`.
"""

import math
from collections.abc import Callable, Sized
from decimal import Decimal
from fractions import Fraction
from operator import ge, gt, le, lt
from typing import Any

import msgspec
from msgspec import Raw

from raftstore.config.types import patterns
from raftstore.config.types.type_schemas import JSON_TYPES
from raftstore.model.scalars import InvalidValue, Scalar
from raftstore.model.schemas import FORMAT, PYTHON_PATTERN, JsonSchema, named_types

_BOUNDS: dict[str, tuple[Callable[[Any, Any], bool], str]] = {
    "minimum": (ge, "at least"),
    "exclusiveMinimum": (gt, "above"),
    "maximum": (le, "at most"),
    "exclusiveMaximum": (lt, "below"),
    "multipleOf": (lambda number, step: Fraction(number) % Fraction(step) == 0, "a multiple of"),
}
# A number with a fraction or an exponent stays `Raw` until a schema says what it is.
_decode = msgspec.json.Decoder(float_hook=Raw).decode
_JSON_TYPES = JSON_TYPES | {Raw: "number", list: "array", dict: "object"}
_PYTHON_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_SIZES: dict[type, tuple[str, str]] = {
    str: ("Length", "characters"),
    list: ("Items", "items"),
    dict: ("Properties", "entries"),
}


class _InvalidValueAt(InvalidValue):
    def __init__(self, reason: str, place: str) -> None:
        super().__init__(f"At {place}: {reason}")
        self.reason, self.place = reason, place


class Normalizer:
    def __init__(self, schema: JsonSchema, definitions: "dict[str, Normalizer] | None" = None) -> None:
        self._definitions = known = {} if definitions is None else definitions
        known |= {
            f"#/$defs/{name}": Normalizer(part, known) for name, part in schema.get("$defs", {}).items()
        }

        def child(part: Any) -> "Normalizer":
            return Normalizer(part, known) if isinstance(part, dict) and part else _ANYTHING

        self._schema, self._types = schema, named_types(schema)
        self._options = [child(option) for option in schema.get("anyOf", ())]
        self._choices = {_identity(value): value for value in schema.get("enum", ())}
        self._scalar = Scalar(schema) if FORMAT in schema else None
        self._bounds = [
            (Decimal(str(schema[name])), *rule) for name, rule in _BOUNDS.items() if name in schema
        ]
        self._pattern = schema.get(PYTHON_PATTERN, schema.get("pattern"))
        self._search = self._pattern and patterns.for_reader(self._pattern).search
        self._row = [child(member) for member in schema.get("prefixItems", ())]
        self._members = {name: child(member) for name, member in schema.get("properties", {}).items()}
        self._items, self._names, self._others = (
            child(schema.get(name)) if schema else self
            for name in ("items", "propertyNames", "additionalProperties")
        )
        self._required = dict.fromkeys(schema.get("required", ()))
        self._sizes = {
            kind: (schema.get(f"min{keyword}", 0), schema.get(f"max{keyword}", math.inf), unit)
            for kind, (keyword, unit) in _SIZES.items()
        }
        self._as_is = self._types_without_rules()
        self._is_any_float = schema.get(FORMAT) == "float" and len(schema) == 2 and "number" in self._types

    def _types_without_rules(self) -> frozenset[type]:
        """Any value of these types is allowed as it is. Large values consist mostly of them."""
        schema = self._schema
        if not schema:
            return frozenset(_JSON_TYPES)
        if "$ref" in schema or self._options or self._choices:
            return frozenset()
        has_rules: dict[type, object] = {
            bool: False,
            type(None): False,
            int: self._scalar or self._bounds,
            str: self._scalar or self._search or "minLength" in schema or "maxLength" in schema,
        }
        return frozenset(kind for kind in has_rules if not has_rules[kind] and self._takes_type_of(kind()))

    def normalize_json(self, raw: bytes) -> bytes:
        """Raises InvalidValue."""
        return msgspec.json.encode(self.normalize(_decode(raw))) if self._schema else raw

    def normalize(self, value: Any) -> Any:
        if (kind := type(value)) in self._as_is:
            return value
        if kind is Raw and self._is_any_float and 0 < abs(number := float(bytes(value))) < math.inf:
            return number
        if reference := self._schema.get("$ref"):
            return self._definitions[reference].normalize(value)
        if not self._takes_type_of(value):
            expected = " | ".join(_PYTHON_NAMES.get(name, name) for name in self._types)
            found = _JSON_TYPES[kind]
            raise InvalidValue(f"Expected `{expected}`, got `{_PYTHON_NAMES.get(found, found)}`.")
        if self._options:
            return self._first_option(value)
        if kind is list:
            return self._array(value)
        if kind is dict:
            return self._object(value)
        if kind is str:
            self._check_text(value)
        elif kind in (int, Raw):
            value = self._number(value)
        if self._choices:
            if (identity := _identity(value)) not in self._choices:
                raise InvalidValue(f"Must be one of {', '.join(map(repr, self._choices.values()))}.")
            value = self._choices[identity]
        return self._scalar.read(value) if self._scalar else value

    def _takes_type_of(self, value: Any) -> bool:
        if not self._types or _JSON_TYPES[type(value)] in self._types:
            return True
        if type(value) is Raw and "integer" in self._types:
            return (number := _exact(value)) == int(number)
        return type(value) is int and "number" in self._types

    def _first_option(self, value: Any) -> Any:
        """Where several fit, as 7.0 does in `int | float`, the spelling decides."""
        candidates = [option for option in self._options if option._takes_type_of(value)] or self._options
        candidates.sort(
            key=lambda option: (_JSON_TYPES[type(value)] not in option._types, len(option._types))
        )
        errors = []
        for option in candidates:
            try:
                return option.normalize(value)
            except InvalidValue as error:
                errors.append(error)
        raise errors[0]

    def _number(self, value: int | Raw) -> Any:
        number = _exact(value) if isinstance(value, Raw) else value
        for bound, holds, words in self._bounds:
            if not holds(number, bound):
                raise InvalidValue(f"Must be {words} {bound}.")
        if self._types and "number" not in self._types:
            return int(number)
        return number if self._scalar else value

    def _check_text(self, text: str) -> None:
        self._check_size(text)
        if self._search and not self._search(text):
            raise InvalidValue(f"Must match the pattern {self._pattern}")

    def _array(self, items: list[Any]) -> list[Any]:
        self._check_size(items)
        row, rest, normalized = self._row, self._items, items
        if row or not rest._as_is.issuperset(map(type, items)):
            normalized = [
                (row[index] if index < len(row) else rest)._at(index, item)
                for index, item in enumerate(items)
            ]
        if self._schema.get("uniqueItems") and len(set(map(_identity, items))) < len(items):
            raise InvalidValue("Must not repeat an item.")
        return normalized

    def _object(self, members: dict[str, Any]) -> dict[str, Any]:
        self._check_size(members)
        # In the schema's order, so that a wrong tag ends the work on one option of a union at once.
        known = {
            name: member if type(member := members[name]) in rule._as_is else rule._at(name, member)
            for name, rule in self._members.items()
            if name in members
        }
        if len(known) == len(members) and self._required.keys() <= members.keys():
            return known
        others = [name for name in members if name not in known]
        if others and self._schema.get("additionalProperties") is False:
            raise InvalidValue(f"Has no field {others[0]!r}. Its fields are {', '.join(self._members)}.")
        if missing := [name for name in self._required if name not in members]:
            raise InvalidValue(f"Must have the field {missing[0]!r}.")
        names, rest = self._names, self._others
        return known | {names._at(name, name): rest._at(name, members[name]) for name in others}

    def _check_size(self, value: Sized) -> None:
        least, most, unit = self._sizes[type(value)]
        if len(value) < least:
            raise InvalidValue(f"Must have at least {least} {unit}.")
        if len(value) > most:
            raise InvalidValue(f"Must have at most {most} {unit}.")

    def _at(self, step: int | str, value: Any) -> Any:
        try:
            return self.normalize(value)
        except _InvalidValueAt as inner:
            raise _InvalidValueAt(inner.reason, f"/{step}{inner.place}") from None
        except InvalidValue as error:
            raise _InvalidValueAt(str(error), f"/{step}") from None


_ANYTHING = Normalizer({})


def _exact(number: Raw) -> Decimal:
    """As on a node, a number that is too small for a float counts as zero."""
    text = bytes(number).decode()
    return Decimal(text) if float(text) or not text.strip("-0.") else Decimal(0)


def _identity(value: Any) -> Any:
    """Equal for values that JSON Schema calls equal: 1 and 1.0 are, and 1 and true are not."""
    match value:
        case bool():
            return (bool, value)
        case Raw():
            return _exact(value)
        case float():
            return Decimal(repr(value))
        case list():
            return tuple(map(_identity, value))
        case dict():
            return frozenset((name, _identity(member)) for name, member in value.items())
    return value
