"""`.env` files, read and written. No variable is ever expanded."""

import io
import re

from dotenv.parser import parse_stream

from raftstore.formats.refusals import named_twice, not_valid
from raftstore.model.errors import Invalid

_NAME = re.compile(r"[\w./-]+")
_BARE = re.compile(r"[\w./:@%+,-]*", re.ASCII)
_NO_ESCAPE = re.compile("[\x00-\x06\x0e-\x1f\x7f-\x9f]")
_NEEDS_ESCAPE = re.compile(r"['\a\b\v\f\r]|\\(?=\\|\Z)")
_ESCAPES = str.maketrans(dict(zip('\\"\a\b\v\f\r', (rf"\{letter}" for letter in '\\"abvfr'), strict=True)))
# People `source` these files, and between double quotes a shell runs what follows any of these.
_RUNS_IN_A_SHELL = re.compile(r"`|\$[({\[]")


def parse_env(text: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for name, value, (source, first_line), is_bad in parse_stream(io.StringIO(text)):
        # The library counts from the blank lines before an entry.
        line = first_line + source.count("\n", 0, len(source) - len(source.lstrip()))
        if is_bad or (name is not None and value is None):
            raise not_valid(".env", "a line must be NAME=value, with its quotes closed", text, line)
        if name in values:
            raise named_twice(name, line)
        if name is not None and value is not None:
            values[name] = value
    return values


def env_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise Invalid("its name there needs one or more letters, digits, '_', '.', '-' or '/', and no other")
    return name


def env_value(text: str) -> str:
    if _BARE.fullmatch(text):
        return text
    if _NO_ESCAPE.search(text):
        raise Invalid("its value holds a control character")
    if not _NEEDS_ESCAPE.search(text):
        return f"'{text}'"
    if _RUNS_IN_A_SHELL.search(text):
        raise Invalid("its value needs double quotes, in which a shell would run part of it")
    return f'"{text.translate(_ESCAPES)}"'
