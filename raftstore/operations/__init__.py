"""One function for each request of `raftstore.model.requests`. Importing a module registers its own."""

from raftstore.operations import accounts, cluster, history, reads, schemas, timers, watch, writes
from raftstore.operations.attempt import OPERATIONS

__all__ = ["OPERATIONS", "accounts", "cluster", "history", "reads", "schemas", "timers", "watch", "writes"]
