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
            raise Forbidden(f"The value of {self.key!r} is secret. Use a token with the secrets right.")
        return None


class Item(Valued, kw_only=True):
    """A secret's `type` is given to those who may write it, so that they can keep to it."""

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
    """One segment below a prefix: a key, or a folder that holds `keys` keys."""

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
    """A change that waits for its time, for approval, or for its canary's verdict."""

    id: int
    warning: str | None = None


class Change(Valued, kw_only=True):
    op: OpName


class Difference(Change, kw_only=True):
    """`raw_previous` is unset where the key did not exist, or was a secret that the reader may not see."""

    raw_previous: Raw | UnsetType = field(name="previous", default=UNSET)
    created: bool = False

    @property
    def previous(self) -> Any:
        return decode_value(self.raw_previous) if self.raw_previous else None


class Preview(Reply):
    """What a dry run found that the write would change, were it made at `revision`.

    Once the previous values pass 8 MiB it `is_abridged`: the remaining changes come without theirs.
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
    """`cause` marks a scheduled change, or the end of a temporary one. A temporary value has `expires_at`.

    `folded` counts the further changes of its revision that the request's `fold` has left out.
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
    """`compacted_before` is a revision. It is given if the search reaches back past what is kept."""

    items: list[HistoryItem]
    next: str | None
    compacted_before: int | None = None


class AuditItem(Reply):
    """`action` is such as `token.create`, `schema.put`, `member.remove` or `secret.reveal`."""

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
    """One revision, as a watch delivers it. One without changes stands for a `Progress`.

    A node that runs 0.1.0 sends no `author`, `comment` or `at`.
    """

    revision: int
    changes: list[Change]
    canaries: dict[str, int] = {}
    author: str | None = None
    comment: str | None = None
    at: Moment | None = None


class Progress(Reply):
    """A watch has delivered everything up to this revision. `canaries` has the running ones' ids, by key."""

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
    """A change that a timer will make: a scheduled one, or the way back from a temporary one."""

    op: OpName
    author: str
    comment: str
    on_behalf_of: str = ""


class ScheduledItem(PendingChange, kw_only=True):
    """`reason` says why it has failed, and `obstacle` why it will if things stay as they are."""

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
    """`summary` says what its changes do not, such as that they are temporary.

    `may_review` and `is_own` are about the reader. `revision` is the one at which it was applied.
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
    id: int
    state: ProposalState
    revision: int
    approvals_missing: int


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
    """With a `next`, the reply was full after that key. Ask for the rest at this `revision`."""

    revision: int
    items: list[Item]
    next: str | None
    me: Identity


class Delivery(Reply):
    """One attempt to deliver an event of this `type`. `status` is null if no reply came."""

    ok: bool
    status: int | None
    result: str
    type: str
    at: Moment


class WebhookItem(Reply):
    """Every change up to `revision` is delivered. `failures` counts the attempts since the last success.

    A restore or a recovery leaves it `paused`, and it is `gone` once its receiver has answered 410.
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
