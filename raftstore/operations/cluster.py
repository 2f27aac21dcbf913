"""The cluster as a whole: its status, and backups."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from raftstore.model import requests
from raftstore.model.api.cluster import ClusterStatus
from raftstore.model.backups import with_digest
from raftstore.model.clock import monotonic_ms
from raftstore.model.errors import OutcomeUnknown, Overloaded, QuotaExceeded, Unavailable, UpgradePending
from raftstore.node.status import cluster_status
from raftstore.operations.core.attempt import Attempt, Plan, Stream, admin_operation, operation
from raftstore.operations.core.commit import committed
from raftstore.state.accounts import ACCOUNTS
from raftstore.state.actions import Action, Stale
from raftstore.state.backups import AcceptRestores, RecordBackup
from raftstore.state.history import Note
from raftstore.storage.backup import open_backup


@operation
async def get_cluster(attempt: Attempt, request: requests.GetCluster) -> ClusterStatus:
    status = await cluster_status(
        attempt.node,
        attempt.peers,
        attempt.quota,
        activity=request.activity,
        names_webhooks=attempt.principal.rights.admin,
    )
    if not attempt.principal.is_current(attempt.node.state):
        raise Stale
    for activity in filter(None, (node.activity for node in status.nodes)):
        activity.applications = [each for each in activity.applications if _may_see(attempt, each.author)]
    return status


def _may_see(attempt: Attempt, author: str) -> bool:
    """An application is shown to those who may read all that it may."""
    account = attempt.node.state[ACCOUNTS].get(author)
    return all(map(attempt.principal.rights.may_read, (account and account.rights.readable) or [""]))


@operation
async def backup(attempt: Attempt, request: requests.Backup) -> Stream:
    attempt.principal.require(attempt.principal.rights.backs_up, "backup")
    await attempt.revision()
    await attempt.node.saved(attempt.deadline_ms)
    attempt.quota.check_room_for_copy(attempt.peers.space, attempt.node.identity.name)
    budget, caller = attempt.node.budgets.backups, attempt.principal.author
    budget.require(caller, 1)
    try:
        with budget.counting(caller, 1):
            file, size_bytes = await asyncio.to_thread(open_backup, attempt.node.directory.database)
    except OSError as error:
        raise QuotaExceeded(f"{attempt.node.identity.name} {error.strerror}. Use another node.") from None
    await _try_to_commit(attempt, Note("cluster.backup", attempt.node.identity.name))

    async def chunks() -> AsyncGenerator[bytes, None]:
        with budget.counting(caller, 1):
            source, left_bytes = with_digest(file), size_bytes
            while chunk := await asyncio.to_thread(next, source, b""):
                left_bytes -= len(chunk)
                if not left_bytes:  # so that a download that breaks off does not count as a backup
                    await _try_to_commit(attempt, RecordBackup())
                yield chunk

    return Stream(chunks(), {"Content-Type": request.route.reply, "Content-Length": str(size_bytes)})


@admin_operation
def confirm_restore(attempt: Attempt, request: requests.ConfirmRestore) -> Plan:
    return Plan(AcceptRestores())


async def _try_to_commit(attempt: Attempt, action: Action) -> None:
    """A backup matters most when the cluster is failing, so it goes on without its record."""
    attempt.deadline_ms = monotonic_ms() + 1000
    with suppress(Unavailable, OutcomeUnknown, Overloaded, UpgradePending, Stale):
        await committed(attempt, action)
