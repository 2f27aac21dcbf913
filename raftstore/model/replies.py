"""What requests answer. A field named `raw` is a value's JSON text, and `value` the same for Python."""

from typing import Any, Literal

from msgspec import UNSET, Raw, Struct, UnsetType, field

from raftstore.model.errors import Forbidden
from raftstore.model.moments import Moment
from raftstore.model.reprs import describe
from raftstore.model.rights import Rights
from raftstore.model.values import JsonType, decode_value

ProposalState = Literal["open", "applied", "rejected", "outdated"]
OpName = Literal["put", "delete"]
WebhookFormat = Literal["json", "slack"]
WebhookState = Literal["active", "failing", "paused", "gone"]


class Reply(Struct, omit_defaults=True, kw_only=True):
    def __repr__(self) -> str:
        is_secret = getattr(self, "secret", False)
        return describe(self, ("value", "previous") if is_secret is True else ("token", "secret"))


class Valued(Reply, kw_only=True):
    """`raw` is unset after a deletion, and for a secret that the reader may not see."""

    key: str
    raw: Raw | UnsetType = field(name="value", default=UNSET)
    secret: bool = False

    @property
    def value(self) -> Any:
        if self.raw:
            return decode_value(self.raw)
        if self.secret and getattr(self, "op", "put") == "put":
            raise Forbidden(f"The value of {self.key!r} is secret. Use a token with the secrets permission.")
        return None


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


class Done(Reply):
    """The cluster's revision once the request took effect."""

    revision: int
    warning: str | None = None


class Written(Reply):
    key: str
    revision: int
    warning: str | None = None


class Accepted(Reply):
    """A change that is waiting for its scheduled time, for approval, or for the result of its canary."""

    id: int
    warning: str | None = None


class Change(Valued, kw_only=True):
    op: OpName


class Difference(Change, kw_only=True):
    """A change to one key.

    The previous value is absent if the key did not exist, or if it was a secret that the reader may not see.
    """

    raw_previous: Raw | UnsetType = field(name="previous", default=UNSET)
    created: bool = False

    @property
    def previous(self) -> Any:
        return decode_value(self.raw_previous) if self.raw_previous else None


# Begins the last sentence of a write's `warning`. The admin's review says the same next to each key.
WILL_BE_REPLACED = "Scheduled changes will replace this write"


class Preview(Reply):
    """The result of a dry run: what the write would change if it were made at `revision`.

    If the previous values exceed 8 MiB, `is_abridged` is true and the remaining changes have none.
    """

    revision: int
    changes: list[Difference]
    warning: str | None = None
    is_abridged: bool = False
    dry_run: bool = False


class Differences(Reply):
    revision: int
    items: list[Difference]
    next: str | None


class HistoryItem(Difference, kw_only=True):
    """One change in the history.

    `cause` marks a scheduled change, or the end of a temporary one. A temporary value has `expires_at`.
    `folded` counts the other changes in this revision that the request's `fold` left out.
    """

    revision: int
    author: str
    at: Moment
    comment: str
    on_behalf_of: str = ""
    cause: Literal["", "scheduled", "ended"] = ""
    approved_by: tuple[str, ...] = ()
    emergency: bool = False
    expires_at: Moment | None = None
    folded: int = 0


class HistoryPage(Reply):
    """If the search reaches compacted history, `compacted_before` is the oldest revision that is kept."""

    items: list[HistoryItem]
    next: str | None
    compacted_before: int | None = None


class AuditItem(Reply):
    """An entry of the audit log. Examples of `action` are `token.create` and `secret.reveal`."""

    action: str
    subject: str
    detail: str
    author: str
    at: Moment
    comment: str
    on_behalf_of: str = ""


class AuditPage(Reply):
    items: list[AuditItem]
    next: str | None


class Event(Reply):
    """One revision, as a watch delivers it. An event without changes only reports progress.

    A node that runs 0.1.0 sends no `author`, `comment` or `at`.
    """

    revision: int
    changes: list[Change]
    canaries: dict[str, int] = {}
    author: str | None = None
    comment: str | None = None
    at: Moment | None = None


class Progress(Reply):
    """The watch has delivered everything up to this revision.

    `canaries` maps each key that has a running canary to the canary's id.
    """

    revision: int
    cluster_id: str
    canaries: dict[str, int] = {}


class Schema(Reply):
    prefix: str
    raw: Raw = field(name="schema")
    version: str = ""

    @property
    def schema(self) -> Any:
        return decode_value(self.raw)


class Schemas(Reply):
    items: list[Schema]


class PendingChange(Valued, kw_only=True):
    """A change that a timer will make: a scheduled one, or the end of a temporary one."""

    op: OpName
    author: str
    comment: str
    on_behalf_of: str = ""


class ScheduledItem(PendingChange, kw_only=True):
    """A scheduled change.

    If it has failed, `reason` says why. If it is going to fail unless something changes, `obstacle` says why.
    """

    id: int
    apply_at: Moment
    status: Literal["pending", "paused", "failed"]
    reason: str = ""
    obstacle: str = ""
    ttl: float | None = None
    if_revision: int | None = None


class ScheduledPage(Reply):
    items: list[ScheduledItem]
    next: str | None


class TemporaryItem(PendingChange, kw_only=True):
    expires_at: Moment


class TemporaryPage(Reply):
    items: list[TemporaryItem]
    next: str | None


class ProtectionItem(Reply):
    prefix: str
    approvals: int
    comment_required: bool
    version: str


class Protections(Reply):
    items: list[ProtectionItem]


class ProposalItem(Reply, kw_only=True):
    """A proposed change.

    `summary` adds what `changes` cannot show, such as that they are temporary. `may_review` and `is_own`
    apply to the caller. `revision` is the revision at which the proposal was applied.
    """

    id: int
    state: ProposalState
    author: str
    on_behalf_of: str = ""
    comment: str
    at: Moment
    summary: str = ""
    keys: list[str]
    changes: list[Difference]
    is_abridged: bool = False
    approved_by: list[str]
    approvals_needed: int
    may_review: bool = False
    is_own: bool = False
    revision: int | None = None
    rejected_by: str = ""
    reason: str = ""


class ProposalPage(Reply):
    items: list[ProposalItem]
    next: str | None


class Approval(Reply):
    """If the proposal was applied without changing a key yet, `summary` says what happens instead."""

    id: int
    state: ProposalState
    revision: int
    approvals_missing: int
    summary: str = ""


class KeyNames(Reply):
    items: list[str]
    next: str | None


class AccountInfo(Reply):
    name: str
    rights: Rights
    active: bool
    created_at: Moment
    expires_at: Moment | None
    version: str = ""


class Accounts(Reply):
    items: list[AccountInfo]


class Identity(Reply):
    author: str
    rights: Rights
    cluster_id: str = ""
    label: str = ""
    ancestors: tuple[str, ...] = ()


class FoundKeys(Reply):
    """If `next` is set, the reply was full after that key. Ask for the remaining keys at this `revision`."""

    revision: int
    items: list[Item]
    next: str | None
    me: Identity


class Delivery(Reply):
    """One attempt to deliver an event of this `type`. `status` is null if the receiver did not reply."""

    ok: bool
    status: int | None
    result: str
    type: str
    at: Moment


class WebhookItem(Reply):
    """A webhook and its progress.

    Every change up to `revision` has been delivered. `failures` counts the failed attempts since the last
    success. The state is `paused` after a restore or a recovery, and `gone` after the receiver answers 410.
    """

    name: str
    prefix: str
    format: WebhookFormat
    state: WebhookState
    revision: int
    failures: int
    last: Delivery | None
    version: str


class Webhooks(Reply):
    items: list[WebhookItem]


class NewToken(Reply):
    token: str


class NewSecret(Reply):
    secret: str
