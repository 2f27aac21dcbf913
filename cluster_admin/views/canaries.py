"""Canaries: each key's last one, and one of them live."""

from typing import Any

from django.http import HttpResponse

from cluster_admin.core.locales import show_number
from cluster_admin.core.page import PageRequest
from cluster_admin.display.changes import ShownChange, show_change
from cluster_admin.display.charts import step_charts
from cluster_admin.display.status import statuses
from cluster_admin.views.review import Plan, confirm
from raftstore.editing.plans import find_key
from raftstore.editing.rollouts import progress
from raftstore.editing.secrets import difference
from raftstore.model import errors
from raftstore.model.api.canaries import CanaryItem, EndCanary, ListCanaries
from raftstore.model.api.keys import LookUpKeys
from raftstore.model.wording import some_of
from raftstore.store.interface import published_schemas, schemas_of

TITLE_KEYS = 3


def index(page: PageRequest) -> HttpResponse:
    """Those that run come first."""
    running = [] if page.param("after") else list(page.canaries(state="running"))
    found = page.rows_of(ListCanaries())
    items = running + [item for item in found.items if item.state != "running"]
    return page.render("canaries", "Canaries", items=items, following=found.next)


def watch(page: PageRequest) -> HttpResponse:
    key = page.param("key")
    status = statuses(page, [key], published_schemas(page, key))[key]
    own_url = page.url("canary_change", key=key)
    figures, others = _figures(page), [each for each in status if each.url != own_url]
    return page.render("canary", some_of(figures["item"].keys, TITLE_KEYS), **figures, key_status=others)


def live(page: PageRequest) -> HttpResponse:
    """The part of the page that its script fetches anew each second."""
    return page.render("canary_live", page.param("key"), **_figures(page))


def end(page: PageRequest) -> HttpResponse:
    key, keep = page.param("key"), bool(page.param("keep"))

    def plan() -> Plan:
        item = page.canary(key)
        if (item.state, item.id) != ("running", page.revision("id")):
            raise errors.NotFound("That canary has already ended.")
        request, changes = EndCanary(key, keep, item.id), _changes(page, item)
        if keep:
            note = "Everyone gets the new value now, without waiting for the result:"
            return Plan("Promote this canary now?", request, "Promote now", [note], changes)
        note = "Everyone gets the old value again. This change is not made:"
        return Plan("Roll back this canary?", request, "Roll back", [note], changes, is_dangerous=True)

    outcome = "Everyone now gets the change." if keep else "The change is rolled back."
    return confirm(page, plan, lambda _: outcome, page.url("canary_change", key=key))


def _figures(page: PageRequest) -> dict[str, Any]:
    item = page.canary(key := page.param("key"))
    steps = [f"{show_number(f'{percent:g}')}%" for percent in item.steps]
    rows = [
        (step, name, side, f"{side.failures / side.requests:.1%}" if side.requests else "–")
        for step, counts in zip(steps, item.results, strict=False)
        for name, side in (("New", counts.new), ("Old", counts.old))
    ]
    schemas = schemas_of(page, item.keys)
    is_running = item.state == "running"
    return {
        "item": item,
        "progress": progress(item, show_number),
        "steps": steps,
        "rows": rows,
        "charts": step_charts(item),
        # Only a leader has the counts of a canary that is running.
        "has_counts": not is_running or page.connection.has_quorum,
        "is_current": item.revision and (now := find_key(page, key)) and now.revision == item.revision,
        "good": max(item.new.requests - item.new.failures, 0),
        "changes": _changes(page, item) if is_running else [],
        "tried": [(new, schemas.of(new.key)) for new in item.changes if new.raw and not new.secret],
        "may_write": all(map(page.rights.may_write, item.keys)),
    }


def _changes(page: PageRequest, item: CanaryItem) -> list[ShownChange]:
    schemas = schemas_of(page, item.keys)
    current = {each.key: each for each in page.call(LookUpKeys(item.keys)).items}
    return [show_change(difference(current.get(new.key), new), schemas.of(new.key)) for new in item.changes]
