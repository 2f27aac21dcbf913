"""The state of a key beyond its value, which every page draws with the template `includes/status.html`."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from posixpath import commonpath
from typing import NamedTuple

from cluster_admin.core.locales import show_number
from cluster_admin.core.page import PageRequest
from cluster_admin.display.reports import details_of, rejections_under
from cluster_admin.display.values import label
from cluster_admin.display.wording import from_now, when, who
from raftstore.editing.plans import review_under
from raftstore.editing.rollouts import share
from raftstore.model.api.approvals import DROPPED_STATES, ProposalItem
from raftstore.model.api.details import KeyDetails
from raftstore.model.api.schedules import ScheduledItem
from raftstore.model.protections import Protection
from raftstore.model.schemas import SchemaSet
from raftstore.model.wording import counted

# An author is reminded for this long of a proposal that did not take effect.
REMINDER = timedelta(days=14)


class Status(NamedTuple):
    """One fact about a key. A list shows its `tag`, and the key's own page its `sentence`."""

    tag: str
    sentence: str
    url: str
    tone: str = "rs-timed"
    is_canary: bool = False


def statuses(
    page: PageRequest, keys: Collection[str], schemas: SchemaSet, details: KeyDetails | None = None
) -> dict[str, list[Status]]:
    """It takes the same few requests however many keys there are."""
    if not keys:
        return {}
    scope, found, details = commonpath(list(keys)), defaultdict(list), details or details_of(page, keys)
    for key in keys:
        if (needed := review_under(details.protections, [key])) != Protection():
            tag = "protected" if needed.approvals or needed.rollout else "needs a comment"
            sentence = f"A change needs {needed.describe()}."
            found[key].append(Status(tag, sentence, page.url("protection_changelist"), ""))
    for key, status in (*_proposed(page, details), *_reported(page, scope, schemas), *_timed(page, details)):
        # A rollout has many steps, and the next one stands for them all.
        if key in keys and all((status.tag, status.url) != (each.tag, each.url) for each in found[key]):
            found[key].append(status)
    return found


def notable_proposals(newest_first: list[ProposalItem]) -> Iterator[ProposalItem]:
    """The open ones, and the reader's recent ones that came to nothing and that they have not made again."""
    proposed_since: set[str] = set()
    for item in newest_first:
        is_dropped = item.state in DROPPED_STATES and datetime.now(UTC) - item.at < REMINDER
        if item.state == "open" or (item.is_own and is_dropped and proposed_since.isdisjoint(item.keys)):
            yield item
        if item.is_own:
            proposed_since.update(item.keys)


def is_overdue(item: ScheduledItem) -> bool:
    return item.status == "paused" and item.apply_at <= datetime.now(UTC)


def _proposed(page: PageRequest, details: KeyDetails) -> Iterator[tuple[str, Status]]:
    for item in notable_proposals(details.proposals):
        url, state = page.url("proposal_change", id=item.id), item.state.replace("_", " ")
        if state == "open":
            approvals = f"{len(item.approved_by)} of {counted(item.approvals_needed, 'approval')}"
            status = Status("change proposed", f"{who(item)} has proposed a change. It has {approvals}.", url)
        else:
            sentence = f"Your change did not take effect. {item.reason}"
            status = Status(f"your proposal: {state}", sentence, url, "rs-warn")
        yield from ((key, status) for key in item.keys)


def _reported(page: PageRequest, scope: str, schemas: SchemaSet) -> Iterator[tuple[str, Status]]:
    for canary in page.canaries(scope, state="running"):
        tag = f"canary for {share(canary, show_number)}"
        for new in canary.changes:
            schema = schemas.of(new.key)
            value = "a secret value" if new.secret or schema.is_secret else label(new.raw or b"null", schema)
            url = page.url("canary_change", key=new.key)
            yield new.key, Status(tag, f"{who(canary)} is trying this value: {value}.", url, is_canary=True)
    sentences = defaultdict(list)
    for each in rejections_under(page, scope):
        host = f" on {each.host}" if each.host else ""
        sentences[each.key].append(f"{counted(each.workers, 'worker')} of {each.author}{host}. {each.reason}")
    for key, reasons in sentences.items():
        sentence = f"Some applications cannot use the stored value: {' '.join(reasons)}"
        yield key, Status("value rejected", sentence, page.url("worker_changelist"), "rs-bad")


def _timed(page: PageRequest, details: KeyDetails) -> Iterator[tuple[str, Status]]:
    for back in details.temporary:
        tag = f"temporary, ends {from_now(back.expires_at)}"
        url = page.url("pending_changelist", prefix=back.key)
        yield back.key, Status(tag, f"The previous value is restored on {when(back.expires_at)}.", url)
    for item in sorted(details.scheduled, key=lambda item: item.apply_at):
        planned = f"{who(item)} scheduled a change for {when(item.apply_at)}."
        url = page.url("pending_changelist", prefix=item.key)
        if item.status == "paused":
            fate = "It has missed its time." if is_overdue(item) else "It waits until someone resumes it."
            yield item.key, Status("schedule paused", f"{planned} {fate}", url, "rs-warn")
        elif trouble := item.reason or item.obstacle:
            tag = "schedule failed" if item.status == "failed" else "schedule will fail"
            yield item.key, Status(tag, f"{planned} {trouble}", url, "rs-bad")
        else:
            yield item.key, Status("scheduled", planned, url)
