"""The requests and replies of protections and proposals."""

from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo
from typing import Annotated, Literal

from msgspec import Meta

from raftstore.model.api.base import (
    Accepted,
    Change,
    Difference,
    Done,
    Moment,
    Paged,
    PagedOnRequest,
    Read,
    Reply,
    Revision,
    Route,
    Validatable,
    Write,
)
from raftstore.model.api.canaries import CanaryOptions
from raftstore.model.facts import Fact, describe, is_known
from raftstore.model.limits import MAX_APPROVALS
from raftstore.model.protections import Protection
from raftstore.model.times import show_duration

ProposalState = Literal[
    "open",
    "rejected",
    "outdated",
    "scheduled",
    "running",
    "applied",
    "cancelled",
    "failed",
    "rolled_back",
]
# Its author can propose it again.
DROPPED_STATES = ("rejected", "outdated", "cancelled", "failed", "rolled_back")


class ProtectionItem(Reply):
    prefix: str
    approvals: int
    comment_required: bool
    version: str
    rollout: CanaryOptions | None = None

    @property
    def needs(self) -> Protection:
        return Protection(self.approvals, self.comment_required, self.rollout)


class Protections(Reply):
    items: list[ProtectionItem]
    next: str | None = None


class Summarised(Reply, kw_only=True):
    """`summary` has its times in UTC. `facts` says the same in codes, for wording it in another zone."""

    summary: str = ""
    facts: Fact | None = None

    def summary_in(self, zone: tzinfo | None) -> str:
        return describe(self.facts, zone) if self.facts and is_known(self.facts) else self.summary


class LaterChange(Change, kw_only=True):
    """The end of a temporary value, `at` a time or `after` so many seconds from the last approval.

    With `is_cancelled`, it is due as things stand, and approving the proposal prevents it.
    """

    at: Moment | None = None
    after: float | None = None
    is_cancelled: bool = False

    def timing(self, show_time: Callable[[datetime], str]) -> str:
        if self.at is None:
            return (
                f"This follows {show_duration(timedelta(seconds=self.after or 0))} after the last approval."
            )
        if self.is_cancelled:
            return f"This is due on {show_time(self.at)}. Approving the proposal cancels it."
        return f"This follows on {show_time(self.at)}. After that, the proposal is outdated."


class ApprovalComment(Reply):
    name: str
    comment: str


class ProposalItem(Summarised, kw_only=True):
    """A proposed change.

    `summary` adds what `changes` cannot show, such as that they are temporary. `may_review`, `is_own` and
    `has_approved` apply to the caller.
    `revision` is the revision at which the proposal was applied. `reason` says why it
    was not. While it is open, `later` lists what follows the changes, and `apply_at` and `ttl` give their
    timing. `is_unowned` means that the cluster
    cannot tell who holds the token that proposed it, and so cannot keep them from approving.
    """

    id: int
    state: ProposalState
    author: str
    on_behalf_of: str = ""
    comment: str
    at: Moment
    keys: list[str]
    changes: list[Difference]
    is_abridged: bool = False
    approved_by: list[str]
    approvals_needed: int
    may_review: bool = False
    is_own: bool = False
    has_approved: bool = False
    revision: int | None = None
    rejected_by: str = ""
    reason: str = ""
    later: list[LaterChange] = []
    warning: str | None = None
    owner: str = ""
    is_unowned: bool = False
    skip_validators: bool = False
    approval_comments: list[ApprovalComment] = []
    apply_at: Moment | None = None
    ttl: float | None = None


class ProposalPage(Reply):
    items: list[ProposalItem]
    next: str | None


class Approval(Summarised):
    """If the last approval has not changed a key yet, `summary` says what happens instead."""

    id: int
    state: ProposalState
    revision: int
    approvals_missing: int


class ListProtections(PagedOnRequest[Protections]):
    """List the protections at, above and below a prefix."""

    route = Route("GET", "protections", Protections)
    prefix: str = ""


class GetProtection(Read[ProtectionItem]):
    """Read the protection of exactly this prefix."""

    route = Route("GET", "protections/{prefix}", ProtectionItem)
    prefix: str = ""


class PutProtection(Write[Done]):
    """Require approvals, a comment or a rollout for changes under a prefix.

    Scheduled changes that lack what it requires are paused, and such canaries are rolled back.
    """

    route = Route("PUT", "protections/{prefix}", Done)
    prefix: str = ""
    approvals: Annotated[int, Meta(ge=0, le=MAX_APPROVALS)] = 1
    comment_required: bool = False
    if_version: str | None = None
    rollout: CanaryOptions | None = None


class DeleteProtection(Write[Done]):
    """Remove a protection."""

    route = Route("DELETE", "protections/{prefix}", Done)
    prefix: str = ""
    if_version: str | None = None


class ListProposals(Paged[ProposalPage]):
    """List the proposals that touch a prefix, newest first.

    With `changes=false`, each lists only its `keys`, without the values. `own` keeps the caller's.
    """

    route = Route("GET", "proposals", ProposalPage)
    prefix: str = ""
    state: ProposalState | None = None
    changes: bool = True
    own: bool = False


class GetProposal(Read[ProposalItem]):
    """Read a proposal, with what it would change."""

    route = Route("GET", "proposals/{id}", ProposalItem)
    id: str = ""


class Approve(Validatable[Approval]):
    """Approve another person's proposal. The last approval applies it."""

    route = Route("POST", "approve", Approval)
    id: Revision


class Reject(Write[Done]):
    """Reject a proposal. The comment is kept as the reason."""

    route = Route("POST", "reject", Done)
    id: Revision


class ProposeAgain(Write[Accepted]):
    """Make a new proposal of the values in one of your own that did not take effect.

    It has none of the old one's conditions or approvals. Its comment is the old one, unless you give another.
    """

    route = Route("POST", "propose-again", Accepted, status=202)
    id: Revision


class DeleteProposal(Write[Done]):
    """Withdraw your own proposal. An administrator can delete any proposal."""

    route = Route("DELETE", "proposals/{id}", Done)
    id: str = ""
