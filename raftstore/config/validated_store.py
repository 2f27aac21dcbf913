"""The store that a project writes through. It runs the project's validators before each write."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from raftstore.config import timeline
from raftstore.config.discovery import project_fields
from raftstore.config.fields import Field
from raftstore.model import requests
from raftstore.model.api.base import R, Validatable, Validated, Valued
from raftstore.model.errors import Conflict, Forbidden, NotFound
from raftstore.model.keys import is_under
from raftstore.store.interface import Store

# How often a write is validated, while other writes keep changing what its validators read.
MAX_ATTEMPTS = 5


class ValidatedStore(Store):
    """`store` may act for a person. `project` has the token's own rights, to read what validators need."""

    def __init__(self, store: Store, project: Store) -> None:
        self._store, self._project = store, project

    def call(self, request: requests.Request[R], *, idempotency_key: str | None = None) -> R:
        send: Callable[[Any], R] = partial(self._store.call, idempotency_key=idempotency_key)
        if not (isinstance(request, Validatable) and (fields := _fields_to_check(request))):
            return send(request)
        for _ in range(MAX_ATTEMPTS - 1):
            try:
                return self._validate_and_send(request, fields, send, may_repeat=bool(idempotency_key))
            except Conflict as error:
                if "validated" not in error.facts:
                    raise
        return self._validate_and_send(request, fields, send, may_repeat=bool(idempotency_key))

    def _validate_and_send(
        self, request: Validatable[Any], fields: list[Field], send: Callable[[Any], R], *, may_repeat: bool
    ) -> R:
        try:
            validated = self._validate(request, fields)
        except (Conflict, NotFound) as refusal:
            # A write that has taken effect fails its own conditions. Only a repeat passes this guard.
            if may_repeat:
                with suppress(Conflict):
                    guard = Validated([], [field.key for field in fields])
                    return send(replace(request, validated=guard.encode()))
            raise refusal
        return send(replace(request, validated=validated))

    def _validate(self, request: Validatable[Any], fields: list[Field]) -> str:
        revision, write = _foresee(self._store, request, fields)
        if any(parsed is field.masked for field, parsed in write.values.items()):
            with suppress(Forbidden):
                revision, write = _foresee(self._project, request, fields)
        return timeline.validate(self._project, write, revision).encode() if write.values else ""


def _foresee(store: Store, request: Validatable[Any], fields: list[Field]) -> tuple[int, timeline.Step]:
    """A revision, and what the write would change then that needs validating."""
    step = partial(_step, request, fields)
    if isinstance(request, requests.KeyWrite):
        validated = Validated([field.key for field in fields if field.has_validators])
        preview = store.preview(replace(request, validated=validated.encode()))
        is_latest_undo = isinstance(request, requests.Revert) and request.revision == preview.revision
        return preview.revision, step([] if is_latest_undo else preview.changes, request)
    revision = store.call(requests.LookUpKeys([])).revision
    if isinstance(request, requests.EndCanary):
        return revision, step(store.canary(request.key).changes, None)
    if isinstance(request, requests.ResumeScheduled):
        found = [each for each in store.scheduled() if (str(each.id), each.status) == (request.id, "paused")]
        return revision, step(found, found[0] if found else None)
    assert isinstance(request, requests.Approve)
    proposal = store.proposal(request.id)
    is_checked = proposal.state == "open" and not proposal.skip_validators
    return revision, step(proposal.changes if is_checked else [], proposal)


def _fields_to_check(request: Validatable[Any]) -> list[Field]:
    """The fields with checks of the project's own that the request may change."""
    if request.skip_validators or getattr(request, "emergency", False):
        return []
    match request:
        case requests.EndTemporary() | requests.EndCanary(keep=False):
            return []
        case requests.PutKey() | requests.DeleteKey():
            keys, prefixes = {request.key}, []
        case requests.Txn():
            keys = {op.key for op in request.ops if op.key}
            prefixes = [getattr(op, "prefix", None) or "" for op in request.ops if not op.key]
        case _:
            keys, prefixes = set(), [""]
    return [
        field
        for field in project_fields()
        if field.key in keys or any(is_under(field.key, prefix.removesuffix("/")) for prefix in prefixes)
        if field.has_checks
    ]


def _step(request: Any, fields: list[Field], changes: Sequence[Valued], timed: object) -> timeline.Step:
    """A preview masks a secret even from the person who has just typed it."""
    ops = request.ops if isinstance(request, requests.Txn) else [request]
    given = {op.key: op.value for op in ops if isinstance(op, requests.Put | requests.PutKey)}
    by_key = {each.key: replace(each, raw=each.raw or given.get(each.key, each.raw)) for each in changes}
    values = {field: field.parse_item(by_key[field.key]) for field in fields if field.key in by_key}
    at, ttl = getattr(timed, "apply_at", None), getattr(timed, "ttl", None)
    return timeline.Step(values, at and max(at, datetime.now(UTC)), ttl)
