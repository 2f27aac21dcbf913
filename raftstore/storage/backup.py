"""A backup is a copy of the checkpoint followed by its SHA-256, which SQLite ignores."""

import hashlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from raftstore.state.state import State
from raftstore.storage.checkpoint import IMMUTABLE, copy_database, load_state
from raftstore.storage.errors import Damage, StorageError

DIGEST_BYTES = 32
CHUNK_BYTES = 256 << 10


def open_backup(database: Path) -> tuple[BinaryIO, int]:
    """A file that vanishes when it is closed, and the size of the backup that `backup_chunks` makes of it."""
    with tempfile.TemporaryDirectory(suffix=".partial", dir=database.parent) as scratch:
        copy = Path(scratch, "backup")
        size_bytes = copy_database(database, copy).size_bytes
        return copy.open("rb"), size_bytes + DIGEST_BYTES


def backup_chunks(file: BinaryIO) -> Iterator[bytes]:
    digest = hashlib.sha256()
    with file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
            yield chunk
    yield digest.digest()


def check_digest(path: Path) -> None:
    digest, left = hashlib.sha256(), path.stat().st_size - DIGEST_BYTES
    with path.open("rb") as file:
        while left > 0 and (chunk := file.read(min(left, CHUNK_BYTES))):
            digest.update(chunk)
            left -= len(chunk)
        if file.read() != digest.digest():
            raise StorageError(f"{path} is damaged, cut short or not a raftstore backup. Use another backup.")


def read_backup(path: Path) -> State:
    """Verifies the file, and writes nothing."""
    check_digest(path)
    try:
        return load_state(path, IMMUTABLE)
    except Damage as damage:
        raise StorageError(f"{damage.what}. Use another backup.") from damage
