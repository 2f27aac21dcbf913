"""The one place where a file becomes keys and values."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from msgspec import Raw

from raftstore.formats.documents import Document, combine
from raftstore.formats.refusals import named_twice, naming_file, naming_key, too_deep
from raftstore.formats.syntax import dumps, env_text
from raftstore.formats.syntax.json_text import parse_json, parse_json_file
from raftstore.model.errors import Invalid, TooLarge
from raftstore.model.keys import check_key, is_tidy_key
from raftstore.model.limits import MIB
from raftstore.model.values import encode_value

FORMATS = ("json", "yaml", "toml", "env", "properties", "ini", "consul", "etcd")
MAX_FILE_BYTES = 256 * MIB
# What an export holds in place of a secret. An import never stores it.
MASKED = "<raftstore: masked secret>"
# Where an export that reveals its secrets lists their names. No key can have this name.
SECRETS_NAME = "// raftstore secrets"
_MASK = bytes(encode_value(MASKED))
_TYPED_FORMATS = ("json", "yaml", "toml")
_ENDINGS = {f".{format}": format for format in FORMATS[:6]} | {
    ".jsonc": "json",
    ".yml": "yaml",
    ".cfg": "ini",
    ".cnf": "ini",
}


@dataclass(frozen=True, slots=True)
class Contents:
    """`is_text` for a format that has no types, so that each value is a JSON string, or a list of them."""

    values: dict[str, Raw]
    masked: list[str]
    is_text: bool


@dataclass(frozen=True, slots=True)
class ParsedFile:
    """A top-level name that starts with `/` is a whole key. `notes` say what was left out.

    If it stands for several files, `layers` has the tree of each, and a later one's keys win.
    """

    format: str
    tree: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    layers: list[dict[str, Any]] = field(default_factory=list)

    def secret_keys(self, prefix: str, lowercase: bool) -> list[str]:
        return [_key(prefix, name, lowercase) for name in self.secrets]

    def top_keys(self, prefix: str, lowercase: bool) -> list[str]:
        """Every key of the file is at or under one of these."""
        return [_key(prefix, name, lowercase) for name in self.tree]

    def contents(self, prefix: str, lowercase: bool, is_whole: Callable[[str], bool]) -> Contents:
        """A mapping is split into keys, unless `is_whole` says that its key takes it as one value."""

        def split(key: str, value: Any) -> Iterator[tuple[str, Any]]:
            is_folder = isinstance(value, dict) and value and not is_whole(key)
            if is_folder and all(is_tidy_key(f"{key}/{name}") for name in value):
                for name, inner in value.items():
                    yield from split(f"{key}/{name.lower() if lowercase else name}", inner)
            else:
                yield key, value

        found: dict[str, Any] = {}
        for tree in self.layers or [self.tree]:
            found |= _unique(
                pair
                for name, value in tree.items()
                for key in [_key(prefix, name, lowercase)]
                for pair in ([(key, value)] if name.startswith("/") else split(key, value))
            )
        values = {key: _encode(key, value) for key, value in found.items() if value != MASKED}
        return Contents(values, sorted(found.keys() - values.keys()), self.format not in _TYPED_FORMATS)


def read_file(
    data: bytes, *, name: str, format: str | None = None, is_whole: Callable[[str], bool] = lambda key: False
) -> Contents:
    """The file's keys as it names them."""
    with naming_file(name):
        return parse_file(data, name, format, ()).contents(prefix="", lowercase=False, is_whole=is_whole)


def parse_layers(files: list[tuple[str, bytes]], format: str | None, profiles: Collection[str]) -> ParsedFile:
    whole = ParsedFile("", {})
    for name, data in files:
        with naming_file(name):
            top = parse_file(data, name, format, profiles)
            if whole.format not in ("", top.format):
                raise Invalid(f"The files need one format, and the first is {whole.format}.")
        notes, secrets = whole.notes + top.notes, whole.secrets + top.secrets
        whole = ParsedFile(top.format, whole.tree | top.tree, notes, secrets, [*whole.layers, top.tree])
    return whole


def parse_file(data: bytes, name: str, format: str | None, profiles: Collection[str]) -> ParsedFile:
    if (chosen := format or format_of(name)) not in FORMATS:
        cause = (
            f"There is no format {format!r}." if format else "The format cannot be told from the file's name."
        )
        raise Invalid(f"{cause} Choose one of {', '.join(FORMATS)}.", option="format")
    try:
        tree, notes = combine(_documents(_decode(data), chosen, bool(format)), profiles)
    except RecursionError:
        raise too_deep() from None
    except ModuleNotFoundError as error:
        raise Invalid(
            f"The format {chosen} needs the module {error.name}. Install raftstore-client[files] to get it."
        ) from None
    secrets = tree.pop(SECRETS_NAME, [])
    if not (isinstance(secrets, list) and all(isinstance(secret, str) for secret in secrets)):
        raise Invalid(f"{SECRETS_NAME!r} must be a list of names.")
    return ParsedFile(chosen, tree, notes, secrets)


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


def _documents(text: str, format: str, is_chosen: bool) -> list[Document]:
    # Each parser is loaded only for its own format. Some are not installed without the `files` extra.
    match format:
        case "json":
            document = parse_json_file(text)
            if not is_chosen and (source := dumps.source_of(document.tree)):
                detail = f"This looks like a dump of {source}. Choose the format {source} to import it."
                raise Invalid(detail, option="format")
            return [document]
        case "yaml":
            from raftstore.formats.syntax.yaml_reader import parse_yaml

            return parse_yaml(text)
        case "toml":
            from raftstore.formats.syntax.toml import parse_toml

            tree = parse_toml(text)
        case "env":
            values, secrets = env_text.parse_env(text)
            given = {env_text.env_name(name): name for name in values}
            secrets = [given.get(env_text.env_name(name), name) for name in secrets]
            tree = _whole((dict.fromkeys(secrets, MASKED) | values).items()) | {SECRETS_NAME: secrets}
        case "properties":
            from raftstore.formats.syntax.properties import parse_properties

            return parse_properties(text)
        case "ini":
            from raftstore.formats.syntax.ini import parse_ini

            return [parse_ini(text)]
        case _:
            entries = dumps.consul_entries if format == "consul" else dumps.etcd_entries
            tree = _whole(entries(parse_json(text, comments=True)))
    return [Document(1, tree)]


def _whole(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {f"/{name}": value for name, value in _unique(pairs).items()}


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise named_twice(name)
        found[name] = value
    return found


def _key(prefix: str, name: str, lowercase: bool) -> str:
    if name == "/":
        if not prefix:
            raise Invalid(
                "The name '/' stands for the prefix itself, so a prefix is needed.", option="prefix"
            )
        return prefix
    name = name.removeprefix("/")
    return check_key((prefix and f"{prefix}/") + (name.lower() if lowercase else name))


def _encode(key: str, value: Any) -> Raw:
    with naming_key(key):
        raw = encode_value(value)
        if isinstance(value, dict | list) and _MASK in bytes(raw):
            raise Invalid("Part of the value is a masked secret. Replace it with the real value.")
        return raw
