"""Drives Raft, storage and state, and reaches clock, network and disk only through a `Host`.

That is what lets the simulator run this very code.
"""
