"""The `Store` over HTTP. Imports only `model`."""

from raftstore.client.client import Client
from raftstore.client.watching import Watch
from raftstore.model.errors import (
    Compacted,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    OutcomeUnknown,
    Overloaded,
    QuotaExceeded,
    SchemaViolation,
    StoreError,
    TooLarge,
    Unauthenticated,
    Unavailable,
)

__all__ = [
    "Client",
    "Compacted",
    "Conflict",
    "Forbidden",
    "Invalid",
    "NotFound",
    "OutcomeUnknown",
    "Overloaded",
    "QuotaExceeded",
    "SchemaViolation",
    "StoreError",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "Watch",
]
