"""The requests and replies of canaries, and of the reports that applications send. `PutKey` starts one."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from raftstore.model.canary_odds import VISITORS
from raftstore.model.limits import (
    MAX_KEY_BYTES,
    MAX_REPORTED_CHARS,
    MAX_REPORTED_REJECTIONS,
    MAX_REPORTED_VISITORS,
    MAX_RUNNING_CANARIES,
)
from raftstore.model.moments import Moment
from raftstore.model.replies import Done, Reply, Valued
from raftstore.model.requests import Paged, Read, Request, Reviewable, Revision, Route

CanaryState = Literal["running", "rolled_back", "promoted", "inconclusive"]
Count = Revision
ReportedKey = Annotated[str, Meta(max_length=MAX_KEY_BYTES)]
ReportedText = Annotated[str, Meta(max_length=MAX_REPORTED_CHARS)]
VisitorList = Annotated[list[Annotated[int, Meta(ge=0, lt=VISITORS)]], Meta(max_length=MAX_REPORTED_VISITORS)]


class SideCounts(Struct, frozen=True):
    """Of the requests and tasks that have ended. A visitor whose request hangs counts as failed too."""

    requests: int = 0
    failures: int = 0
    failed_visitors: int = 0


class CanaryCounts(Struct, frozen=True):
    """`workers` are the processes that take part and have not signed off, the silent ones included."""

    new: SideCounts = SideCounts()
    old: SideCounts = SideCounts()
    workers: int = 0
    silent_workers: int = 0


class CanaryItem(Valued, kw_only=True):
    """`reason` says why it has ended. With `needs_approval` it cannot be promoted by itself.

    `revision` is the one that promoted it.
    """

    id: int
    state: CanaryState
    reason: str
    percent: float
    seconds: float
    min_requests: int
    new: SideCounts
    old: SideCounts
    workers: int
    silent_workers: int
    author: str
    on_behalf_of: str = ""
    comment: str
    started_at: Moment
    ends_at: Moment
    needs_approval: bool = False
    revision: int | None = None


class CanaryPage(Reply):
    items: list[CanaryItem]
    next: str | None


class Rejection(Reply):
    """So many `workers` of an application cannot use the key's stored value."""

    key: str
    author: str
    host: str
    workers: int
    reason: str


class Rejections(Reply):
    items: list[Rejection]


class TrialReport(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """One worker's totals for one canary. Each pair is for the old value, then the new one.

    `failed` continues its list of failed visitors from the place `failed_from`, and `failed_total` is that
    list's length. `hanging` are the visitors whose requests have been under way for too long. It
    `is_settled` once all that got the new value before the time was up have ended or hang. `fleet` and
    `pause_s` repeat the last receipt, so that a new leader knows how many workers to wait for, and how long.
    """

    key: ReportedKey
    id: Revision
    wants_value: bool = False
    requests: tuple[Count, Count] = (0, 0)
    failures: tuple[Count, Count] = (0, 0)
    failed: VisitorList = []
    failed_from: Count = 0
    failed_total: Count = 0
    hanging: VisitorList = []
    is_settled: bool = False
    fleet: Count = 0
    pause_s: Annotated[float, Meta(ge=0, le=60)] = 0
    # Why it cannot parse the new value.
    objection: ReportedText = ""
    is_last: bool = False


class TrialReceipt(Reply):
    """The leader holds `failed_known` of the worker's failed visitors. With `is_due`, the time is up."""

    id: int
    percent: float
    failed_known: int
    fleet: int
    is_due: bool = False
    offered: Valued | None = None


class ReportReceipt(Reply):
    """A worker takes no part in a canary that is left out here. It reports again after `pause_s`."""

    canaries: list[TrialReceipt]
    pause_s: float


class SendReport(Request[ReportReceipt]):
    """Report how an application's requests fare under canaries, and which stored values it cannot use.

    Applications send it by themselves. `worker` is a random name for the process, and `number` counts its
    reports. `rejected` gives a reason for each key, as of `revision`. With `may_vanish`, the process is one
    that can end well without a last report.
    """

    route = Route("POST", "reports", ReportReceipt)
    worker: Annotated[str, Meta(min_length=1, max_length=64)]
    number: Count
    canaries: Annotated[list[TrialReport], Meta(max_length=MAX_RUNNING_CANARIES)] = []
    rejected: Annotated[dict[ReportedKey, ReportedText], Meta(max_length=MAX_REPORTED_REJECTIONS)] = {}
    revision: Revision = 0
    may_vanish: bool = False
    host: Annotated[str, Meta(max_length=255)] = ""


class ListCanaries(Paged[CanaryPage]):
    """List each key's last canary."""

    route = Route("GET", "canaries", CanaryPage)
    prefix: str = ""
    state: CanaryState | None = None


class GetCanary(Read[CanaryItem]):
    """Read a key's last canary."""

    route = Route("GET", "canaries/{key}", CanaryItem)
    key: str = ""


class EndCanary(Reviewable[Done]):
    """Roll a running canary back or, with `keep`, promote it now. `if_id` refuses any other canary."""

    route = Route("DELETE", "canaries/{key}", Done)
    key: str = ""
    keep: bool = False
    if_id: Revision | None = None


class ListRejections(Read[Rejections]):
    """List the applications that cannot use a stored value, and so keep an earlier one or fail."""

    route = Route("GET", "rejections", Rejections)
    prefix: str = ""
