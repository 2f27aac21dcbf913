"""Reads the declared keys from a cluster, and as few others as it can."""

from bisect import bisect_right
from collections.abc import Collection, Iterator

from raftstore.config.fields import Field, Version
from raftstore.model.keys import is_under, outermost, overlap
from raftstore.model.limits import MAX_PREFIXES
from raftstore.model.replies import Item
from raftstore.model.requests import ListKeys
from raftstore.model.rights import Rights
from raftstore.model.store import Store


def prefixes_to_follow(fields: Collection[Field], rights: Rights) -> list[str]:
    """No more than one watch takes: past that, their parents stand in for them."""
    prefixes = overlap({field.prefix for field in fields}, rights.readable)
    while len(prefixes) > MAX_PREFIXES:
        depth = max(prefix.count("/") for prefix in prefixes)
        prefixes = outermost("/".join(prefix.split("/")[:depth]) for prefix in prefixes)
    return prefixes


def load(store: Store, fields: Collection[Field], rights: Rights, revision: int) -> dict[Field, Version]:
    """Every field as of the revision. That needs no quorum."""
    keys = sorted({field.key for field in fields})
    found = {
        item.key: item
        for prefix in prefixes_to_follow(fields, rights)
        for item in _items(store, prefix, [key for key in keys if is_under(key, prefix)], revision)
    }
    # A list leaves out what the token may not read, which must not pass for "not set".
    return {
        field: field.judge(found.get(field.key))
        if rights.may_read(field.key)
        else Version(error=f"The token may not read {field.key!r}. Use one that may.")
        for field in fields
    }


def _items(store: Store, prefix: str, keys: list[str], revision: int) -> Iterator[Item]:
    """Each page starts just before the next of the sorted keys."""
    wanted, after = set(keys), ""
    while (position := bisect_right(keys, after)) < len(keys):
        key = keys[position]
        after = max(after, key[:-1] + chr(ord(key[-1]) - 1) + "\uffff")
        page = store.call(ListKeys(prefix, revision, after=after, consistency="local", min_revision=revision))
        yield from (item for item in page.items if item.key in wanted)
        if page.next is None:
            return
        after = page.next
