"""Cluster versions: what each one changed in `apply`, and how to encode for the one that is in force.

An entry applies as the version at its place in the log says, faults included, also when a later release
replays it. Otherwise replicas would diverge.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from raftstore.model.errors import UpgradePending
from raftstore.model.facts import Fact, describe
from raftstore.model.since import Since
from raftstore.state import legacy

# The first release that supports each version.
RELEASES = {1: "0.1.0", 2: "0.2.0", 3: "0.3.0"}
LATEST_VERSION = max(RELEASES)

# Each is the first version in which this holds.
# The log's time follows a corrected clock backwards.
TIME_STEPS_BACK = 2
# A `writeOnly` schema counts as secrecy in apply too, and what it covered stays secret once it is gone.
SCHEMAS_MAKE_SECRET = 2
# A timer encrypts a plain value that it writes to a secret key.
TIMERS_ENCRYPT = 2
# The history says which values were temporary, and which revisions a timer made.
HISTORY_IS_MARKED = 2
# Only the latest deletions are remembered.
DELETIONS_ARE_BOUNDED = 2
# Switching a published flag off pauses its scheduled changes.
FLAGS_PAUSE_SCHEDULES = 2
# A scheduled change that fails makes an audit entry.
FAILED_SCHEDULES_ARE_AUDITED = 2
# Facts are stored as they are, and not as sentences.
FACTS_ARE_STORED = 3
# A signature carries what identifies its person, so apply does not compare spellings.
PEOPLE_HAVE_IDENTITIES = 3
# A proposal records what became of it, and a change that waits stops once it lacks a permission.
WAITING_CHANGES_ARE_FOLLOWED = 3
# One account cannot take all the places for proposals or canaries.
ACCOUNTS_HAVE_SHARES = 3
# A `once` claim records when it was made, and counts in every period that contains that moment.
CLAIMS_ARE_TIMED = 3
# A secret's earlier values are encrypted, and so is a waiting value that will end its secrecy.
PLAIN_VALUES_ARE_ENCRYPTED = 3
# A webhook keeps its backlog or is told that it has lost it, and is told only of keys under its prefix.
WEBHOOKS_HEAR_OF_GAPS = 3
# A compaction also frees ended canaries, and keeps only hashes of the names of deleted secrets.
COMPACTION_FREES_NAMES = 3
# Restoring a prefix rolls back its canaries, also if it changes no key.
RESTORES_END_CANARIES = 3
# No canary starts on a key that has a temporary value.
CANARIES_NEED_LASTING_VALUES = 3

_encode = msgspec.msgpack.Encoder().encode


def encode_command(command: Struct, version: int) -> bytes:
    """Encodes a command for the log. Raises `UpgradePending` if its caller asked for something newer."""
    if version == LATEST_VERSION:
        return _encode(command)
    return _encode(_Downgrade(version, describe, is_strict=True).convert(command))


def encode_stored(document: Any, version: int) -> bytes:
    """Encodes what `apply` stores, exactly as the release that introduced this version does."""
    if version == LATEST_VERSION:
        return _encode(document)
    return _encode(_Downgrade(version, legacy.sentence, is_strict=False).convert(document))


def stored_text(text: str | Fact, version: int) -> str | Fact:
    return legacy.sentence(text) if isinstance(text, Fact) and version < FACTS_ARE_STORED else text


def upgrade_pending(needed: int) -> UpgradePending:
    return UpgradePending(
        f"This needs cluster version {needed}, which starts once every node runs {RELEASES[needed]} or later."
    )


class StoredField(NamedTuple):
    name: str
    stored_name: str
    default: Any
    since: Since


@cache
def stored_fields(kind: type[Struct]) -> list[StoredField]:
    found = []
    for field in msgspec.structs.fields(kind):
        marks = (mark for mark in getattr(field.type, "__metadata__", ()) if isinstance(mark, Since))
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        found.append(StoredField(field.name, field.encode_name, default, next(marks, Since(1))))
    return found


class _Downgrade(NamedTuple):
    """Turns structs into the lists and dictionaries that an earlier version encodes them as."""

    version: int
    word: Callable[[Fact], str]
    is_strict: bool

    def convert(self, value: Any) -> Any:
        match value:
            case Fact() if self.version < FACTS_ARE_STORED:
                return self.word(value)
            case Struct():
                return self._convert_struct(value)
            case list() | tuple():
                return [self.convert(item) for item in value]
            case dict():
                return {name: self.convert(item) for name, item in value.items()}
        return value

    def _convert_struct(self, struct: Struct) -> Any:
        if (needed := getattr(struct, "since_version", 1)) > self.version:
            raise upgrade_pending(needed)
        config, fields = struct.__struct_config__, {}
        for name, stored_name, default, since in stored_fields(type(struct)):
            value = getattr(struct, name)
            if since.version > self.version:
                if self.is_strict and not since.is_automatic and value != default:
                    raise upgrade_pending(since.version)
            elif not (config.omit_defaults and value == default):
                fields[stored_name] = self.convert(value)
        if config.array_like:
            return [config.tag, *fields.values()] if config.tag else list(fields.values())
        return {config.tag_field: config.tag} | fields if config.tag else fields
