"""Prepares a write, tries it, and finds out what review it needs.

To show a write before it is made, build its request, call `dry_run`, and then `required_review`. Once the
person agrees, send that same request, so that its guards cover what was shown.
"""

from collections.abc import Collection, Iterable
from datetime import datetime
from posixpath import commonpath
from typing import Any, NamedTuple

from msgspec.structs import replace

from raftstore.editing.declarations import check_unpublished, mark_declared_secrets
from raftstore.model.api.approvals import ProtectionItem
from raftstore.model.api.base import Preview
from raftstore.model.api.keys import Item
from raftstore.model.errors import ApprovalRequired, NotFound, RolloutRequired
from raftstore.model.keys import is_under
from raftstore.model.protections import Protection, strictest
from raftstore.model.requests import KeyWrite, Put, PutKey, Reviewable, Txn, Write
from raftstore.store.interface import Store


def find_key(store: Store, key: str) -> Item | None:
    """The item that an edit builds on, or None if the key is not set."""
    try:
        return store.get(key)
    except NotFound:
        return None


def timed(request: PutKey, *, ttl_s: float | None, apply_at: datetime | None) -> PutKey:
    """The request as a temporary or a scheduled change.

    A scheduled change loses its guard. Any edit before its time would make it fail, even the step before it
    in the same rollout.
    """
    return replace(
        request, if_revision=None if apply_at else request.if_revision, ttl=ttl_s, apply_at=apply_at
    )


def prepare(store: Store, request: KeyWrite[Any], *, checks_types: bool = True) -> None:
    """Applies the project's declarations to the request, which this changes in place.

    Call it for every new value that a person enters. A setting that is declared secret is then encrypted,
    and a value that its declaration cannot read is refused, even before the declaration is published.
    """
    ops = request.ops if isinstance(request, Txn) else [request]
    if puts := [op for op in ops if isinstance(op, Put | PutKey) and op.value]:
        mark_declared_secrets(puts)
        if checks_types:
            check_unpublished(store, puts)


class DryRun(NamedTuple):
    """`lacks_rollout` says that a protection requires one, and that the write is not exempt."""

    preview: Preview
    lacks_rollout: bool


def dry_run(store: Store, request: KeyWrite[Any]) -> DryRun:
    """Prepares the request in place, and returns its changes in the order of their keys.

    It raises what the write would, except that a comment, an approval or a rollout may still be missing.
    """
    prepare(store, request)
    trial, lacks_rollout = replace(request, comment=request.comment or "..."), False
    try:
        preview = store.preview(trial)
    except (ApprovalRequired, RolloutRequired) as error:
        lacks_rollout = isinstance(error, RolloutRequired)
        preview = store.preview(replace(trial, propose=True))
    preview.changes.sort(key=lambda change: change.key)
    return DryRun(preview, lacks_rollout)


def required_review(store: Store, request: Write[Any], keys: Collection[str]) -> Protection:
    """What protections ask of a write to `keys`. Cancelling a temporary change or a canary needs nothing."""
    if not (keys and isinstance(request, Reviewable) and getattr(request, "keep", True)):
        return Protection()
    return review_under(store.protections(commonpath(list(keys))), keys)


def review_under(protections: Iterable[ProtectionItem], keys: Collection[str]) -> Protection:
    """`protections` are in the order of their prefixes, as the cluster lists them."""
    return strictest([each.needs for each in protections if any(is_under(key, each.prefix) for key in keys)])
