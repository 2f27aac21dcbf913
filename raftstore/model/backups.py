"""The SHA-256 that ends a backup. Apart from `backup`, so that a client can check one without server code."""

import hashlib
from collections.abc import Iterable, Iterator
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
    with path.open("rb") as file:
        return ends_in_digest(iter(lambda: file.read(CHUNK_BYTES), b""))


def ends_in_digest(chunks: Iterable[bytes]) -> bool:
    digest, tail = hashlib.sha256(), b""
    for chunk in chunks:
        tail += chunk
        digest.update(tail[:-DIGEST_BYTES])
        tail = tail[-DIGEST_BYTES:]
    return tail == digest.digest()
