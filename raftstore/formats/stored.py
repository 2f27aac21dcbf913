"""What an import, an export and a comparison must know of a store's keys."""

from collections.abc import Iterable
from functools import cached_property

from msgspec import UNSET, Raw, UnsetType
from msgspec.structs import replace

from raftstore.formats.syntax.json_text import is_same
from raftstore.model.api.base import Difference
from raftstore.model.api.keys import Item
from raftstore.model.flags.rules import split_as_declared
from raftstore.model.limits import MAX_LOOKUP_KEYS, MAX_PAGE_ITEMS
from raftstore.model.requests import Delete, ListSecrets, LookUpKeys, Put
from raftstore.model.schemas import SchemaSet
from raftstore.store.interface import Store, published_schemas


class StoredKeys:
    """The keys under a prefix at one revision."""

    def __init__(
        self, store: Store, prefix: str, revision: int | None = None, effective: bool = False
    ) -> None:
        self._store, self._prefix = store, prefix
        # Asked before too, since a temporary change may end just after the keys are read. The items'
        # `expires_at` cannot serve, because a page that is read from the history lacks it.
        self.temporary = {item.key: item for item in store.temporary(prefix)}
        page = store.list(prefix, revision=revision, effective=effective)
        self.temporary |= {item.key: item for item in store.temporary(prefix)}
        self.revision, self.items = page.revision, {item.key: item for item in page.items}

    @cached_property
    def schemas(self) -> SchemaSet:
        return published_schemas(self._store, self._prefix)

    @cached_property
    def secrets(self) -> set[str]:
        """Deleted ones too, since they stay secret."""
        marked = self._store.each(ListSecrets(self._prefix, limit=MAX_PAGE_ITEMS))
        return {*marked, *(key for key, item in self.items.items() if item.secret)}

    def look_up_secrecy(self, keys: Iterable[str]) -> None:
        """Adds to `secrets` those of the keys that are not set, and that would be stored as secrets."""
        unset = [key for key in keys if key not in self.items]
        for start in range(0, len(unset), MAX_LOOKUP_KEYS):
            found = self._store.call(LookUpKeys(unset[start : start + MAX_LOOKUP_KEYS]))
            self.secrets.update(found.unset_secrets)

    def lasting(self) -> dict[str, Item]:
        """The items, with the values that their temporary changes will restore."""
        restored = ((key, each.raw) for key, each in self.temporary.items() if each.raw and key in self.items)
        return self.items | {key: replace(self.items[key], raw=raw) for key, raw in restored}

    def is_secret(self, key: str) -> bool:
        return key in self.secrets or self.schemas.of(key).is_secret

    def holds(self, key: str, value: Raw | UnsetType | None) -> bool:
        item = self.items.get(key)
        return bool(item and item.raw and value and is_same(item.raw, value))

    def as_stored(self, key: str, value: Raw) -> Raw:
        """The value as the node would store it."""
        current = bytes(item.raw or b"") if (item := self.items.get(key)) else None
        return Raw(split_as_declared(bytes(value), current, self.schemas.of(key).marks.by))

    def difference(self, op: Put | Delete) -> Difference:
        key, is_put = op.key or "", isinstance(op, Put)
        item = self.items.get(key)
        found = Difference(key=key, op="put" if is_put else "delete", created=item is None)
        if getattr(op, "secret", None) or self.is_secret(key):
            found.secret = True
        else:
            found.raw, found.raw_previous = getattr(op, "value", UNSET), item.raw if item else UNSET
        return found
