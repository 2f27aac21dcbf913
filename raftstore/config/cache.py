"""The last values on disk, for a start without the cluster.

The whole file is encrypted with a key derived from the token. Processes that declare different settings
share it, so a write merges, and each entry carries the revision at which it held.
"""

import fcntl
import hmac
import os
import time
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

from raftstore.config.memory import log
from raftstore.config.options import option

FORMAT = b"raftstore cache 1\n"
NONCE_BYTES = 12


class Saved(Struct):
    """An entry is a revision and the key's JSON text then: None where it was not set."""

    cluster_id: str | None = None
    saved_at: float = 0
    entries: dict[str, tuple[int, bytes | None]] = {}


class Cache:
    def __init__(self, urls: Sequence[str], token: str) -> None:
        def derive(purpose: bytes) -> bytes:
            return hmac.digest(token.strip().encode(), FORMAT + purpose, "sha256")

        directory = Path(option("RAFTSTORE_CACHE_DIR") or _default_directory(urls))
        self.path = directory / f"{derive(b'name').hex()[:16]}.cache"
        self._cipher = AESGCM(derive(b"key"))

    def read(self) -> Saved:
        try:
            sealed = self.path.read_bytes().removeprefix(FORMAT)
            opened = self._cipher.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], FORMAT)
            return msgspec.msgpack.decode(opened, type=Saved)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, InvalidTag, ValueError) as error:
            log.warning("The cache file %s is ignored: %s.", self.path, str(error) or "it is damaged")
        return Saved()

    def write(self, cluster_id: str | None, revision: int, values: dict[str, bytes | None]) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(self.path.with_suffix(".lock"), "wb", opener=_private) as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)  # unlike flock, not inherited by a fork
            saved = self.read()
            if cluster_id and saved.cluster_id != cluster_id:
                saved = Saved(cluster_id)
            saved.saved_at = time.time()
            for key, raw in values.items():
                if key not in saved.entries or saved.entries[key][0] <= revision:
                    saved.entries[key] = revision, raw
            nonce, draft = os.urandom(NONCE_BYTES), self.path.with_suffix(".new")
            with open(draft, "wb", opener=_private) as file:
                file.write(
                    FORMAT + nonce + self._cipher.encrypt(nonce, msgspec.msgpack.encode(saved), FORMAT)
                )
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path)


def _default_directory(urls: Sequence[str]) -> Path:
    """One for each cluster, since a restored copy accepts the same tokens as the original."""
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root, "raftstore", sha256(",".join(sorted(urls)).encode()).hexdigest()[:16])


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
