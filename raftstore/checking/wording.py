"""Puts a schema's refusal into words for the person who typed the value."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from jsonschema_rs import ValidationError, ValidationErrorKind

from raftstore.checking.weight import NAMING
from raftstore.model.errors import SchemaViolation
from raftstore.model.schemas import FORMAT, resolve

MAX_TEXT_CHARS = 300
MAX_LISTED = 12
MAX_PATTERN_CHARS = 80
_encode = msgspec.json.Encoder(decimal_format="number").encode
_GENERAL = "Does not have the form that the schema requires."
# These keywords check a part of the value, to which an example of the whole does not apply.
_DESCENDING = {
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
}
_TYPES = {
    "string": "a string",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "an object",
    "null": "null",
}
_FORMATS = {
    "date": "a date, such as 2030-01-31",
    "time": "a time with seconds and an offset, such as 14:30:00Z",
    "date-time": "a date and time with an offset, such as 2030-01-31T14:30:00Z",
    "duration": "an ISO 8601 duration, such as PT90S",
    "email": "an email address",
    "hostname": "a host name, such as db.example.com",
    "ipv4": "an IPv4 address, such as 192.0.2.1",
    "ipv6": "an IPv6 address, such as 2001:db8::1",
    "uri": "a full URL, such as https://example.com/",
    "uuid": "a UUID",
    "regex": "a regular expression",
}
# Each sentence, and what its limit counts.
_LIMITS = {
    "minimum": ("Must be at least {}.", ""),
    "maximum": ("Must be at most {}.", ""),
    "exclusiveMinimum": ("Must be greater than {}.", ""),
    "exclusiveMaximum": ("Must be less than {}.", ""),
    "multipleOf": ("Must be a multiple of {}.", ""),
    "minLength": ("Must be at least {} long.", "character"),
    "maxLength": ("Must be at most {} long.", "character"),
    "minItems": ("Must have at least {}.", "item"),
    "maxItems": ("Must have at most {}.", "item"),
    "additionalItems": ("Must have at most {}.", "item"),
    "minProperties": ("Must have at least {}.", "field"),
    "maxProperties": ("Must have at most {}.", "field"),
}
_FIXED = {
    "pattern": "Is not in the required format.",
    "uniqueItems": "Must not have the same item twice.",
    "contains": "Does not have the right number of items of the required kind.",
    "unevaluatedItems": "Has more items than the schema allows.",
    "propertyNames": "Has a field whose name is not allowed.",
    "not": "This value is not allowed.",
    "falseSchema": "No value is allowed here.",
    "anyOf": "Does not match any of the allowed forms.",
    "oneOf": "Must match exactly one of the allowed forms.",
}


def violation(schema: Any, key: str, error: ValidationError, is_secret: bool) -> SchemaViolation:
    """Nothing that it says of a secret comes from the value, or from values that the schema gives."""
    error = _most_specific(error)
    steps = list(_keywords_along(schema, error.evaluation_path))
    # A subschema that is just `false` has no keyword, so the one that leads to it stands for it.
    rule, holder = steps[-1] if steps else ("false", None)
    # The names of a secret's fields are part of it, unless the schema itself names them.
    path = [
        step if not is_secret or isinstance(step, int) or step in error.evaluation_path else "*"
        for step in error.instance_path
    ]
    description, example = _help(steps)
    message = shortened(_sentence(error, is_secret))
    if is_secret:
        example = ""
    elif rule == "pattern" and holder and not example and len(holder[rule]) <= MAX_PATTERN_CHARS:
        message += "" if description else f" It must match the regular expression {holder[rule]}"
    return refusal(key, path, rule, message, description, example)


def refusal(
    key: str,
    path: Sequence[str | int] = (),
    rule: str = "",
    message: str = "",
    description: str = "",
    example: str = "",
) -> SchemaViolation:
    message = message or _GENERAL
    where = shortened(_in_words(path))
    at = f" at {where}" if where else ""
    which = f" (schema rule {rule!r})" if rule and rule != FORMAT else ""
    parts = [f"The value of {key!r} is not valid{at}{which}.", message]
    stop = "." if example and description[-1:].isalnum() else ""
    parts += [f"The schema says: {description}{stop}"] if description else []
    parts += [f"For example: {example}"] if example else []
    facts = {"message": message, "description": description, "example": example}
    return SchemaViolation(" ".join(parts), key=key, place=_pointer(path), where=where, rule=rule, **facts)


def shortened(text: str) -> str:
    return text if len(text) <= MAX_TEXT_CHARS else text[:MAX_TEXT_CHARS] + "..."


def _keywords_along(schema: Any, path: Iterable[str | int]) -> Iterator[tuple[str, Any]]:
    """Each keyword on an evaluation path, with the subschema that holds it (None if that is not found)."""
    node, steps = schema, iter(path)
    for step in steps:
        if isinstance(step, str):
            yield step, node
        node = _member(node, step)
        if step == "$ref":
            node = resolve(schema, node)
        elif step in NAMING:
            node = _member(node, next(steps, ""))


def _member(node: Any, step: str | int) -> Any:
    if isinstance(node, list) and isinstance(step, int) and step < len(node):
        return node[step]
    return node.get(str(step)) if isinstance(node, dict) else None


def _most_specific(error: ValidationError) -> ValidationError:
    """Where only one alternative is of the value's type, it is the one that the writer meant."""
    meant = [errors for errors in _alternatives(error) if not _wanted_types(errors, error)]
    return _most_specific(meant[0][0]) if len(meant) == 1 and meant[0] else error


def _alternatives(error: ValidationError) -> list[list[ValidationError]]:
    kind = error.kind
    is_choice = isinstance(kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid)
    return kind.value if is_choice else []


def _wanted_types(errors: list[ValidationError], parent: ValidationError) -> list[str]:
    return [
        name
        for error in errors
        if isinstance(error.kind, ValidationErrorKind.Type) and error.instance_path == parent.instance_path
        for name in error.kind.types
    ]


def _sentence(error: ValidationError, is_secret: bool) -> str:
    kind = error.kind
    match kind:
        case ValidationErrorKind.Custom():
            return kind.message
        case ValidationErrorKind.Type():
            return _must_be(kind.types)
        case ValidationErrorKind.Format():
            return f"Must be {_FORMATS.get(kind.format, f'in the format {kind.format!r}')}."
        case ValidationErrorKind.Required():
            return f"Must have the field {_json(kind.property)}."
        case ValidationErrorKind.AdditionalProperties() | ValidationErrorKind.UnevaluatedProperties():
            name = "" if is_secret else f": {_json(kind.unexpected[0])}"
            return f"Has a field that is not allowed{name}."
        case ValidationErrorKind.Enum() | ValidationErrorKind.Constant() if is_secret:
            return "Must be one of the values that the schema allows."
        case ValidationErrorKind.Enum():
            return f"Must be {_either([_json(option) for option in kind.options])}."
        case ValidationErrorKind.Constant():
            return f"Must be {_json(kind.expected_value)}."
    if kind.name in _LIMITS:
        sentence, unit = _LIMITS[kind.name]
        plural = "s" if unit and kind.value != 1 else ""
        return sentence.format(f"{_json(kind.value)} {unit}{plural}".strip())
    wanted = [_wanted_types(errors, error) for errors in _alternatives(error)]
    if wanted and all(wanted):
        return _must_be([name for names in wanted for name in names])
    return _FIXED.get(kind.name, _GENERAL)


def _help(steps: list[tuple[str, Any]]) -> tuple[str, str]:
    """The description and the example that are nearest to the broken rule."""
    description = example = ""
    for number, (keyword, holder) in enumerate(steps, 1):
        match holder:
            case {"description": str(text)}:
                description = shortened(text)
        match holder:
            case {"examples": [found, *_]} | {"default": found} if found not in (None, "", [], {}):
                example = text if len(text := _json(found)) <= MAX_TEXT_CHARS else ""
        if keyword in _DESCENDING and number < len(steps):
            example = ""
    return description, example


def _must_be(types: list[str]) -> str:
    return f"Must be {_either([words for name, words in _TYPES.items() if name in types])}."


def _either(options: list[str]) -> str:
    if len(options) > MAX_LISTED:
        options = [*options[: MAX_LISTED - 1], f"one of {len(options) - MAX_LISTED + 1:,} other values"]
    return " or ".join(filter(None, [", ".join(options[:-1]), *options[-1:]])) or "one of no values"


def _json(value: Any) -> str:
    return _encode(value).decode()


def _in_words(path: Sequence[str | int]) -> str:
    """Such as "'percent' of rule 2". People count from 1, where a pointer counts from 0."""
    words: list[str] = []
    for step in path:
        if isinstance(step, str):
            words.append(repr(step))
        elif words == ["'rules'"]:
            words = [f"rule {step + 1}"]
        else:
            words.append(f"item {step + 1}")
    return " of ".join(reversed(words))


def _pointer(steps: Sequence[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)
