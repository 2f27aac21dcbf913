"""How requests and replies look in a shell, a log or a traceback."""

from collections.abc import Collection

from msgspec import UNSET, Raw, Struct
from msgspec.structs import fields

MAX_SHOWN_CHARS = 200


def describe(struct: Struct, hidden: Collection[str]) -> str:
    """Fields at their defaults are left out, values are JSON, and the `hidden` ones are never shown."""
    parts = []
    for field in fields(struct):
        name, value = field.encode_name, getattr(struct, field.name)
        if value is UNSET or value == field.default or (value == {} and not field.required):
            continue
        if name in hidden:
            text = "<hidden>"
        elif isinstance(value, Raw):
            text = repr(bytes(value).decode(errors="replace"))[1:-1]
            text = text if len(text) <= MAX_SHOWN_CHARS else text[:MAX_SHOWN_CHARS] + "..."
        else:
            text = value.isoformat() if hasattr(value, "isoformat") else repr(value)
        parts.append(f"{name}={text}")
    return f"{type(struct).__name__}({', '.join(parts)})"
