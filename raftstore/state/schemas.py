"""JSON Schemas by prefix. Values are checked against them before proposing, under `schemas_stamp`."""

from hashlib import sha256
from itertools import chain
from typing import Annotated, Any, ClassVar

from raftstore.model.errors import NotFound
from raftstore.model.keys import loose_spellings, prefixes_of, spans
from raftstore.model.schemas import Marks, marks_of
from raftstore.model.since import Since
from raftstore.state import secrets
from raftstore.state.actions import ABSENT, Action, Stale, check_if_version
from raftstore.state.documents import Signature
from raftstore.state.state import Index, State, Table

# The keys of the settings that applications have published, by their folder and by their last segment.
DECLARED_BY_FOLDER = Index[tuple[str, ...]]()
DECLARED_BY_NAME = Index[tuple[str, ...]]()
# The secret ones by their loose spellings, and by a slash and their key with a prefix missing or doubled.
SECRETS_BY_SLIP = Index[tuple[str, ...]]()
# The published flags and targeted values, each with whether it is a flag.
TARGETED_KEYS = Index[bool]()
# For each key with validators, whether they also run when it is deleted.
VALIDATED_KEYS = Index[bool]()


def _index(state: State, prefix: str, old: bytes | None, schema: bytes | None) -> None:
    marks = marks_of(schema)
    if old is None and schema is not None:
        state.described.add(prefix)
    elif schema is None:
        state.described.discard(prefix)
    _set_or_remove(state[secrets.WRITE_ONLY], prefix, marks.is_secret or None)
    _set_or_remove(state[TARGETED_KEYS], prefix, marks.is_flag if marks.is_targeted else None)
    _set_or_remove(state[VALIDATED_KEYS], prefix, marks.validates_deletion if marks.has_validators else None)
    before, after = _listings(prefix, marks_of(old)), _listings(prefix, marks)
    for index, part in after - before:
        state[index][part] = (*state[index].get(part, ()), prefix)
    for index, part in before - after:
        _set_or_remove(state[index], part, tuple(key for key in state[index][part] if key != prefix) or None)


def _listings(key: str, marks: Marks) -> set[tuple[Index[tuple[str, ...]], str]]:
    """The indexes that list a setting, and under what."""
    folder, _, name = key.rpartition("/")
    found = {(DECLARED_BY_FOLDER, folder), (DECLARED_BY_NAME, name)}
    if marks.is_secret:
        top = key.partition("/")[0]
        slips = *loose_spellings(key), f"/{name}", key.removeprefix(top), f"/{top}/{key}", f"/{folder}/{key}"
        found |= {(SECRETS_BY_SLIP, slip) for slip in slips if slip}
    return found if marks.is_declared else set()


def _set_or_remove(index: dict[str, Any], name: str, value: object | None) -> None:
    if value is None:
        index.pop(name, None)
    else:
        index[name] = value


SCHEMAS = Table("schema", bytes, _index)


def is_declared(state: State, key: str) -> bool:
    """Whether an application's code has published the key as one of its settings."""
    return any(marks_of(state[SCHEMAS].get(prefix)).is_declared for prefix in prefixes_of(key))


def described_under(state: State, prefixes: list[str], after: str | None = None) -> list[str]:
    """The prefixes at and below these that have a schema, in order."""
    parts = (state.described.irange(*span, inclusive=(True, False)) for span in spans(prefixes, after))
    return list(chain.from_iterable(parts))


def version_of(schema: bytes | None) -> str:
    return ABSENT if schema is None else sha256(schema).hexdigest()[:16]


def check_version(state: State, prefix: str, expected: str | None) -> None:
    check_if_version(f"The schema of {prefix!r}", expected or None, version_of(state[SCHEMAS].get(prefix)))


class SetSchema(Action, frozen=True, tag="SetSchema"):
    """The values were checked against the schema as of `revision` and `schedule_stamp`. None deletes it."""

    is_barrier: ClassVar[bool] = True

    prefix: str
    schema: bytes | None
    revision: int = 0
    schedule_stamp: int = 0
    if_version: Annotated[str | None, Since(2, is_automatic=True)] = None

    def apply(self, state: State, index: int, by: Signature) -> None:
        self.check(state)
        self.store(state, index, by)

    def check(self, state: State) -> None:
        prefix, schema = self.prefix, self.schema
        check_version(state, prefix, self.if_version)
        if schema is None and prefix not in state[SCHEMAS]:
            raise no_such_schema(prefix)
        if schema is not None and (
            self.schedule_stamp != state.summary.schedule_stamp
            or state.may_have_changed(prefix, self.revision)
        ):
            raise Stale

    def store(self, state: State, index: int, by: Signature) -> None:
        prefix, schema = self.prefix, self.schema
        if prefix in state[secrets.WRITE_ONLY] and not marks_of(schema).is_secret:
            secrets.mark_prefix(state, prefix)
        elif prefix not in state[secrets.WRITE_ONLY] and marks_of(schema).is_secret:
            secrets.encrypt_later(state, prefix)
        # In this order, a planner on another thread that reads the new stamp also reads the new schema.
        state.set(SCHEMAS, prefix, schema)
        state.summary.schemas_stamp = index
        state.audit(by, "schema.put" if schema else "schema.delete", prefix, (schema or b"").decode())


class SetSchemas(Action, frozen=True, tag="SetSchemas"):
    """Each is for another prefix. Either all are set, or none."""

    since_version: ClassVar[int] = 3
    is_barrier: ClassVar[bool] = True

    parts: list[SetSchema]

    def apply(self, state: State, index: int, by: Signature) -> None:
        for part in self.parts:
            part.check(state)
        for part in self.parts:
            part.store(state, index, by)


def no_such_schema(prefix: str) -> NotFound:
    return NotFound(f"There is no schema for {prefix!r}.")
