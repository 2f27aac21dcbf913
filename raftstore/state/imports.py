"""What the last import's file said of each key. The next import compares both sides with this base."""

from collections.abc import Iterable
from itertools import takewhile
from typing import ClassVar

from msgspec import Struct
from msgspec.structs import replace

from raftstore.model.facts import fact
from raftstore.model.limits import MAX_OVERRIDDEN_FILES, MAX_SPARE_IMPORT_RECORDS
from raftstore.state.actions import Action
from raftstore.state.documents import KeyOp, Signature
from raftstore.state.state import State, Table


class ImportBase(Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    """As `ImportedItem`. The fingerprint is encrypted, since a plain hash would confirm a guessed secret."""

    fingerprint: bytes
    revision: int
    since: int
    file_id: str = ""
    # The bases of the files that this one has overridden, oldest first.
    overridden: tuple["ImportBase", ...] = ()

    def of_file(self, file_id: str) -> "ImportBase":
        return next((base for base in self.overridden if base.file_id == file_id), self)

    def overridden_by(self, file_id: str) -> tuple["ImportBase", ...]:
        """A file that is recorded again has caught up with those that came after it, so they are dropped."""
        bases = [*self.overridden, replace(self, overridden=())]
        return tuple(takewhile(lambda base: base.file_id != file_id, bases))[-MAX_OVERRIDDEN_FILES:]


IMPORTED = Table("imported", ImportBase)
# By key. With None, the key is forgotten.
ImportBases = dict[str, ImportBase | None]


class RecordBases(Action, frozen=True, tag="RecordBases"):
    since_version: ClassVar[int] = 3

    imported: ImportBases

    def apply(self, state: State, index: int, by: Signature) -> None:
        record(state, self.imported)
        keys = list(self.imported)
        others = fact("keys.others", count=len(keys) - 1) if len(keys) > 1 else None
        state.audit(by, "import.record", keys[0], others, keys)


def record(state: State, imported: ImportBases, written: Iterable[KeyOp] = ()) -> None:
    """Call it once the import has taken effect, with the operations of the revision that it has just made."""
    bases, revisions = state[IMPORTED], {op.key: state.summary.revision for op in written}
    for key, base in imported.items():
        if base and key in revisions:
            base = replace(base, revision=revisions[key])
        # An import that has waited must not replace what a later one recorded.
        if not (base and key in bases and bases[key].revision > base.revision):
            state.set(IMPORTED, key, base)
    _forget_oldest_deleted(state)


def _forget_oldest_deleted(state: State) -> None:
    """A deleted key's base keeps the next import from bringing it back, so a compaction must not drop it."""
    bases, present = state[IMPORTED], state.keys.records
    if (excess := len(bases) - len(present) - MAX_SPARE_IMPORT_RECORDS) > 0:
        deleted = sorted((base.revision, key) for key, base in bases.items() if key not in present)
        for _, key in deleted[:excess]:
            state.set(IMPORTED, key, None)
