"""One function for each request of `raftstore.model.requests`. Importing a module registers its own."""

from raftstore.api.call import OPERATIONS
from raftstore.api.operations import accounts, cluster, history, reads, schemas, timers, watch, writes

__all__ = ["OPERATIONS", "accounts", "cluster", "history", "reads", "schemas", "timers", "watch", "writes"]
