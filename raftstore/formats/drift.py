"""Tells who changed a key since the last import: the file, someone else, or both."""

from hashlib import sha256
from pathlib import PurePath
from typing import Literal

from msgspec import Raw

from raftstore.formats.syntax.json_text import respelled
from raftstore.model.api.imports import NOT_IN_FILE, ListImported
from raftstore.model.api.keys import Item
from raftstore.model.limits import MAX_PAGE_ITEMS
from raftstore.store.interface import Store

# Who has changed a key that differs from the file. A secret that the caller may not see is `unknown`: the
# store has changed, and the file may have.
Changed = Literal["file", "store", "both", "unknown"]
HASH_CHARS = 32


def fingerprint(*forms: Raw) -> str:
    """A hash of a value, followed by one of what the file wrote for it, if that differs.

    The conversion depends on the key's current value, so the first alone could change with the store.
    """
    return "".join(dict.fromkeys(sha256(respelled(form)).hexdigest()[:HASH_CHARS] for form in forms))


class LastImport:
    """What imports have recorded under a prefix, for a plan of the file `name` that is made at `revision`."""

    def __init__(self, store: Store, prefix: str, revision: int, name: str) -> None:
        # Without the directory, which differs from one checkout to the next.
        self.file_id = sha256(PurePath(name).name.encode(errors="replace")).hexdigest()[:8]
        found = store.each(ListImported(prefix, self.file_id, limit=MAX_PAGE_ITEMS))
        self.bases = {base.key: base for base in found}
        self._is_file_known = any(base.file_id == self.file_id for base in self.bases.values())
        self._revision = revision
        self._first_revision = min((base.since for base in self.bases.values()), default=revision)

    def who_changed(self, key: str, in_file: str, item: Item | None, as_edit: Raw | None) -> Changed:
        """`in_file` is the fingerprint of the file's value. `as_edit` is the part of a flag that it edits."""
        if (base := self.bases.get(key)) is None:
            was_added = in_file == NOT_IN_FILE and item and item.revision > self._first_revision
            return "store" if was_added else "file"
        in_store = NOT_IN_FILE if item is None else fingerprint(item.raw) if item.raw else None
        # A later import has written it, or this one only makes it secret or permanent.
        if base.revision > self._revision or in_store == in_file[:HASH_CHARS]:
            return "file"
        if in_file == NOT_IN_FILE and self._is_file_known and base.file_id != self.file_id:
            return "store"  # another file has added it
        if base.fingerprint is None:
            return "file" if item and item.revision == base.revision else "unknown"
        value, written = base.fingerprint[:HASH_CHARS], base.fingerprint[-HASH_CHARS:]
        if in_store == value or (as_edit and fingerprint(as_edit) == written):
            return "file"
        is_file_same = value == in_file[:HASH_CHARS] or written == in_file[-HASH_CHARS:]
        return "store" if is_file_same else "both"

    def knows(self, item: Item, in_file: str) -> bool:
        """Whether recording the key would add nothing."""
        base = self.bases.get(item.key)
        recorded = base and (base.file_id, base.fingerprint, base.revision)
        return recorded == (self.file_id, in_file, item.revision)
