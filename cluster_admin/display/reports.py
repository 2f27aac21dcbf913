"""What other pages say from workers' reports: canaries, rejected values, reads, and who has a change."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from django.contrib import messages
from django.utils.html import format_html

from cluster_admin.core.locales import show_number
from cluster_admin.core.page import TRANSIENT_ERRORS, PageRequest
from raftstore.config.mirror.memory import current_pin, memory
from raftstore.editing.rollouts import share
from raftstore.editing.workers import lagging, wait_until_in_effect
from raftstore.model.api.details import KeyDetails, LookUpDetails
from raftstore.model.api.reports import Rejection
from raftstore.model.errors import StoreError, UpgradePending

# Healthy workers report a change well within this time.
SAVE_WAIT_S = 1.5


def reports_under(page: PageRequest, prefix: str) -> dict[str, Any]:
    return {
        "running": [(each, share(each, show_number)) for each in page.canaries(prefix, state="running")],
        "rejections": rejections_under(page, prefix),
    }


def rejections_under(page: PageRequest, prefix: str) -> list[Rejection]:
    """Only a leader knows of them, and a page is still of use without them."""
    with suppress(*TRANSIENT_ERRORS, UpgradePending):
        return list(page.rejections(prefix)) if page.connection.has_quorum else []
    return []


def details_of(page: PageRequest, keys: Collection[str]) -> KeyDetails:
    return page.call(LookUpDetails(list(keys)))


def announce_effect(page: PageRequest, revision: int) -> None:
    """Adds a message about the workers that have a saved change. It is saved, whatever goes wrong here."""
    # In a project's admin, this very request would be one that is pinned to an earlier revision.
    memory.release(current_pin.get())
    with suppress(StoreError):
        found = wait_until_in_effect(page, [revision], SAVE_WAIT_S)
        if not found.in_effect:
            text = " ".join([found.sentence, *lagging(found)])
            url = page.url("worker_changelist", revision=revision)
            messages.warning(page.request, format_html('{} <a href="{}">Check again</a>.', text, url))
        elif found.total or found.has_unknown:
            messages.success(page.request, found.sentence)
