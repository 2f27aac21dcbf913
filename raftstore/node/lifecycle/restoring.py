"""Brings a cluster that has lost every disk back from its backup location, if that leaves no doubt."""

import asyncio
import logging
import time
from functools import partial

from msgspec.structs import replace

from raftstore.model.errors import Invalid, Unavailable
from raftstore.node.backups import revocations
from raftstore.node.backups.catalog import Backup, Catalog, ClusterFolder
from raftstore.node.backups.location import Location
from raftstore.node.lifecycle import founding
from raftstore.node.lifecycle.forming import Waiting
from raftstore.node.secrets.vault import ClusterSecret
from raftstore.raft.membership import Member
from raftstore.state.accounts import SetAccount
from raftstore.state.state import State
from raftstore.storage.directory import DataDirectory, NodeIdentity
from raftstore.storage.errors import StorageError

logger = logging.getLogger("raftstore")
POLL_S = 1
# By this node's own clock, so that no other clock matters.
SILENCE_S = 20
REFETCH_S = 300
NOT_EMPTY = "To found a new cluster instead, give --backup-to an empty location."


class Restorer:
    """The `BackupSource` of a real node. The caller holds the directory's lock."""

    def __init__(
        self, location: Location, directory: DataDirectory, identity: NodeIdentity, secret: ClusterSecret
    ) -> None:
        self._location, self._directory, self._identity, self._secret = location, directory, identity, secret
        self._file = directory.path / "restore.partial"
        self._catalog: Catalog | None = None
        self._polled_at = self._unchanged_since = self._fetched_at = 0.0
        # The backup in `_file`, with its state or why it cannot be used.
        self._fetched: tuple[Backup, State | str] | None = None
        self._revoked: list[SetAccount] = []

    async def newest(self) -> str:
        await asyncio.sleep(self._polled_at + POLL_S - time.monotonic())
        earlier, self._catalog, self._polled_at = self._catalog, None, time.monotonic()
        try:
            catalog = self._catalog = await self._location.catalog()
        except Unavailable as error:
            raise Waiting(
                "Every peer is empty, so the backups decide whether to restore a cluster or to found one. "
                + error.detail
            ) from None
        if catalog != earlier:
            self._unchanged_since = time.monotonic()
        end = self._only_end(catalog)
        return end.backups[-1].path if end else ""

    async def restore(self, member: Member) -> str:
        assert self._catalog
        [end], url = self._catalog.ends, self._location.url
        # The download comes second, so that a running cluster's backups are not fetched one after another.
        if self._polled_at - self._unchanged_since < SILENCE_S:
            raise Waiting(
                f"{url} holds backups of cluster {end.cluster_id}, which is restored once it has shown no "
                f"sign of life there for {SILENCE_S} s. If it is still running, list its nodes in --peers. "
                + NOT_EMPTY
            )
        backup = end.backups[-1]
        if not self._fetched or self._fetched[0] != backup or self._polled_at > self._fetched_at + REFETCH_S:
            self._fetched = None
            self._fetched, self._fetched_at = (backup, await self._fetch(backup)), time.monotonic()
            raise Waiting(f"It has fetched {backup.path}, and checks again that every peer is empty.")
        if isinstance(state := self._fetched[1], str):
            raise Waiting(f"The newest backup, {backup.path} in {url}, {state}")
        identity = replace(self._identity, id=member.id)
        restore = partial(founding.restore_unattended, self._directory, identity, self._secret)
        await asyncio.to_thread(restore, state, self._file, backup.time_ms, self._revoked)
        self._file.unlink()
        cluster_id, advice = state.summary.cluster_id, "Check the data, then run raft_confirm_restore."
        logger.warning("Restored %s from %s as cluster %s. %s", backup.path, url, cluster_id, advice)
        return cluster_id

    def _only_end(self, catalog: Catalog) -> ClusterFolder | None:
        url, ends = self._location.url, catalog.ends
        if len(ends) > 1:
            raise Waiting(
                f"{url} holds backups of the clusters {' and '.join(end.cluster_id for end in ends)}, and "
                "none has replaced the others. Move away the folders of those that you do not want restored."
            )
        if not ends and (names := [cluster.cluster_id for cluster in catalog.clusters] or catalog.others):
            raise Waiting(
                f"{url} holds no automatic backup, but is not empty: it has {names[0]!r}. {NOT_EMPTY}"
            )
        return ends[0] if ends else None

    async def _fetch(self, backup: Backup) -> State | str:
        try:
            await self._location.download(backup, self._file)
            state = await asyncio.to_thread(founding.check_backup, self._file, self._secret)
            self._revoked = await revocations.since(self._location, state)
            return state
        except (Unavailable, OSError) as error:
            raise Waiting(f"{backup.path} cannot be fetched. {error}") from None
        except Invalid:
            return "was made under another cluster secret. Restart with that one in RAFTSTORE_SECRET."
        except StorageError as error:
            return f"cannot be restored. Move it away to restore the one before it. The check said: {error}"
