"""The subcommands of `raft_config`.

Each module has `add_to(subcommands)`, which declares its subcommands, and one function for each, which takes
the store, the parsed arguments and the `Output`. A failure is a `StoreError` or a `CommandError`.
"""
