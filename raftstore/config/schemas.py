"""A declaration as a self-contained JSON Schema, as flat as it can be, for the admin to build a form from."""

from decimal import Decimal
from typing import Any

import msgspec

from raftstore.config.fields import Field
from raftstore.config.flags import RULE
from raftstore.model.values import decode_value

JsonSchema = dict[str, Any]
DECLARED = "x-raftstore-declared"
_JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}
_DIGITS = r"[0-9]+(\.[0-9]+)?"
_DECIMAL = f"^[-+]?{_DIGITS}([eE][-+]?[0-9]+)?$"
_CLOCK = f"T({_DIGITS}H({_DIGITS}M)?({_DIGITS}S)?|{_DIGITS}M({_DIGITS}S)?|{_DIGITS}S)"
# The format `duration` allows months and years, which have no fixed length, and refuses fractions.
_DURATION = f"^-?P({_DIGITS}D({_CLOCK})?|{_CLOCK})$"


def schema_of(field: Field) -> JsonSchema:
    spec = field.spec
    generated = _as_decoded(msgspec.json.schema(field.kind))
    definitions = generated.pop("$defs", {})
    schema = _flat(generated, definitions)
    if b'"$ref"' in msgspec.json.encode(schema):
        schema["$defs"] = definitions
    for keyword, bound in (("minimum", spec.min), ("maximum", spec.max)):
        if isinstance(bound, int | float | Decimal):
            schema[keyword] = bound
            if schema.get("format") == "decimal":  # text would get past the bound
                types = [kind for kind in schema["type"] if kind != "string"]
                schema = _without(schema, "format", "pattern") | {"type": types if types[1:] else types[0]}
    schema = _without(schema, "title", "description") | {DECLARED: True}
    if spec.help:
        schema["description"] = str(spec.help)
    if field.kind is RULE:
        schema["x-raftstore-flag"] = True
    if field.default.raw:
        schema["default"] = decode_value(field.default.raw)
    return as_secret(schema) if spec.secret else schema


def as_secret(schema: JsonSchema) -> JsonSchema:
    return _without(schema, "default") | {"writeOnly": True}


def rules_of(schema: JsonSchema) -> JsonSchema:
    """What decides whether a value is allowed."""
    return _without(schema, "default", "description", "writeOnly")


def _as_decoded(node: Any) -> Any:
    """msgspec describes what it writes. A schema has to describe what it reads."""
    if isinstance(node, list):
        return [_as_decoded(member) for member in node]
    if not isinstance(node, dict):
        return node
    match node:
        case {"type": "string", "format": "decimal"}:
            return node | {"type": ["number", "string"], "pattern": _DECIMAL}
        case {"type": "string", "format": "duration"}:
            return _without(node, "format") | {"pattern": _DURATION, "examples": ["PT90S", "P1DT12H"]}
    return {name: _as_decoded(member) for name, member in node.items()}


def _flat(schema: JsonSchema, definitions: JsonSchema) -> JsonSchema:
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | _without(schema, "$ref")
    if "enum" in schema and len(kinds := set(map(type, schema["enum"]))) == 1 and kinds <= _JSON_TYPES.keys():
        schema = {"type": _JSON_TYPES[kinds.pop()]} | schema
    options = [_flat(option, definitions) for option in schema.get("anyOf", ())]
    others = [option for option in options if option != {"type": "null"}]
    if not options or not all("type" in option for option in options):
        return schema
    # A keyword binds only values of its own type, so options merge if at most one of them has keywords.
    if sum(len(option) > 1 for option in others) > 1 or (
        len(others) > 1 and any("enum" in o for o in others)
    ):
        return schema
    merged = {name: rule for option in options for name, rule in option.items()} | _without(schema, "anyOf")
    types = [option["type"] if isinstance(option["type"], list) else [option["type"]] for option in options]
    merged["type"] = list(dict.fromkeys(kind for kinds_of_one in types for kind in kinds_of_one))
    if "enum" in merged:
        merged["enum"] = [*merged["enum"], None]
    return merged


def _without(schema: JsonSchema, *names: str) -> JsonSchema:
    return {name: rule for name, rule in schema.items() if name not in names}
