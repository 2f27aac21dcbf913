"""Checks values against JSON Schemas, offline and with patterns that run in linear time."""

import subprocess
import sys
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec

from raftstore.model.errors import Invalid, SchemaViolation, StoreError, TooLarge
from raftstore.model.keys import prefixes_of
from raftstore.model.values import exact_number
from raftstore.state.state import State

MAX_MESSAGE_CHARS = 300
# Exact fractions cost up to 2 µs for each byte of a value and each fraction in its schema.
MAX_INLINE_WORK = 20_000
APART_TIMEOUT_S = 3
_IMPORT_ROOT = Path(__file__).parents[2]
# In a path through a schema, these keywords are followed by a name.
_NAMING = ("properties", "patternProperties", "dependentSchemas", "dependencies")


class Rule(NamedTuple):
    validator: jsonschema_rs.Validator
    schema: Any
    text: bytes
    # How many comparisons with a fraction it may make of each number.
    fractions: int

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
        validator = jsonschema_rs.validator_for(
            schema, pattern_options=options, validate_formats=True, offline=True
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        reason = str(getattr(error, "message", error))[:MAX_MESSAGE_CHARS]
        raise Invalid(
            f"The schema cannot be used: {reason}. It may not have a remote $ref, "
            "nor a pattern with look-around or back-references."
        ) from None
    fractions: list[str] = []
    msgspec.json.Decoder(float_hook=fractions.append).decode(text)
    return Rule(validator, schema, text, len(fractions) + text.count(b'"multipleOf"'))


def rules_for(state: State, key: str) -> list[Rule]:
    return [compile_schema(text) for prefix in prefixes_of(key) if (text := state.schemas.get(prefix))]


def validate(rules: list[Rule], key: str, value: bytes, *, is_secret: bool) -> None:
    for rule in rules:
        is_slow = rule.fractions * len(value) > MAX_INLINE_WORK
        (_validate_apart if is_slow else _validate)(rule.text, key, value, is_secret)


def _validate(schema: bytes, key: str, value: bytes, is_secret: bool) -> None:
    try:
        compile_schema(schema).validator.validate(_decode(value))
    except jsonschema_rs.ValidationError as error:
        raise _violation(key, error, is_secret) from None


def _validate_apart(schema: bytes, key: str, value: bytes, is_secret: bool) -> None:
    """In a process of its own. The validator holds the interpreter's lock, which heartbeats need."""
    job = msgspec.msgpack.encode((schema, key, value, is_secret))
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__],
            input=job,
            stdout=subprocess.PIPE,
            cwd=_IMPORT_ROOT,
            timeout=APART_TIMEOUT_S,
            check=True,
        )
    except subprocess.TimeoutExpired:
        raise TooLarge(
            f"Checking the value of {key!r} against its schema takes longer than the limit of "
            f"{APART_TIMEOUT_S} s. Split the value, or use fewer fractions in the schema."
        ) from None
    if done.stdout:
        raise StoreError.from_problem(msgspec.json.decode(done.stdout))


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


if __name__ == "__main__":
    try:
        _validate(*msgspec.msgpack.decode(sys.stdin.buffer.read()))
    except SchemaViolation as violation:
        sys.stdout.buffer.write(msgspec.json.encode(violation.to_problem()))
