"""The one place where a file becomes keys and values."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from msgspec import Raw

from raftstore.formats import dumps, env_text
from raftstore.formats.json_text import parse_json
from raftstore.formats.refusals import named_twice, naming_file, naming_key, too_deep
from raftstore.formats.toml_reader import parse_toml
from raftstore.model.errors import Invalid, TooLarge
from raftstore.model.keys import check_key, check_prefix
from raftstore.model.limits import MIB
from raftstore.model.values import encode_value

FORMATS = ("json", "yaml", "toml", "env", "consul", "etcd")
MAX_FILE_BYTES = 256 * MIB
# What an export holds in place of a secret. An import never stores it.
MASKED = "<raftstore: masked secret>"
_ENDINGS = {".json": "json", ".yaml": "yaml", ".yml": "yaml", ".toml": "toml", ".env": "env"}

# A name relative to the prefix, or None for the prefix itself, and its value.
FileEntry = tuple[str | None, Any]


@dataclass(frozen=True, slots=True)
class Contents:
    """`is_text` for a format that has no types, so that each value is a JSON string."""

    values: dict[str, Raw]
    masked: list[str]
    is_text: bool


def read_file(
    data: bytes, *, name: str, format: str | None = None, prefix: str = "", lowercase: bool = False
) -> Contents:
    prefix = check_prefix(prefix)
    with naming_file(name):
        chosen = format or format_of(name)
        if chosen not in FORMATS:
            cause = f"There is no format {format!r}." if format else "The name does not tell the format."
            raise Invalid(f"{cause} Choose one with --format: {', '.join(FORMATS)}.")
        try:
            found = _by_key(_entries(_decode(data), chosen, is_chosen=bool(format)), prefix, lowercase)
        except RecursionError:
            raise too_deep() from None
        values = {key: _encode(key, value) for key, value in found.items() if value != MASKED}
        return Contents(values, sorted(found.keys() - values.keys()), chosen in ("env", "consul", "etcd"))


def format_of(name: str) -> str | None:
    """The format that a file's name tells. `.env.production` is a .env file."""
    file = PurePath(name.lower())
    return _ENDINGS.get(file.suffix) or ("env" if "env" in file.name.split(".") else None)


def _decode(data: bytes) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise TooLarge(f"The file is larger than the limit of {MAX_FILE_BYTES // MIB} MiB. Split it.")
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid("The file is not UTF-8. Save it as UTF-8.", line=line) from None


def _entries(text: str, format: str, *, is_chosen: bool) -> Iterable[FileEntry]:
    match format:
        case "json":
            tree = parse_json(text)
            if not is_chosen and (source := dumps.source_of(tree)):
                raise Invalid(f"This looks like a dump of {source}. Import it with --format {source}.")
            return _top_level(tree)
        case "yaml":
            from raftstore.formats.yaml_reader import parse_yaml  # its library is slow to load

            return _top_level(parse_yaml(text))
        case "toml":
            return _top_level(parse_toml(text))
        case "env":
            return env_text.parse_env(text).items()
        case "consul":
            return dumps.consul_entries(parse_json(text))
        case _:
            return dumps.etcd_entries(parse_json(text))


def _top_level(tree: Any) -> Iterator[FileEntry]:
    if not isinstance(tree, dict):
        raise Invalid("The top level must be a mapping of names to values, not a list or a single value.")
    for name, value in tree.items():
        if name.startswith("/"):
            yield name[1:] or None, value
        else:
            yield from _split(name, value)


def _split(name: str, value: Any) -> Iterator[FileEntry]:
    if isinstance(value, dict) and value:
        check_key(name)  # before an overlong name is repeated for each of its members
        for member, inner in value.items():
            yield from _split(f"{name}/{member}", inner)
    else:
        yield name, value


def _by_key(entries: Iterable[FileEntry], prefix: str, lowercase: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    start = prefix and f"{prefix}/"
    for name, value in entries:
        if name is None and not prefix:
            raise Invalid("The name '/' stands for the prefix itself. Give one with --prefix.")
        key = prefix if name is None else check_key(start + (name.lower() if lowercase else name))
        if key in found:
            raise named_twice(key)
        found[key] = value
    return found


def _encode(key: str, value: Any) -> Raw:
    with naming_key(key):
        return encode_value(value)
