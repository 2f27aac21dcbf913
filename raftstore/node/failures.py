"""Why a node stops by itself."""

import sqlite3

from raftstore.storage.errors import StorageError


class Retired(Exception):
    """This node must never run again as the member that it was."""

    def __init__(self, reason: str, *, is_removed: bool = False) -> None:
        super().__init__(reason)
        self.is_removed = is_removed


def describe_failure(failure: Exception) -> str:
    if isinstance(failure, OSError | sqlite3.Error | StorageError):
        return f"its storage failed: {failure}"
    return str(failure) if isinstance(failure, Retired) else f"of an internal error: {failure!r}"
