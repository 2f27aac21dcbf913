"""What timers will do, in order of time, for the template `includes/upcoming.html`."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from heapq import merge
from itertools import islice
from typing import Any, Literal

from cluster_admin.core.page import PAGE_ROWS, PageRequest
from cluster_admin.display.changes import ShownChange, show_change
from cluster_admin.display.reports import details_of
from cluster_admin.display.status import is_overdue, statuses
from raftstore.editing.plans import find_key
from raftstore.editing.secrets import difference
from raftstore.model.api.keys import Item, LookUpKeys
from raftstore.model.api.schedules import ListScheduled, ListTemporary, ScheduledItem, TemporaryItem
from raftstore.model.limits import MAX_KEYS_PER_REVISION, MAX_PAGE_ITEMS
from raftstore.model.schemas import SchemaSet
from raftstore.model.times import show_duration
from raftstore.store.interface import schemas_of


@dataclass
class Upcoming:
    """A scheduled change, or the end of a temporary one."""

    page: PageRequest
    item: ScheduledItem | TemporaryItem
    schemas: SchemaSet
    is_excerpt: bool
    # Its key, if that has been read already.
    known: Item | None
    # The pending change whose value the key will hold by then, if it is not the current one.
    earlier: "ScheduledItem | TemporaryItem | None" = None

    @property
    def status(self) -> Literal["temporary", "pending", "paused", "failed"]:
        return "temporary" if isinstance(self.item, TemporaryItem) else self.item.status

    @property
    def at(self) -> datetime:
        return _time_of(self.item)

    @property
    def trouble(self) -> str:
        """Why it has failed, or why it will as things stand."""
        if not isinstance(self.item, ScheduledItem):
            return ""
        return (
            self.item.reason or self.item.obstacle or ("Resume it, or cancel it." if self.is_overdue else "")
        )

    @property
    def is_overdue(self) -> bool:
        return isinstance(self.item, ScheduledItem) and is_overdue(self.item)

    @property
    def lasts(self) -> str:
        ttl = getattr(self.item, "ttl", None)
        return show_duration(timedelta(seconds=ttl)) if ttl else ""

    @property
    def may_write(self) -> bool:
        return self.page.rights.may_write(self.item.key)

    @cached_property
    def current(self) -> Item | None:
        return self.known or find_key(self.page, self.item.key)

    @cached_property
    def change(self) -> ShownChange:
        change = difference(self.earlier or self.current, self.item)
        return show_change(change, self.schemas.of(self.item.key), is_excerpt=self.is_excerpt)


def _time_of(item: ScheduledItem | TemporaryItem) -> datetime:
    return item.expires_at if isinstance(item, TemporaryItem) else item.apply_at


def about_key(page: PageRequest, key: str, schemas: SchemaSet) -> dict[str, Any]:
    """What a key's own page shows around its editor. It links to the pending changes that do not fit."""
    details, upcoming = details_of(page, [key]), upcoming_changes(page, key, PAGE_ROWS + 1, is_exact=True)
    return {
        "read": details.reads.get(key),
        "key_status": statuses(page, [key], schemas, details)[key],
        "upcoming": upcoming[:PAGE_ROWS],
        "more_upcoming": upcoming[PAGE_ROWS:],
        "may_write": page.rights.may_write(key),
    }


def upcoming_changes(
    page: PageRequest,
    prefix: str,
    limit: int = MAX_PAGE_ITEMS,
    *,
    is_excerpt: bool = False,
    is_exact: bool = False,
) -> list[Upcoming]:
    """The first ones. An excerpt leaves out those that have failed, and `is_exact` the keys below."""
    size = min(limit, MAX_PAGE_ITEMS)
    temporary = page.each(ListTemporary(prefix, soonest=True, limit=size))
    scheduled = page.each(ListScheduled(prefix, True, "waiting" if is_excerpt else None, limit=size))
    in_order = merge(temporary, scheduled, key=_time_of)
    items = list(islice((item for item in in_order if item.key == prefix or not is_exact), limit))
    keys = list(dict.fromkeys(item.key for item in items[::-1]))
    schemas = schemas_of(page, keys[:MAX_KEYS_PER_REVISION])
    # A list draws only the last of them.
    known = {each.key: each for each in page.call(LookUpKeys(keys[: PAGE_ROWS + 1])).items} if keys else {}
    found = [Upcoming(page, item, schemas, is_excerpt, known.get(item.key)) for item in items]
    latest: dict[str, ScheduledItem | TemporaryItem] = {}
    for each in found:
        if not (each.status == "failed" or getattr(each.item, "edit", None)):
            each.earlier = latest.get(each.item.key)
        if not (each.trouble or each.lasts or each.status == "paused"):
            latest[each.item.key] = each.item
    return found
