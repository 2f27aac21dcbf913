"""The requests and replies of canaries. `PutKey` or `Txn` starts one."""

from itertools import pairwise
from typing import Annotated, Literal

from msgspec import Meta, Struct

from raftstore.model.api.base import Done, Moment, Paged, Read, Reply, Reviewable, Revision, Route, Valued
from raftstore.model.api.reports import SideCounts, StepCounts
from raftstore.model.errors import Invalid
from raftstore.model.limits import MAX_CANARY_S, MAX_CANARY_STEPS, MAX_NAME_CHARS, MAX_REVISION, MAX_SLOWDOWN

CanaryState = Literal["running", "rolled_back", "promoted", "inconclusive"]
# It is below 100, because the new value is compared with the other visitors' results.
Share = Annotated[float, Meta(ge=0.01, lt=100)]
DEFAULT_MAX_SLOWDOWN = 2.0


class CanaryOptions(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Give rising percentages as `steps`, or one `percent`. The default is one step of 10.

    `seconds` is for each step, and `min_requests` for all of them together. `by` is the attribute that
    decides who gets the new values. By default it is the one that a flag declares, or else the visitor.
    """

    percent: Share | None = None
    seconds: Annotated[float, Meta(ge=1, le=MAX_CANARY_S)] = 600
    min_requests: Annotated[int, Meta(ge=1, le=MAX_REVISION)] = 100
    steps: tuple[Share, ...] = ()
    by: Annotated[str, Meta(max_length=MAX_NAME_CHARS)] = ""
    max_slowdown: Annotated[float, Meta(gt=1, le=MAX_SLOWDOWN)] = DEFAULT_MAX_SLOWDOWN

    @property
    def percents(self) -> tuple[float, ...]:
        """Of each step, however they were given."""
        return tuple(self.steps) or (self.percent or 10.0,)

    def check(self) -> None:
        if self.steps and self.percent is not None:
            raise Invalid("Give a canary either `percent` or `steps`, not both.")
        if not 1 < self.max_slowdown <= MAX_SLOWDOWN:
            raise Invalid(
                f"The slowdown that is allowed must be above 1, and at most {MAX_SLOWDOWN:,}. With 2, the "
                "canary ends if requests take twice as long."
            )
        if len(self.steps) > MAX_CANARY_STEPS:
            raise Invalid(f"A rollout can have at most {MAX_CANARY_STEPS} steps.")
        if any(share >= following for share, following in pairwise(self.steps)):
            raise Invalid("Each step of a rollout must be larger than the one before, as in 1, 10, 50.")
        if self.seconds * len(self.steps) > MAX_CANARY_S:
            raise Invalid(
                f"The steps of a rollout can last at most {MAX_CANARY_S // 86_400} days in total. "
                "Use fewer or shorter steps."
            )


class CanaryItem(Valued, kw_only=True):
    """A canary and its results so far.

    `keys` are those of its keys that the caller may read, and `changes` has their new values. `key` and
    `value` repeat one of them. `step` counts from 1, and `percent` is that step's. `by` is "id" if it is
    split by visitor. While it runs, `ends_at` is the earliest time at which its last step can end.

    `reason` says why it ended, and `revision` is the revision that promoted it. If `needs_approval` is true,
    it cannot be promoted automatically. `waits_for` says what holds up a running one, if anything does.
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
    results: tuple[StepCounts, ...] = ()
    waits_for: str = ""
    author: str
    on_behalf_of: str = ""
    comment: str
    started_at: Moment
    ends_at: Moment
    steps: list[float]
    step: int
    step_ends_at: Moment
    keys: list[str]
    changes: list[Valued]
    by: str
    max_slowdown: float
    needs_approval: bool = False
    revision: int | None = None


class CanaryPage(Reply):
    items: list[CanaryItem]
    next: str | None


class ListCanaries(Paged[CanaryPage]):
    """List the most recent canary of each key. A canary of several keys is listed once."""

    route = Route("GET", "canaries", CanaryPage)
    prefix: str = ""
    state: CanaryState | None = None


class GetCanary(Read[CanaryItem]):
    """Read a key's most recent canary."""

    route = Route("GET", "canaries/{key}", CanaryItem)
    key: str = ""


class EndCanary(Reviewable[Done]):
    """Roll back a running canary, for all of its keys. With `keep`, promote it immediately instead.

    With `if_id`, the request fails unless the key's canary has that id.
    """

    route = Route("DELETE", "canaries/{key}", Done)
    key: str = ""
    keep: bool = False
    if_id: Revision | None = None
