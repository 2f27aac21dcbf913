"""What the log's entries say. A command is checked before it is proposed, and carries guards for the rest."""

from typing import Literal

import msgspec
from msgspec import Struct

from raftstore.raft.membership import Member, NodeId
from raftstore.state.documents import AccountRecord, KeyOp, Keyring, Signature


class Stale(Exception):
    """The command was not applied, and never will be. It may be worked out and proposed again."""


class BaseAction(Struct, frozen=True, array_like=True, tag=True, gc=False):
    pass


class WriteKeys(BaseAction, frozen=True, tag="Write"):
    """One revision: deletes what is under `clear`, then applies `ops`, which name each key once.

    A check that fails is the caller's conflict. `planned_at` is like a prefix check, but makes it stale.
    """

    ops: list[KeyOp]
    schemas_stamp: int
    key_checks: tuple[tuple[str, int], ...] = ()
    prefix_checks: tuple[tuple[str, int], ...] = ()
    clear: tuple[str, ...] = ()
    must_exist: bool = False
    ttl_ms: int | None = None
    planned_at: tuple[str, int] | None = None


class Schedule(BaseAction, frozen=True):
    op: KeyOp
    schemas_stamp: int
    due_ms: int
    ttl_ms: int | None = None
    if_revision: int | None = None


class Unschedule(BaseAction, frozen=True):
    id: str


class FinishTemporary(BaseAction, frozen=True, tag="EndTemporary"):
    key: str
    keep: bool = False
    if_revision: int | None = None


class FireTimers(BaseAction, frozen=True):
    """Fires the timers that are due by the entry's own time, so a late or repeated one does no harm."""


class SetSchema(BaseAction, frozen=True):
    """The values were checked against the schema as of `revision` and `schedule_stamp`. None deletes it."""

    prefix: str
    schema: bytes | None
    revision: int = 0
    schedule_stamp: int = 0


class SetAccount(BaseAction, frozen=True):
    """Replaces the version with that `stamp` (0: there is none). None deletes it."""

    name: str
    account: AccountRecord | None
    stamp: int
    verb: str


class SetKeyring(BaseAction, frozen=True):
    """`holders` are the members that have stored the keyring's secret."""

    keyring: Keyring
    holders: tuple[NodeId, ...]


class CompactHistory(BaseAction, frozen=True, tag="Compact"):
    oldest_revision: int


class ChangeMember(BaseAction, frozen=True):
    """The leader turns it into the entry's membership. Applying it only puts it on record."""

    verb: Literal["add", "promote", "move", "remove"]
    member: Member


class Note(BaseAction, frozen=True):
    """A line for the audit log."""

    action: str
    subject: str
    detail: str = ""


Action = (
    WriteKeys
    | Schedule
    | Unschedule
    | FinishTemporary
    | FireTimers
    | SetSchema
    | SetAccount
    | SetKeyring
    | CompactHistory
    | ChangeMember
    | Note
)


class Command(Struct, frozen=True, array_like=True, gc=False):
    """`receipt_key` stands for the caller and their idempotency key, and `fingerprint` for the request."""

    action: Action
    by: Signature
    receipt_key: bytes = b""
    fingerprint: bytes = b""


CLUSTER = Signature("system:cluster")
OPERATOR = Signature("system:operator")
encode_command = msgspec.msgpack.Encoder().encode
decode_command = msgspec.msgpack.Decoder(Command).decode
