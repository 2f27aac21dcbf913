"""Checks values against JSON Schemas, offline and with patterns that run in linear time."""

from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec

from raftstore.model.errors import Invalid, SchemaViolation
from raftstore.model.keys import prefixes_of
from raftstore.model.values import exact_number
from raftstore.state.state import State

MAX_MESSAGE_CHARS = 300
# In a path through a schema, these keywords are followed by a name.
_NAMING = ("properties", "patternProperties", "dependentSchemas", "dependencies")


class Rule(NamedTuple):
    validator: jsonschema_rs.Validator
    schema: Any

    @property
    def is_secret(self) -> bool:
        return isinstance(self.schema, dict) and self.schema.get("writeOnly") is True


def _number(text: str) -> float | Decimal:
    """Exact, unless a float takes it for zero: comparing 1e-9999 exactly costs as much as 9,999 digits."""
    return float(text) and exact_number(text)


_decode = msgspec.json.Decoder(float_hook=_number).decode


@lru_cache(maxsize=4096)
def compile_schema(text: bytes) -> Rule:
    schema = _decode(text)
    if not isinstance(schema, dict | bool):
        raise Invalid("A schema is a JSON object, or true or false.")
    try:
        options = jsonschema_rs.RegexOptions()
        return Rule(
            jsonschema_rs.validator_for(schema, pattern_options=options, validate_formats=True, offline=True),
            schema,
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        reason = str(getattr(error, "message", error))[:MAX_MESSAGE_CHARS]
        raise Invalid(
            f"The schema cannot be used: {reason}. It may not have a remote $ref, "
            "nor a pattern with look-around or back-references."
        ) from None


def rules_for(state: State, key: str) -> list[Rule]:
    return [compile_schema(text) for prefix in prefixes_of(key) if (text := state.schemas.get(prefix))]


def validate(rules: list[Rule], key: str, value: bytes, *, is_secret: bool) -> None:
    instance = _decode(value)
    for rule in rules:
        try:
            rule.validator.validate(instance)
        except jsonschema_rs.ValidationError as error:
            raise _violation(key, error, is_secret) from None


def _violation(key: str, error: jsonschema_rs.ValidationError, is_secret: bool) -> SchemaViolation:
    keyword, named = _follow(error.evaluation_path)
    # The names of a secret's members are part of it, unless the schema itself names them.
    steps = [
        step if not is_secret or isinstance(step, int) or step in named else "*"
        for step in error.instance_path
    ]
    place = "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)
    where = repr(place) if place else "its top level"
    detail = f"The value of {key!r} breaks the schema rule {keyword!r} at {where}"
    if not is_secret:
        message = error.message
        detail += ": " + (
            message if len(message) <= MAX_MESSAGE_CHARS else "..." + message[-MAX_MESSAGE_CHARS:]
        )
    return SchemaViolation(f"{detail}.", key=key, place=place, rule=keyword)


def _follow(path: list[str | int]) -> tuple[str, set[str | int]]:
    """The last keyword on a path through a schema, and the members that the path names.

    A schema that is just `false` has no keyword, so the one that leads to it stands for it.
    """
    keyword, named, steps = "false", set(), iter(path)
    for step in steps:
        if isinstance(step, str):
            keyword = step
        if step in _NAMING:
            named.add(next(steps, ""))
    return keyword, named
