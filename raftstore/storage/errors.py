"""Why stored data cannot be used."""

from raftstore.model.errors import StoreError


class StorageError(StoreError):
    """The message names the file and the next step."""


class Damage(StorageError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what}. Replace this node: remove it with raft_member, then run raft_join with an empty "
            "directory. If no quorum is left, use raft_restore or raft_recover."
        )
        self.what = what


def check_version(name: object, found: int, known: int) -> None:
    if found > known:
        raise StorageError(f"{name} has format {found}, and this release knows {known}. Upgrade raftstore.")
