"""Gives text the type that a key's schemas ask for. Checking the rest of a schema is the node's job."""

from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec import Raw

from raftstore.formats.refusals import naming_key
from raftstore.model.errors import Invalid
from raftstore.model.keys import prefixes_of
from raftstore.model.requests import ListSchemas
from raftstore.model.store import Store
from raftstore.model.values import check_value, encode_value

Types = frozenset[str]
ANY: Types = frozenset(("string", "number", "boolean", "null", "array", "object"))
_BY_FIRST_BYTE = dict(
    zip(b'"tfn[{', ("string", "boolean", "boolean", "null", "array", "object"), strict=True)
)
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), b"true") | dict.fromkeys(
    ("false", "no", "off", "0"), b"false"
)


class SchemaTypes:
    """What the schemas at, above and below a prefix say of its keys."""

    def __init__(self, store: Store, prefix: str) -> None:
        schemas = {item.prefix: item.schema for item in store.call(ListSchemas(prefix)).items}
        self._types = {prefix: _allowed(schema, schema, {}) for prefix, schema in schemas.items()}
        self._secret = {p for p, s in schemas.items() if isinstance(s, dict) and s.get("writeOnly") is True}

    def of(self, key: str) -> Types:
        return ANY.intersection(
            *(self._types[prefix] for prefix in prefixes_of(key) if prefix in self._types)
        )

    def is_secret(self, key: str) -> bool:
        return not self._secret.isdisjoint(prefixes_of(key))

    def convert(self, key: str, text: str) -> Raw:
        """Text stays text wherever that is allowed."""
        if "string" in (types := self.of(key)) or not types:
            return encode_value(text)
        with naming_key(key):
            value = parse_as(text, types)
        if value is None:
            wanted = " or ".join(sorted(types))
            raise Invalid(
                f"The schema of {key!r} has the rule 'type': {wanted}. The text is not one.", key=key
            )
        return value


def type_of(value: Raw) -> str:
    return _BY_FIRST_BYTE.get(memoryview(value)[0], "number")


def parse_as(text: str, types: Types) -> Raw | None:
    """The text as JSON of one of these types, if it is that. A boolean may be spelt as in .env files."""
    with suppress(msgspec.DecodeError, UnicodeError):
        try:
            value = msgspec.json.decode(text, type=Raw)
        except RecursionError:
            value = Raw(text)  # refused below, with the limit
        if type_of(value := Raw(check_value(value))) in types:
            return value
    word = _BOOLEANS.get(text.strip().lower())
    return Raw(word) if word and "boolean" in types and types != ANY else None


def _allowed(schema: Any, root: Any, followed: dict[str, Types]) -> Types:
    if not isinstance(schema, dict):
        return ANY
    limits = [_allowed(part, root, followed) for part in schema.get("allOf", ())]
    if named := schema.get("type"):
        names = [named] if isinstance(named, str) else named
        limits.append(frozenset("number" if name == "integer" else name for name in names))
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        limits.append(frozenset(type_of(encode_value(value)) for value in values))
    for choices in filter(None, (schema.get("anyOf"), schema.get("oneOf"))):
        limits.append(_union(_allowed(choice, root, followed) for choice in choices))
    if (reference := schema.get("$ref", "")).startswith("#/"):
        if reference not in followed:
            followed[reference] = ANY  # ends a cycle
            with suppress(LookupError, TypeError, RecursionError):
                followed[reference] = _allowed(_resolve(reference, root), root, followed)
        limits.append(followed[reference])
    return ANY.intersection(*limits)


def _resolve(reference: str, root: Any) -> Any:
    steps = unquote(reference).split("/")[1:]
    return reduce(getitem, (step.replace("~1", "/").replace("~0", "~") for step in steps), root)


def _union(choices: Iterable[Types]) -> Types:
    return frozenset[str]().union(*choices)
