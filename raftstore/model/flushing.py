"""Makes what was written survive a power cut: a node's files, and a backup that a client saves."""

import os
import sys
from pathlib import Path


def flush(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # On macOS, fsync stops at the drive's cache.
        if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
            fcntl.fcntl(descriptor, full_sync)
            return
    os.fsync(descriptor)


def flush_path(path: Path) -> None:
    if sys.platform == "win32":  # it cannot open a directory
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)
