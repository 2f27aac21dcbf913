"""The SHA-256 that ends a backup. Apart from `backup`, so that a client can check one without server code."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

DIGEST_BYTES = 32
CHUNK_BYTES = 256 << 10


def with_digest(file: BinaryIO) -> Iterator[bytes]:
    digest = hashlib.sha256()
    with file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
            yield chunk
    yield digest.digest()


def is_whole(path: Path) -> bool:
    digest, left = hashlib.sha256(), path.stat().st_size - DIGEST_BYTES
    with path.open("rb") as file:
        while left > 0 and (chunk := file.read(min(left, CHUNK_BYTES))):
            digest.update(chunk)
            left -= len(chunk)
        return file.read(DIGEST_BYTES + 1) == digest.digest()
