"""A backup is a copy of the checkpoint followed by its SHA-256, which SQLite ignores."""

import tempfile
from pathlib import Path
from typing import BinaryIO

from raftstore.model.backups import DIGEST_BYTES, is_whole
from raftstore.state.state import State
from raftstore.storage.checkpoint import IMMUTABLE, copy_database, load_state
from raftstore.storage.errors import Damage, StorageError


def open_backup(database: Path) -> tuple[BinaryIO, int]:
    """A file that vanishes when it is closed, and the size of the backup that `with_digest` makes of it."""
    with tempfile.TemporaryDirectory(suffix=".partial", dir=database.parent) as scratch:
        copy = Path(scratch, "backup")
        size_bytes = copy_database(database, copy).size_bytes
        return copy.open("rb"), size_bytes + DIGEST_BYTES


def read_backup(path: Path) -> State:
    """Verifies the file, and writes nothing."""
    if not is_whole(path):
        raise StorageError(f"{path} is damaged, cut short or not a raftstore backup. Use another backup.")
    try:
        return load_state(path, IMMUTABLE)
    except Damage as damage:
        raise StorageError(f"{damage.what}. Use another backup.") from damage
