"""Keeps a restore from undoing a revocation or any other change to an account, whichever backup it uses.

Each account that has changed has one file beside the backups, with what it now is, or nil if it is gone.
"""

import asyncio
import logging
from posixpath import basename

import msgspec

from raftstore.model.errors import Unavailable
from raftstore.node.backups.location import Location
from raftstore.state.accounts import ACCOUNTS, AccountRecord, SetAccount
from raftstore.state.state import State

logger = logging.getLogger("raftstore")
WAIT_S = 2


async def record(location: Location, state: State, name: str, created: int) -> None:
    """The change has taken effect, so a location that fails must not fail the request."""
    path, recorded = f"{state.summary.cluster_id}/accounts/{created}", b""
    try:
        async with asyncio.timeout(WAIT_S):
            # A slow write may have replaced the record of a later change.
            while recorded != (latest := msgspec.msgpack.encode(state[ACCOUNTS].get(name))):
                await location.put(path, recorded := latest)
    except (Unavailable, TimeoutError):
        logger.warning("The backup location could not record the change to %s.", name)


async def since(location: Location, backup: State) -> list[SetAccount]:
    """What has become of the backup's accounts, in its cluster and in those that have replaced it."""
    own_id, accounts = backup.summary.cluster_id, backup[ACCOUNTS]
    names = {str(account.created): name for name, account in accounts.items()}
    changes: dict[str, SetAccount] = {}
    for cluster_id in (own_id, *(await location.catalog()).successors(own_id)):
        for path in await location.paths(f"{cluster_id}/accounts"):
            name = names.get(basename(path), "")
            if known := changes[name].account if name in changes else accounts.get(name):
                new = _decode(await location.get(path))
                if new is None or new.stamp > known.stamp:
                    verb = "update" if new else "revoke" if name.startswith("token:") else "delete"
                    changes[name] = SetAccount(name, new, accounts[name].stamp, verb)
    return list(changes.values())


def _decode(content: bytes) -> AccountRecord | None:
    try:
        return msgspec.msgpack.decode(content, type=AccountRecord | None)
    except msgspec.DecodeError:  # nobody knows what the account may still do
        return None
