"""Commands and the deterministic state machine. Imports `raft` and `model`.

Applying reads no clock or disk, and neither validates nor decrypts: all that is done before proposing.
"""

# Of commands, documents and the tables that hold them. Data of a later version is refused.
FORMAT_VERSION = 1
