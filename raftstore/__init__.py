"""A replicated configuration store. Applications use `raftstore.config`, scripts `raftstore.client`."""
