"""Makes the backups and the heartbeats, on the leader. It runs on the server's loop."""

import asyncio
import logging
from contextlib import suppress

from raftstore.model.api.cluster import BackupStatus
from raftstore.model.clock import monotonic_ms, new_deadline_ms, wall_ms
from raftstore.model.errors import StoreError
from raftstore.model.limits import MIB
from raftstore.node.backups.catalog import Backup, Heartbeat, expired
from raftstore.node.backups.location import Location
from raftstore.node.limits.quota import Quota
from raftstore.node.node import Node
from raftstore.node.questions import Peers
from raftstore.state.actions import Stale
from raftstore.state.backups import RecordBackup, edit_count
from raftstore.storage.backup import write_backup

logger = logging.getLogger("raftstore")
TICK_S = 0.25
HEARTBEAT_S = 5
MIN_INTERVAL_MS = 5000
# After a backup, the leader pauses for this many times as long as it took.
PAUSE_FACTOR = 10
# A smaller backup is only ever slow because it waits for the location, which costs the node nothing.
SMALL_BYTES = 4 * MIB
# Without any change too, so that the age of the last backup tells a monitor that backups still work.
MAX_INTERVAL_MS = 12 * 3_600_000
# How often a quiet cluster checks that its backups are still there.
INSPECTION_MS = 600_000
# A change is overdue once it has waited this much longer than two windows.
GRACE_MS = 30_000


class BackupScheduler:
    def __init__(self, node: Node, peers: Peers, quota: Quota, location: Location) -> None:
        self._node, self._peers, self._quota, self._location = node, peers, quota, location
        self._backup_error = self._heartbeat_error = ""
        self._rivals: list[str] = []
        # The term and the count of edits that the last backup holds.
        self._backed_up: tuple[int, int] | None = None
        # These are by the monotonic clock.
        self._changed_ms: float | None = None
        self._allowed_ms = self._renewal_ms = self._inspection_ms = 0.0
        self._took_ms, self._interval_ms = 0.0, float(MIN_INTERVAL_MS)
        self._first_beat_ms = 0
        node.backup_status, node.backup_location = self.status, location

    def status(self) -> BackupStatus:
        window_ms = self._interval_ms + self._took_ms + TICK_S * 1000
        behind_ms = 0 if self._changed_ms is None else monotonic_ms() - self._changed_ms
        return BackupStatus(
            location=self._location.url,
            window_s=round(window_ms / 1000, 1),
            behind_s=round(behind_ms / 1000, 1),
            is_overdue=behind_ms > 2 * window_ms + GRACE_MS,
            error=self._backup_error or self._heartbeat_error or None,
            other_clusters=self._rivals,
        )

    async def keep_beating(self) -> None:
        """A member without a leader beats too, since its cluster may still come back."""
        while True:
            view, summary = self._node.view, self._node.state.summary
            if view.role == "leader" or (view.leader_id is None and summary.position.index):
                try:
                    await self._beat()
                    self._heartbeat_error = ""
                except StoreError as error:
                    self._heartbeat_error = error.detail
            await asyncio.sleep(HEARTBEAT_S)

    async def keep_backing_up(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            if self._node.view.role != "leader":
                self._changed_ms = None
                continue
            now_ms = monotonic_ms()
            if self._changed_ms is None and self._edits() != self._backed_up:
                self._changed_ms = now_ms
            is_needed = self._changed_ms is not None or now_ms >= self._renewal_ms
            if now_ms >= self._allowed_ms and (is_needed or now_ms >= self._inspection_ms):
                await self._work(is_needed)

    async def _work(self, needs_backup: bool) -> None:
        started_ms = monotonic_ms()
        try:
            if needs_backup:
                await self._back_up()
            await self._inspect()
        except (StoreError, OSError) as error:
            if not self._backup_error:
                logger.error("Backups are failing. %s", error)
            self._backup_error, self._inspection_ms = str(error), 0
            self._allowed_ms = monotonic_ms() + self._interval_ms
        else:
            if self._backup_error:
                logger.info("Backups work again")
            self._backup_error = ""
            self._allowed_ms = started_ms + (self._interval_ms if needs_backup else 0)

    async def _back_up(self) -> None:
        node, started_ms, edits = self._node, monotonic_ms(), self._edits()
        # It fails cheaply if the location is down, and no backup is ever there without its ancestors.
        await self._beat()
        self._quota.check_room_for_copy(self._peers.space, node.identity.name)
        deadline_ms = new_deadline_ms()
        await node.read(lambda _: None, deadline_ms)
        time_ms = wall_ms()
        await node.saved(deadline_ms)
        file = node.directory.path / "backup.partial"
        try:
            position, digest = await asyncio.to_thread(write_backup, node.directory.database, file)
            # If the upload fails, the next copy still waits its share of the time.
            self._interval_ms = max(self._interval_ms, self._interval_after(monotonic_ms() - started_ms))
            backup = Backup.new(node.state.summary.cluster_id, position.index, time_ms)
            await self._location.upload(backup, file, digest)
        finally:
            await asyncio.to_thread(file.unlink, missing_ok=True)
        self._took_ms = monotonic_ms() - started_ms
        self._interval_ms = self._interval_after(self._took_ms)
        self._backed_up, self._renewal_ms = edits, started_ms + MAX_INTERVAL_MS
        self._changed_ms = None if self._edits() == edits else started_ms
        with suppress(StoreError, Stale):  # the backup is good without its record
            await node.commit(RecordBackup())

    def _interval_after(self, took_ms: float) -> float:
        cost_ms = took_ms if self._peers.space.database_bytes > SMALL_BYTES else 0
        return max(MIN_INTERVAL_MS, cost_ms * (PAUSE_FACTOR + 1))

    async def _inspect(self) -> None:
        """Thins out this cluster's backups and no others, and looks for what would hinder a restore."""
        cluster_id, catalog = self._node.state.summary.cluster_id, await self._location.catalog()
        own = next((each.backups for each in catalog.clusters if each.cluster_id == cluster_id), [])
        if not own:
            self._backed_up = None
        self._rivals = [end.cluster_id for end in catalog.ends if end.cluster_id != cluster_id]
        await self._location.delete(expired(own))
        self._inspection_ms = monotonic_ms() + INSPECTION_MS

    async def _beat(self) -> None:
        summary, now_ms = self._node.state.summary, wall_ms()
        if not self._first_beat_ms:
            earlier = await self._location.heartbeat(summary.cluster_id)
            self._first_beat_ms = earlier.first_ms if earlier else now_ms
        heartbeat = Heartbeat(self._first_beat_ms, now_ms, summary.ancestors)
        await self._location.put_heartbeat(summary.cluster_id, heartbeat)

    def _edits(self) -> tuple[int, int]:
        return self._node.view.term, edit_count(self._node.state)
