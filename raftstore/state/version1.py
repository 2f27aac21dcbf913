"""The commands and documents of version 1. Until the version rises, only these are written.

A field that is added later comes last, and has a default that is false: 0, None or empty. Any other value
in it needs version 2.
"""

from typing import Any

from msgspec import Struct

from raftstore.model.errors import UpgradePending

# The fields of a struct, each with its own shape if it holds structs.
Shape = dict[str, Any]


def _fields(names: str, **nested: Shape) -> Shape:
    return {name: nested.get(name) for name in names.split()}


_OP = _fields("key value secret")
_SIGNATURE = _fields("author stamp person comment")
_ACCOUNT = _fields(
    "proof rights active expires_ms epoch created_ms created stamp",
    rights=_fields("read write secrets backup admin"),
)
ACTIONS = {
    "Write": _fields(
        "ops schemas_stamp key_checks prefix_checks clear must_exist ttl_ms planned_at", ops=_OP
    ),
    "Schedule": _fields("op schemas_stamp due_ms ttl_ms if_revision", op=_OP),
    "Unschedule": _fields("id"),
    "EndTemporary": _fields("key keep if_revision"),
    "FireTimers": _fields(""),
    "SetSchema": _fields("prefix schema revision schedule_stamp"),
    "SetAccount": _fields("name account stamp verb", account=_ACCOUNT),
    "SetKeyring": _fields("keyring holders", keyring=_fields("generation fingerprint wrapped")),
    "Compact": _fields("oldest_revision"),
    "ChangeMember": _fields("verb member", member=_fields("id name voter url peer")),
    "Note": _fields("action subject detail"),
}
DOCUMENTS = {
    "account": _ACCOUNT,
    "schema": None,
    "secret": None,
    "temporary": _fields("due_ms way_back by", way_back=_OP, by=_SIGNATURE),
    "scheduled": _fields("due_ms op ttl_ms if_revision by failure", op=_OP, by=_SIGNATURE),
}


def command(given: Any) -> Any:
    """A command as plain data that encodes as version 1 does."""
    if (shape := ACTIONS.get(given.action.__struct_config__.tag)) is None:
        raise _too_new()
    return _trimmed(given, _fields("action by receipt_key fingerprint", action=shape, by=_SIGNATURE))


def document(kind: str, given: Any) -> Any:
    return _trimmed(given, DOCUMENTS[kind])


def _trimmed(value: Struct | list[Struct] | None, shape: Shape | None) -> Any:
    if shape is None or value is None:
        return value
    if isinstance(value, list):
        return [_trimmed(each, shape) for each in value]
    if any(getattr(value, name) for name in value.__struct_fields__[len(shape) :]):
        raise _too_new()
    fields = {name: _trimmed(getattr(value, name), inner) for name, inner in shape.items()}
    config = value.__struct_config__
    if not config.array_like:
        return fields
    return [config.tag, *fields.values()] if config.tag else list(fields.values())


def _too_new() -> UpgradePending:
    return UpgradePending("This needs cluster version 2, which starts once every node runs 0.2.0 or later.")
