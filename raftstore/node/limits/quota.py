"""Refuses to grow past the quotas, or into the last of a majority's disks."""

from dataclasses import dataclass
from datetime import timedelta
from math import inf

from raftstore.model import limits
from raftstore.model.errors import QuotaExceeded
from raftstore.model.times import show_duration
from raftstore.node.questions import Peers, Space
from raftstore.state.state import State

WARN_AT = 0.8
# Without `--keep-history`, history of this age is compacted once this much of a quota is used.
COMPACT_AT = 0.9
DEFAULT_HISTORY_AGE_MS = 30 * 86_400_000
OVERDRAWN_AT = 1.1
MENTION_OVERHEAD_AT = 0.01
# A disk draws a warning once its free space is down to this many times the reserve.
WARN_AT_RESERVES = 4


@dataclass(frozen=True, slots=True)
class Quota:
    live_bytes: int = limits.DEFAULT_LIVE_QUOTA_BYTES
    history_bytes: int = limits.DEFAULT_HISTORY_QUOTA_BYTES
    reserve_bytes: int = limits.DEFAULT_DISK_RESERVE_BYTES
    # `inf` keeps it for ever. With None, old history is compacted only when space runs short.
    keep_history_ms: float | None = None
    keep_audit_ms: float = inf

    def history_age_ms(self, state: State, peers: Peers) -> float:
        """History that is older than this is to be compacted now."""
        if self.keep_history_ms is not None:
            return self.keep_history_ms
        used = max(state.live_bytes / self.live_bytes, peers.space.database_bytes / self.history_bytes)
        # Writes need a majority's disks, and backups need room for a copy on the leader's own.
        spare_bytes = min(peers.majority_free_bytes, peers.space.free_bytes) - self.reserve_bytes
        is_short = spare_bytes < max(self.reserve_bytes, peers.space.database_bytes)
        return DEFAULT_HISTORY_AGE_MS if used >= COMPACT_AT or is_short else inf

    def check_room_for_copy(self, space: Space, name: str) -> None:
        """A backup's copy lies beside the database, and must leave the WAL room to grow."""
        if space.free_bytes - space.database_bytes < self.reserve_bytes // 2:
            raise QuotaExceeded(
                f"{name} does not have enough disk space for a copy of its database. Use another node, or "
                "free some space."
            )

    def room_bytes(self, state: State, peers: Peers) -> float:
        """What the nearest limit leaves. A smaller write needs no `check`."""
        return min(
            self.live_bytes - state.live_bytes,
            self.history_bytes - peers.space.database_bytes,
            peers.majority_free_bytes - self.reserve_bytes,
        )

    def is_overdrawn(self, peers: Peers) -> bool:
        """Whether the history is so far past its limits that no write which can be repeated is let in."""
        return (
            peers.space.database_bytes > self.history_bytes * OVERDRAWN_AT
            or peers.majority_free_bytes < self.reserve_bytes // 2
        )

    def check(
        self,
        state: State,
        peers: Peers,
        written_bytes: int,
        growth_bytes: int,
        key_overhead: int,
        document_overhead: int,
    ) -> None:
        """The last three are what the write adds. Each overhead counts only against a write that adds to it.

        So a cluster that is full of keys can still change them.
        """
        plain = state.plain_bytes + growth_bytes
        with_documents = plain + state.document_overhead + document_overhead
        if (
            (growth_bytes > 0 and plain > self.live_bytes)
            or (document_overhead and with_documents > self.live_bytes)
            or (key_overhead and with_documents + state.keys.overhead + key_overhead > self.live_bytes)
        ):
            problem = self._live_problem(state)
        elif peers.space.database_bytes + written_bytes > self.history_bytes:
            problem = self._history_problem(peers)
        elif peers.majority_free_bytes < (wanted_bytes := self.reserve_bytes + written_bytes):
            problem = " ".join(self._disk_problems(peers, wanted_bytes))
        else:
            return
        raise QuotaExceeded(f"{problem} The write was not applied.")

    def warnings(self, state: State, peers: Peers) -> list[str]:
        found = []
        if state.live_bytes > self.live_bytes * WARN_AT:
            found.append(self._live_problem(state))
        if peers.space.database_bytes > self.history_bytes * WARN_AT:
            found.append(self._history_problem(peers))
        # A backup or a snapshot needs room for a second copy. The warning comes before the compaction.
        wanted_bytes = max(
            self.reserve_bytes * WARN_AT_RESERVES, 2 * self.reserve_bytes + peers.space.database_bytes
        )
        found += self._disk_problems(peers, wanted_bytes)
        if found and self.keep_history_ms is None:
            age = show_duration(timedelta(milliseconds=DEFAULT_HISTORY_AGE_MS))
            found[-1] += (
                f" From {COMPACT_AT:.0%} of a quota, or when the disks run short, history older than {age} "
                "is compacted automatically."
            )
        return found

    def _live_problem(self, state: State) -> str:
        return (
            f"Current values take {_of_quota(state.live_bytes, self.live_bytes)}. {self._live_cure(state)}."
        )

    def _live_cure(self, state: State) -> str:
        if state.keys.size_bytes + state.keys.overhead < state.live_bytes / 2:
            return (
                "Most of that is not keys, but proposals, canaries, scheduled changes, schemas and the names "
                "of secrets. Compact the history to free those that have ended, or have an operator raise "
                "the nodes' quota"
            )
        cure = "Delete keys, or have an operator raise the nodes' quota"
        overhead = state.live_bytes - state.plain_bytes
        if state.plain_bytes > self.live_bytes * WARN_AT or overhead < self.live_bytes * MENTION_OVERHEAD_AT:
            return cure
        return (
            f"Of that, {_mib(overhead)} is overhead: the extra memory that each "
            "key, timer and secret needs, which counts since version 0.2.0. Once the quota is reached, new "
            f"keys are refused, but existing ones can still be changed. {cure}"
        )

    def _history_problem(self, peers: Peers) -> str:
        return (
            f"Values and history take {_of_quota(peers.space.database_bytes, self.history_bytes)}. "
            "Compact the history, with --audit if the audit log is what fills it. Or have an operator raise "
            "the nodes' history quota, or shorten their --keep-history and --keep-audit."
        )

    def _disk_problems(self, peers: Peers, wanted_bytes: int) -> list[str]:
        return [
            f"The disk of {name} has {_mib(free)} free, and writes stop at {_mib(self.reserve_bytes)} unless "
            f"a majority has more. A backup or a snapshot needs {_mib(peers.space.database_bytes)}. "
            "Free some space, or compact the history."
            for name, free in peers.free_bytes.items()
            if free < wanted_bytes
        ]


def _of_quota(used_bytes: int, quota_bytes: int) -> str:
    return f"{_mib(used_bytes)} of a quota of {_mib(quota_bytes)}"


def _mib(size_bytes: int) -> str:
    return f"{size_bytes / limits.MIB:,.1f} MiB"
