"""The reports that applications send, and what the leader adds up from them."""

from typing import Annotated

from msgspec import Meta, Struct

from raftstore.model.api.base import Read, Reply, Request, Revision, Route, Valued
from raftstore.model.canary_statistics import VISITORS
from raftstore.model.limits import (
    MAX_CANARY_STEPS,
    MAX_KEY_BYTES,
    MAX_NAME_CHARS,
    MAX_REPORTED_CHARS,
    MAX_REPORTED_DEATHS,
    MAX_REPORTED_REJECTIONS,
    MAX_REPORTED_VISITORS,
    MAX_RUNNING_CANARIES,
    MAX_TRACKED_KEYS,
    MAX_TTL_S,
)
from raftstore.model.since import Since

Count = Revision
ReportedKey = Annotated[str, Meta(max_length=MAX_KEY_BYTES)]
ReportedText = Annotated[str, Meta(max_length=MAX_REPORTED_CHARS)]
ReportedName = Annotated[str, Meta(max_length=MAX_NAME_CHARS)]
WorkerName = Annotated[str, Meta(min_length=1, max_length=64)]
Visitor = Annotated[int, Meta(ge=0, lt=VISITORS)]
VisitorList = Annotated[list[Visitor], Meta(max_length=MAX_REPORTED_VISITORS)]
Step = Annotated[int, Meta(ge=1, le=MAX_CANARY_STEPS)]
OpenRequests = Annotated[list[tuple[Visitor, Step]], Meta(max_length=MAX_REPORTED_VISITORS)]
# The requests with the old value and with the new one, and then the failures of each.
Tally = tuple[Count, Count, Count, Count]
# A request that succeeded: its visitor, its step, its view or task, and the milliseconds that it took.
Timing = tuple[Visitor, Step, ReportedName, Annotated[float, Meta(ge=0, le=MAX_TTL_S * 1000)]]


class SideCounts(Struct, frozen=True):
    """Counts of finished requests and tasks. A visitor whose request hangs also counts as failed.

    A visitor counts once in each step. On a busy site, `failed_visitors` and `slow_requests` are estimates.
    """

    requests: int = 0
    failures: int = 0
    failed_visitors: int = 0
    slow_requests: Annotated[int, Since(3, is_automatic=True)] = 0


class StepCounts(Struct, frozen=True):
    new: SideCounts = SideCounts()
    old: SideCounts = SideCounts()


class CanaryCounts(Struct, frozen=True):
    """`workers` counts the processes that take part, including those that have stopped reporting."""

    new: SideCounts = SideCounts()
    old: SideCounts = SideCounts()
    workers: int = 0
    silent_workers: int = 0
    results: Annotated[tuple[StepCounts, ...], Since(3, is_automatic=True)] = ()


class LiveCounts(CanaryCounts, frozen=True):
    """The leader's, for a canary that has no verdict yet."""

    waits_for: str = ""


class Rejection(Reply):
    """An application cannot use the key's stored value. `workers` counts the affected processes."""

    key: str
    author: str
    host: str
    workers: int
    reason: str


class Rejections(Reply):
    items: list[Rejection]


class CanaryReport(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """One worker's totals for one canary. In each pair, the old value comes first and the new one second.

    `failed` continues the worker's list of failed visitors from the position `failed_from`, and
    `failed_total` is the length of that list. `hanging` lists the visitors whose requests have run for too
    long.

    `is_settled` is true once every request that got the new value before the deadline has ended or hangs.
    `fleet` and `pause_s` repeat the last receipt, so that a new leader knows how many workers to wait for,
    and for how long.

    Release 0.2.0 knows none of the fields from `steps` on. `steps` has the totals of each step, and
    `failed_steps` the step of each visitor in `failed`. `timings` are those since the last report. `dead`
    names workers of the same host that have died, with the requests that each had open.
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
    # Why it does not accept the new value.
    objection: ReportedText = ""
    is_last: bool = False
    steps: Annotated[list[Tally], Meta(max_length=MAX_CANARY_STEPS)] = []
    failed_steps: Annotated[list[Step], Meta(max_length=MAX_REPORTED_VISITORS)] = []
    timings: Annotated[list[Timing], Meta(max_length=MAX_REPORTED_VISITORS)] = []
    dead: Annotated[dict[WorkerName, OpenRequests], Meta(max_length=MAX_REPORTED_DEATHS)] = {}
    # What the application last said about a failure with the new value.
    reason: ReportedText = ""
    # The kind and the view of the last failure with the new value, such as "KeyError in /cart".
    cause: ReportedText = ""

    @property
    def is_first(self) -> bool:
        """A worker also wants the values again after a flag's edit. By then it has had a receipt."""
        return self.wants_value and not self.pause_s


class CanaryReceipt(Reply):
    """`failed_known` counts the failed visitors that the leader has. `is_due` means that time is up.

    While `is_held`, not every build has accepted the `values`, so nobody may get them. `offered` is the value
    of the report's own key. The next report may have `timings_wanted` timings. Of the visitors who fail, the
    leader counts only those whose numbers are multiples of `sampling`.
    """

    id: int
    percent: float
    failed_known: int
    fleet: int
    is_due: bool = False
    offered: Valued | None = None
    is_held: bool = False
    values: list[Valued] = []
    steps: tuple[float, ...] = ()
    step: int = 1
    by: str = ""
    has_several_keys: bool = False
    timings_wanted: int = 0
    sampling: int = 1


class ProcessReport(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """What a worker says about itself. `id` is random, and lasts as long as the process.

    `declarations` is a digest of the declared `keys`, which are sent only at first and when the leader asks.
    `reads` gives the seconds since a key was last read. `pinned_revision` is that of the oldest request or
    task that is behind. `has_more_problems` means that `overrides`, or `rejected`, was cut short.
    """

    id: ReportedName
    pid: Count
    build: ReportedName
    release: ReportedName
    declarations: ReportedName
    keys: Annotated[list[ReportedKey], Meta(max_length=MAX_TRACKED_KEYS)] | None = None
    pinned_revision: Revision | None = None
    overrides: Annotated[list[ReportedKey], Meta(max_length=MAX_REPORTED_REJECTIONS)] = []
    has_more_problems: bool = False
    reads: Annotated[
        dict[ReportedKey, Annotated[float, Meta(ge=0, le=MAX_TTL_S)]], Meta(max_length=MAX_TRACKED_KEYS)
    ] = {}
    has_left: bool = False


class ReportReceipt(Reply):
    """A worker takes part only in the canaries listed here. It reports again after `pause_s` seconds.

    It reports news sooner, at a random time within `spread_s`. With `wants_all`, the leader does not know the
    worker yet, and needs its keys and all of its reads at once.
    """

    canaries: list[CanaryReceipt]
    pause_s: float
    spread_s: float = 0
    wants_all: bool = False


class SendReport(Request[ReportReceipt]):
    """Report a worker's state, the results of its canaries, and the stored values that it cannot use.

    Applications send this automatically. `worker` is a random name for the process, and `number` counts its
    reports. `rejected` gives a reason for each key, as of `revision`. `may_vanish` means that the process can
    exit normally without a final report.
    """

    route = Route("POST", "reports", ReportReceipt)
    worker: WorkerName
    number: Count
    canaries: Annotated[list[CanaryReport], Meta(max_length=MAX_RUNNING_CANARIES)] = []
    rejected: Annotated[dict[ReportedKey, ReportedText], Meta(max_length=MAX_REPORTED_REJECTIONS)] = {}
    revision: Revision = 0
    may_vanish: bool = False
    host: Annotated[str, Meta(max_length=255)] = ""
    # Release 0.2.0 neither sends it nor understands it.
    process: ProcessReport | None = None


class ListRejections(Read[Rejections]):
    """List the applications that cannot use a stored value. They keep an earlier value, or fail."""

    route = Route("GET", "rejections", Rejections)
    prefix: str = ""
