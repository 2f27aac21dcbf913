"""What a process starts from without a quorum: the newest of what it holds, a survivor and the cache."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from raftstore.client import Client, StoreError
from raftstore.config.cache import Saved
from raftstore.config.fields import Field, Version
from raftstore.config.loading import load
from raftstore.config.memory import Source
from raftstore.model.requests import ListKeys, WhoAmI

# For all nodes together, when none of them answers.
SURVIVORS_S = 1.5


class Known(NamedTuple):
    """What a field held at a revision, and the `time.monotonic()` at which a node said so."""

    revision: int
    version: Version
    source: Source
    contact_at: float


def from_survivors(
    connect: Callable[[Sequence[str], float], Client], urls: Sequence[str], fields: Collection[Field]
) -> dict[Field, Known]:
    """The state of the node that is furthest along."""
    known: dict[Field, Known] = {}
    best = -1
    for url in urls:
        with suppress(StoreError), connect([url], SURVIVORS_S / len(urls)) as node:
            rights = node.call(WhoAmI(consistency="local")).rights
            if (revision := node.call(ListKeys(limit=1, consistency="local")).revision) > best:
                versions, now = load(node, fields, rights, revision), time.monotonic()
                known = {field: Known(revision, versions[field], "survivor", now) for field in fields}
                best = revision
    return known


def from_cache(saved: Saved, fields: Collection[Field]) -> dict[Field, Known]:
    known = {}
    contact_at = time.monotonic() - max(time.time() - saved.saved_at, 0)
    for field in fields:
        if field.key in saved.entries:
            revision, raw = saved.entries[field.key]
            version = field.default if raw is None else field.parse(raw, is_secret=True)
            known[field] = Known(revision, version, "cache", contact_at)
    return known


def newest(held_revision: int | None, *offers: dict[Field, Known]) -> dict[Field, Known]:
    """Leaves out what is no newer than the values in memory. Of equals, the earlier offer wins."""
    chosen: dict[Field, Known] = {}
    for offer in offers:
        for field, known in offer.items():
            is_news = field.stored is None or known.revision > (held_revision or 0)
            if is_news and (field not in chosen or known.revision > chosen[field].revision):
                chosen[field] = known
    return chosen
