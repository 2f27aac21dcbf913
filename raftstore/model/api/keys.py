"""The requests and replies that read and write keys."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from raftstore.model.api.accounts import Identity
from raftstore.model.api.base import (
    Accepted,
    Done,
    KeyWrite,
    Moment,
    Paged,
    Read,
    Reply,
    Revision,
    Route,
    Valued,
)
from raftstore.model.api.canaries import CanaryOptions
from raftstore.model.api.imports import FileId, Fingerprints
from raftstore.model.flags.edits import FlagEdit
from raftstore.model.limits import MAX_TTL_S
from raftstore.model.values import JsonType

# Begins the last sentence of a write's `warning`. The admin's review says the same next to each key.
WILL_BE_REPLACED = "Scheduled changes will replace this write"
# Begins the sentence that takes its place when the write switches a flag off.
WILL_BE_PAUSED = "Switching a flag off pauses its scheduled changes until you resume them"
# Begins the warning of a revert, which then does something even if it changes no key.
WILL_END_CANARY = "This rolls back the canary of"


class Item(Valued, kw_only=True):
    """A key and its value.

    For a secret, a caller who may write the key gets the value's JSON `type`, so that a new value can have
    the same type.
    """

    revision: int
    updated_at: Moment
    updated_by: str
    on_behalf_of: str = ""
    expires_at: Moment | None = None
    type: JsonType | None = None
    # The key is not set, and this is its published default.
    default: bool = False


class Page(Reply):
    revision: int
    items: list[Item]
    next: str | None


class Child(Reply):
    """A key or a folder, one segment below a prefix. For a folder, `keys` counts the keys in it."""

    path: str
    keys: int = 0
    item: Item | None = None


class Folder(Reply):
    revision: int
    keys: int
    items: list[Child]
    next: str | None


class FoundKeys(Reply):
    """If `next` is set, the reply was full after that key. Ask for the remaining keys at this `revision`.

    `unset_secrets` are the keys that are not set now, and whose values would be stored as secrets.
    """

    revision: int
    items: list[Item]
    next: str | None
    me: Identity
    unset_secrets: list[str] = []


class Written(Reply):
    key: str
    revision: int
    warning: str | None = None


class GetKey(Read[Item]):
    """Read a key's current value, or its value at an earlier `revision`.

    With `effective`, a published setting that is not set returns its default.
    """

    route = Route("GET", "keys/{key}", Item)
    key: str = ""
    revision: Revision | None = None
    effective: bool = False


class PutKey(KeyWrite[Written | Accepted]):
    """Set a key.

    With `ttl`, the previous value returns after that many seconds. With `apply_at`, the change is scheduled
    for that time. With `canary`, the value is tried on some visitors first. With `if_revision`, the write
    succeeds only if the key is at that revision; 0 means that the key must not exist.

    For a published flag, give an `edit` instead of a `value` to change one thing and keep its other rules.
    """

    route = Route("PUT", "keys/{key}", Written)
    value: Raw | UnsetType = UNSET
    key: str = ""
    if_revision: Revision | None = None
    secret: bool | None = None
    ttl: Annotated[float, Meta(gt=0, le=MAX_TTL_S)] | None = None
    apply_at: Moment | None = None
    canary: CanaryOptions | None = None
    edit: FlagEdit | None = None
    if_match: str = ""
    if_none_match: str = ""

    @property
    def reply_type(self) -> Any:
        return Accepted if (self.apply_at or self.canary) and not self.dry_run else super().reply_type


class DeleteKey(KeyWrite[Done]):
    """Delete a key."""

    route = Route("DELETE", "keys/{key}", Done)
    key: str = ""
    if_revision: Revision | None = None
    if_match: str = ""
    if_none_match: str = ""


class ListKeys(Paged[Page]):
    """List keys in order.

    `search` finds the current keys whose names contain a string, ignoring case. With `effective`, published
    settings that are not set are listed with their defaults.
    """

    route = Route("GET", "keys", Page)
    prefix: str = ""
    revision: Revision | None = None
    search: str = ""
    effective: bool = False


class LookUpKeys(Read[FoundKeys]):
    """Read several keys at the same revision.

    Keys that are not set, or that the caller may not read, are left out.
    """

    route = Route("POST", "lookup", FoundKeys)
    keys: list[str]
    revision: Revision | None = None


class ListFolder(Paged[Folder]):
    """List the keys and folders one segment below a prefix."""

    route = Route("GET", "folders", Folder)
    prefix: str = ""


class Check(Struct, gc=False, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """A condition for a transaction.

    With `key`, the key must be at `revision`; 0 means that it must not exist. With `prefix`, nothing under it
    may have changed after `revision`. With `lock`, the lock must still be held with this fencing `token`.
    """

    revision: Revision | None = None
    key: str | None = None
    prefix: str | None = None
    lock: str | None = None
    token: Revision | None = None


class Put(Struct, tag_field="op", tag="put", gc=False, forbid_unknown_fields=True, omit_defaults=True):
    key: str
    value: Raw
    secret: bool | None = None


class Delete(Struct, tag_field="op", tag="delete", gc=False, forbid_unknown_fields=True, omit_defaults=True):
    key: str | None = None
    prefix: str | None = None


class Txn(KeyWrite[Done]):
    """Apply several operations as one revision. If any check fails, nothing is applied.

    With `canary`, the values that differ are first tried together on some visitors.
    """

    route = Route("POST", "txn", Done)
    ops: list[Put | Delete]
    checks: list[Check] = []
    # An import's fingerprints, which are recorded when the transaction takes effect.
    imported: Fingerprints = {}
    file_id: FileId = ""
    canary: CanaryOptions | None = None

    @property
    def reply_type(self) -> Any:
        return Accepted if self.canary and not self.dry_run else super().reply_type
