"""Names and free text other than keys."""

import re

from raftstore.model.errors import Invalid, TooLarge
from raftstore.model.limits import MAX_COMMENT_CHARS, MAX_NAME_CHARS

_SURROGATE = re.compile("[\ud800-\udfff]")


def check_text(what: str, text: str, max_chars: int = MAX_COMMENT_CHARS) -> str:
    if len(text) > max_chars:
        raise TooLarge(f"The {what} is longer than the limit of {max_chars:,} characters.")
    if not text.isascii() and _SURROGATE.search(text):
        raise Invalid(f"The {what} is not valid Unicode.")
    return text


def blank_unprintable(text: str) -> str:
    """Control characters, line ends among them, become spaces."""
    return text if text.isprintable() else "".join(each if each.isprintable() else " " for each in text)


def check_name(name: str) -> str:
    """Of a token or a user."""
    check_text("name", name, MAX_NAME_CHARS)
    if name in ("", ".", "..") or "/" in name or not name.isprintable() or name != name.strip():
        raise Invalid(
            f"{name!r} is not a valid name. Use printable characters, with no slash, and no space at the "
            "start or end."
        )
    return name


def check_node_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
        raise Invalid(f"{name!r} is not a valid node name. Use up to 63 letters, digits, '.', '_' and '-'.")
    return name
