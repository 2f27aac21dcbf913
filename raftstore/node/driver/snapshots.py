"""Sends the checkpoint to a follower that the log no longer reaches (§7), in chunks.

A snapshot holds only what is committed, so it is good whoever sent it, and in whatever term.
"""

import logging
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import inf
from random import Random
from typing import TypeVar

from zlib_ng.zlib_ng import crc32

from raftstore.model.limits import KIB, MIB
from raftstore.node.driver.host import Host
from raftstore.node.driver.messages import Chunk, WantChunk
from raftstore.node.tuning import Tuning
from raftstore.raft.core import Raft
from raftstore.raft.leader import Leader
from raftstore.raft.membership import NodeId
from raftstore.state.state import State
from raftstore.storage.checkpoint import Checkpoint, Export

logger = logging.getLogger("raftstore")
T = TypeVar("T")
# After a disk has failed either side. The quorum may be waiting for that follower.
RETRY_MS = 2000
# An export is given up once no transfer has made progress for so long.
ABANDON_MS = 30_000
# Heartbeats share the link, so only about this much of its time is queued in front of them.
QUEUE_MS = 200
MIN_WINDOW_BYTES, MAX_WINDOW_BYTES = 128 * KIB, 16 * MIB
# A follower of an earlier release drops a chunk that arrives while it writes the one before.
TAKES_WINDOWS_SINCE = 3
# A window has no more chunks than this.
MAX_EARLY_CHUNKS = 32


@dataclass(slots=True)
class Transfer:
    """The follower has stored all up to `stored`, and all up to `sent` is on its way."""

    progress_ms: float
    stored: int = 0
    sent: int = 0
    # The link keeps its order, so a follower that answers this round has received all that was sent.
    round: int = 0
    resend_ms: float = 0
    is_reading: bool = False
    # When `stored` recently moved, and from where.
    steps: deque[tuple[float, int]] = field(default_factory=deque)

    def window_bytes(self, since_ms: float) -> int:
        """As much may be on its way as the follower has stored since then."""
        while self.steps and self.steps[0][0] < since_ms:
            self.steps.popleft()
        recent_bytes = self.stored - self.steps[0][1] if self.steps else 0
        return min(MIN_WINDOW_BYTES + max(recent_bytes, 0), MAX_WINDOW_BYTES)


class SnapshotSender:
    """`supported` has the latest version that each peer supports."""

    def __init__(
        self,
        raft: Raft,
        checkpoint: Checkpoint,
        host: Host,
        tuning: Tuning,
        random: Random,
        supported: Mapping[NodeId, int],
    ) -> None:
        self._raft, self._checkpoint, self._host = raft, checkpoint, host
        self._tuning, self._random, self._supported = tuning, random, supported
        self._leader: Leader | None = None
        self._export: Export | None = None
        self._id = 0
        self._next_export_ms = 0.0
        self._transfers: dict[NodeId, Transfer] = {}

    def advance(self) -> None:
        raft, now_ms = self._raft, self._raft.now_ms
        if raft.role is not self._leader:
            self._discard()
            self._leader = raft.role if isinstance(raft.role, Leader) else None
        if not (leader := self._leader):
            return
        behind = [node for node, peer in leader.progress.items() if peer.needs_snapshot]
        if not (behind or self._export):
            return
        answering = [node for node in behind if node in leader.active(now_ms)]
        if not (export := self._export):
            if answering and now_ms >= self._next_export_ms:
                self._next_export_ms = inf
                self._host.run("checkpoint", partial(_attempt, self._checkpoint.export), self._on_exported)
            return
        # A transfer outlasts its follower's silence, which is common on a link that loses packets.
        transfers = {node: Transfer(now_ms) for node in answering} | self._transfers
        self._transfers = {node: transfer for node, transfer in transfers.items() if node in behind}
        # An outdated one is still sent to its end, or a busy cluster would never finish any.
        unfinished = [node for node in answering if transfers[node].stored < export.size_bytes]
        is_outdated = export.position.index < raft.log.base.index
        if not self._transfers or (is_outdated and answering and not unfinished):
            self._discard()
        elif all(now_ms - transfer.progress_ms >= ABANDON_MS for transfer in self._transfers.values()):
            # The pause lets the history be encrypted, which an export holds up and backups wait for.
            self._next_export_ms = now_ms + RETRY_MS
            self._discard()
        for node, transfer in self._transfers.items():
            if transfer.is_reading or leader.progress[node].round < transfer.round:
                transfer.resend_ms = now_ms + 5 * self._tuning.resend_ms
            elif now_ms >= transfer.resend_ms:
                transfer.sent = transfer.stored
                self._send_chunk(node, transfer, is_due=True)

    def on_want(self, sender: NodeId, want: WantChunk) -> None:
        transfer, now_ms = self._transfers.get(sender), self._raft.now_ms
        if not transfer or want.snapshot != self._id or want.offset == transfer.stored:
            return
        if want.offset > transfer.stored:
            transfer.steps.append((now_ms, transfer.stored))
            transfer.progress_ms, transfer.sent = now_ms, max(transfer.sent, want.offset)
        else:  # it has started again
            transfer.sent = want.offset
        transfer.stored, transfer.resend_ms = want.offset, now_ms + 5 * self._tuning.resend_ms
        self._send_chunk(sender, transfer)

    def _discard(self) -> None:
        if self._export:
            self._export, self._transfers = None, {}
            self._host.run("checkpoint", self._checkpoint.discard_export, lambda _: None)

    def _on_exported(self, export: Export | OSError) -> None:
        if isinstance(export, OSError):
            self._on_failed(export)
        else:
            self._export, self._id, self._next_export_ms = export, self._random.getrandbits(62), 0
            if not self._leader:
                self._discard()

    def _on_failed(self, error: OSError) -> None:
        logger.error("Cannot send a snapshot to a follower: %s", error)
        self._next_export_ms = self._raft.now_ms + RETRY_MS
        self._discard()

    def _send_chunk(self, to: NodeId, transfer: Transfer, *, is_due: bool = False) -> None:
        """Sends more while the window has room. One that `is_due` goes even if it is empty, as a question."""
        export, leader, raft, offset = self._export, self._leader, self._raft, transfer.sent
        if not (export and leader) or transfer.is_reading:
            return
        window_bytes = transfer.window_bytes(raft.now_ms - QUEUE_MS - 2 * raft.timing.round_trip_ms)
        chunks = 4 if self._supported.get(to, 0) >= TAKES_WINDOWS_SINCE else 1
        size_bytes = min(window_bytes // chunks, self._tuning.chunk_bytes)
        has_room = offset - transfer.stored <= (window_bytes - size_bytes if chunks > 1 else 0)
        if not (is_due or (has_room and offset < export.size_bytes)):
            return

        def send(data: bytes | OSError) -> None:
            transfer.is_reading = False
            if self._transfers.get(to) is not transfer:
                return
            if isinstance(data, OSError):
                self._on_failed(data)
                return
            if transfer.sent == offset:
                chunk = Chunk(self._id, export.position, export.size_bytes, offset, data, crc32(data))
                self._host.send(to, chunk)
                transfer.sent, transfer.round = offset + len(data), leader.round + 1
                transfer.resend_ms = raft.now_ms + 5 * self._tuning.resend_ms
            self._send_chunk(to, transfer)

        transfer.is_reading = True
        read = partial(self._checkpoint.read_export, offset, size_bytes)
        self._host.run("checkpoint", partial(_attempt, read), send)


class SnapshotReceiver:
    def __init__(
        self, raft: Raft, checkpoint: Checkpoint, host: Host, installed: Callable[[State], None]
    ) -> None:
        self._raft, self._checkpoint, self._host, self._installed = raft, checkpoint, host, installed
        self._id: int | None = None
        self._offset = self._writes = 0
        self._retry_ms = self._progress_ms = 0.0
        # Chunks that have overtaken an earlier one, by their offsets.
        self._early: dict[int, Chunk] = {}
        # Nothing is applied or saved meanwhile, so the snapshot cannot replace a newer state.
        self.is_installing = False

    def advance(self) -> None:
        """Removes an abandoned copy. It takes up space, and may hold values that have become secret since."""
        is_idle = not (self._id is None or self._writes or self.is_installing)
        if is_idle and self._raft.now_ms - self._progress_ms > ABANDON_MS:
            self._id, self._early = None, {}
            self._host.run("checkpoint", partial(_attempt, self._checkpoint.discard_received), lambda _: None)

    def on_chunk(self, sender: NodeId, chunk: Chunk) -> None:
        self._raft.still_receiving(sender)
        if self.is_installing or self._raft.now_ms < self._retry_ms:
            return
        if not self._is_needed(chunk):
            self._host.send(sender, WantChunk(chunk.snapshot, chunk.size_bytes))
            return
        if chunk.snapshot != self._id:
            if self._writes:
                return
            self._id, self._offset, self._progress_ms, self._early = chunk.snapshot, 0, self._raft.now_ms, {}
        if chunk.offset > self._offset and len(self._early) < MAX_EARLY_CHUNKS:
            self._early[chunk.offset] = chunk
        if chunk.offset != self._offset or crc32(chunk.data) != chunk.checksum:
            if not self._writes:  # otherwise the answer follows them
                self._host.send(sender, WantChunk(chunk.snapshot, self._offset))
            return
        self._offset += len(chunk.data)
        self._writes += 1
        write = partial(self._checkpoint.receive, chunk.offset, chunk.data, chunk.size_bytes)
        self._host.run("checkpoint", partial(_attempt, write), partial(self._on_written, sender, chunk))
        self._early = {offset: early for offset, early in self._early.items() if offset >= self._offset}
        if following := self._early.pop(self._offset, None):
            self.on_chunk(sender, following)

    def _on_written(self, sender: NodeId, chunk: Chunk, error: OSError | None) -> None:
        self._writes -= 1
        self._progress_ms = self._raft.now_ms
        if chunk.snapshot != self._id:  # an earlier chunk has failed
            return
        if error:
            logger.error("Cannot receive a snapshot: %s", error)
            self._id, self._retry_ms = None, self._raft.now_ms + RETRY_MS
            return
        self._host.send(sender, WantChunk(chunk.snapshot, end := chunk.offset + len(chunk.data)))
        if end == chunk.size_bytes and not self._writes and self._is_needed(chunk):
            self.is_installing = True
            self._host.run("checkpoint", self._checkpoint.install, self._on_installed)

    def _is_needed(self, chunk: Chunk) -> bool:
        return chunk.position.index > self._raft.commit_index and not self._raft.log.holds(chunk.position)

    def _on_installed(self, state: State) -> None:
        self._id, self.is_installing = None, False
        self._installed(state)


def _attempt(job: Callable[[], T]) -> T | OSError:
    """A transfer that fails leaves the node's own data unharmed, so the node goes on."""
    try:
        return job()
    except OSError as error:
        return error
