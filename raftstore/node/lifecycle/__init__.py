"""How a data directory gets a node: by founding a cluster, joining one, restoring or recovering."""
