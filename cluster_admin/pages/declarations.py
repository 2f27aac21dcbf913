"""What the schemas say about a key, as far as a page can use it."""

from typing import Any, NamedTuple

from raftstore.model.keys import prefixes_of
from raftstore.model.requests import ListSchemas
from raftstore.model.store import Store
from raftstore.model.values import encode_value


class Declaration(NamedTuple):
    """`rules` merges every schema over the key, the nearest winning. The rest is from its own schema."""

    rules: dict[str, Any]
    help: str
    default: bytes | None
    is_declared: bool

    @property
    def is_secret(self) -> bool:
        return self.rules.get("writeOnly") is True

    @property
    def is_flag(self) -> bool:
        return self.rules.get("x-raftstore-flag") is True


class Declarations:
    def __init__(self, store: Store, prefix: str) -> None:
        schemas = {item.prefix: item.schema for item in store.call(ListSchemas(prefix)).items}
        self._schemas = {
            name: _resolve(schema) for name, schema in schemas.items() if isinstance(schema, dict)
        }

    @property
    def keys(self) -> list[str]:
        """Those that an application has declared."""
        return [key for key, schema in self._schemas.items() if schema.get("x-raftstore-declared") is True]

    def of(self, key: str) -> Declaration:
        own, rules = self._schemas.get(key, {}), dict[str, Any]()
        for prefix in prefixes_of(key):
            schema = self._schemas.get(prefix, {})
            rules = schema | rules | ({"writeOnly": True} if schema.get("writeOnly") is True else {})
        has_default = "default" in own and rules.get("writeOnly") is not True
        return Declaration(
            rules,
            own.get("description", ""),
            bytes(encode_value(own["default"])) if has_default else None,
            own.get("x-raftstore-declared") is True,
        )


def _resolve(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema of an enum or a dataclass only points into its own `$defs`."""
    match schema:
        case {"$ref": str(pointer), "$defs": dict(definitions)}:
            target = definitions.get(pointer.removeprefix("#/$defs/"))
            return target | schema if isinstance(target, dict) else schema
    return schema
