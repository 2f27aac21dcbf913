"""Keeps a restore from undoing a revocation or any other change to an account, whichever backup it uses.

Each account that has changed has one file beside the backups, with what it now is, or nil if it is gone.
"""

import asyncio
from contextlib import suppress

import msgspec

from raftstore.model.errors import Unavailable
from raftstore.node.backups.location import Location
from raftstore.state.accounts import ACCOUNTS, AccountRecord, SetAccount
from raftstore.state.state import State

WAIT_S = 2


async def record(location: Location, state: State, name: str, created: int) -> None:
    """If the location fails, the next backup has the change. The status is degraded until there is one."""
    content = msgspec.msgpack.encode(state[ACCOUNTS].get(name))
    with suppress(Unavailable, TimeoutError):
        await asyncio.wait_for(location.put(f"{_folder(state)}/{created}", content), WAIT_S)


async def since(location: Location, backup: State) -> list[SetAccount]:
    """What has become of the backup's accounts since it was made."""
    paths, changes = set(await location.paths(_folder(backup))), []
    for name, old in backup[ACCOUNTS].items():
        if (path := f"{_folder(backup)}/{old.created}") in paths:
            try:
                new = msgspec.msgpack.decode(await location.get(path), type=AccountRecord | None)
            except msgspec.DecodeError:  # nobody knows what the account may still do
                new = None
            if new is None or new.stamp > old.stamp:
                verb = "update" if new else "revoke" if name.startswith("token:") else "delete"
                changes.append(SetAccount(name, new, old.stamp, verb))
    return changes


def _folder(state: State) -> str:
    return f"{state.summary.cluster_id}/accounts"
