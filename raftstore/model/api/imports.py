"""The requests and replies of what imports remember, so that the next one can tell who changed a key."""

from typing import Annotated

from msgspec import Meta

from raftstore.model.api.base import Paged, Reply, Route, Write

# The fingerprint of a key that the file does not have.
NOT_IN_FILE = ""
# By key, a hash of the file's value. With None, the key is forgotten.
Fingerprints = dict[str, Annotated[str, Meta(max_length=64)] | None]
# Tells one file from another, such as a hash of its name.
FileId = Annotated[str, Meta(max_length=16)]


class ImportedItem(Reply, gc=False):
    """What the last import knew of a key.

    `fingerprint` is null for a secret that the reader may not see. `revision` is the one at which the key
    held the file's value, and `since` is the cluster's revision when an import first saw the key.
    """

    key: str
    fingerprint: str | None
    revision: int
    since: int
    file_id: str


class ImportedPage(Reply):
    items: list[ImportedItem]
    next: str | None


class Recorded(Reply):
    keys: int


class ListImported(Paged[ImportedPage]):
    """List the keys that imports have seen, deleted ones included.

    Each is as the file `file_id` left it, if that is remembered, and otherwise as the last import did.
    """

    route = Route("GET", "imported", ImportedPage)
    prefix: str = ""
    file_id: FileId = ""


class RecordImport(Write[Recorded]):
    """Record the fingerprints of an import that changes no value. It makes no revision.

    Keys that the caller may not write are left out.
    """

    route = Route("POST", "imported", Recorded)
    imported: Fingerprints
    file_id: FileId = ""
