"""Reads the declared keys from a cluster, and no others."""

import time
from collections.abc import Collection
from typing import NamedTuple

from raftstore.config.fields import Field, ParsedValue
from raftstore.config.mirror.position import ClusterIdentity, ClusterPosition
from raftstore.model.api.accounts import Identity
from raftstore.model.api.base import Consistency
from raftstore.model.api.keys import Item
from raftstore.model.keys import outermost, overlap
from raftstore.model.limits import MAX_LOOKUP_KEYS, MAX_PREFIXES
from raftstore.model.requests import LookUpKeys
from raftstore.model.rights import Rights
from raftstore.store.interface import Store


class LoadedValues(NamedTuple):
    """Fields at one revision. `confirmed_at` is the `time.monotonic()` when a quorum last stood behind it."""

    position: ClusterPosition
    values: dict[Field, ParsedValue]
    confirmed_at: float | None = None
    rights: Rights = Rights()


def position_of(me: Identity, revision: int) -> ClusterPosition:
    cluster = ClusterIdentity(me.cluster_id, me.label, tuple(me.ancestors))
    return ClusterPosition(cluster, revision, me.unconfirmed_restores)


def prefixes_to_watch(fields: Collection[Field], rights: Rights) -> list[str]:
    """No more than one watch takes: past that, their parents stand in for them."""
    prefixes = overlap({field.prefix for field in fields}, rights.readable)
    while len(prefixes) > MAX_PREFIXES:
        depth = max(prefix.count("/") for prefix in prefixes)
        prefixes = outermost("/".join(prefix.split("/")[:depth]) for prefix in prefixes)
    return prefixes


def load(
    store: Store,
    fields: Collection[Field],
    *,
    revision: int | None = None,
    consistency: Consistency = "linearizable",
) -> LoadedValues:
    """Every field, now or as of the revision. That takes one request, unless they do not fit into one."""
    keys = sorted({field.key for field in fields})
    found: dict[str, Item] = {}
    confirmed_at = None if consistency == "local" else time.monotonic()
    while True:
        batch = keys[:MAX_LOOKUP_KEYS]
        request = LookUpKeys(batch, revision, consistency=consistency, min_revision=revision or 0)
        reply = store.call(request)
        found |= {item.key: item for item in reply.items}
        revision, keys = reply.revision, keys[batch.index(reply.next) + 1 if reply.next else len(batch) :]
        if not keys:
            break
        consistency = "local"  # the revision is settled, so the rest needs no quorum
    me = reply.me
    # The reply leaves out what the token may not read, which must not pass for "not set".
    values = {
        field: field.parse_item(found.get(field.key))
        if me.rights.may_read(field.key)
        else ParsedValue(error=f"The token does not have permission to read {field.key!r}.")
        for field in fields
    }
    return LoadedValues(position_of(me, revision), values, confirmed_at, me.rights)
