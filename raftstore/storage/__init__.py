"""The data directory: the WAL, the SQLite checkpoint with its history, and backups.

Imports `state`, `raft` and `model`. Everything here blocks, so none of it runs on the Raft thread.
"""
