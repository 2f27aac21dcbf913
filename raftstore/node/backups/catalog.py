"""What a backup location holds, which backups to keep, and which one to restore. It does no I/O.

CLUSTER_ID/INDEX-TIME.backup   a backup; the log index orders them, whatever the clocks say
CLUSTER_ID/heartbeat.json      rewritten every few seconds for as long as the cluster runs
CLUSTER_ID/accounts/INDEX      the latest version of the account that this entry created; see `revocations`
"""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from raftstore.model.clock import to_datetime, to_ms

HEARTBEAT_FILE = "heartbeat.json"
CLUSTER_FOLDER = re.compile(r"[0-9a-f]{16}")
_BACKUP_PATH = re.compile(r"[0-9a-f]{16}/([0-9]{16})-([0-9]{8}T[0-9]{6}Z)\.backup")
KEPT_NEWEST = 3
# A period in seconds, and how many of the latest periods keep their last backup. Only periods that have a
# backup count, so neither a quiet year nor a jump of the clock makes the older ones expire.
KEPT_PERIODS = {60: 5, 600: 6, 3600: 24, 86_400: 32}


class Backup(NamedTuple):
    log_index: int
    time_ms: int
    path: str

    @classmethod
    def new(cls, cluster_id: str, log_index: int, time_ms: int) -> "Backup":
        name = f"{log_index:016}-{to_datetime(time_ms):%Y%m%dT%H%M%SZ}.backup"
        return cls(log_index, time_ms, f"{cluster_id}/{name}")

    @classmethod
    def at(cls, path: str) -> "Backup | None":
        found = _BACKUP_PATH.fullmatch(path)
        return cls(int(found[1]), to_ms(datetime.fromisoformat(found[2])), path) if found else None


class Heartbeat(Struct, frozen=True):
    """When the cluster first and last wrote this file, and the clusters that it was restored from."""

    first_ms: int = 0
    last_ms: int = 0
    ancestors: tuple[str, ...] = ()


class ClusterFolder(NamedTuple):
    """`backups` are oldest first."""

    cluster_id: str
    heartbeat: Heartbeat
    backups: list[Backup]

    def replaces(self, other: "ClusterFolder") -> bool:
        """A cluster that was restored while the original went on running is only a copy."""
        is_descendant = other.cluster_id in self.heartbeat.ancestors
        return is_descendant and other.heartbeat.last_ms <= self.heartbeat.first_ms


class Catalog(NamedTuple):
    """`others` names whatever lies beside the clusters' folders."""

    clusters: list[ClusterFolder]
    others: list[str]

    @property
    def ends(self) -> list[ClusterFolder]:
        """The backed-up clusters that no other has replaced. A restore needs exactly one."""
        backed_up = [cluster for cluster in self.clusters if cluster.backups]
        return [cluster for cluster in backed_up if not any(later.replaces(cluster) for later in backed_up)]

    def successors(self, cluster_id: str) -> Iterator[str]:
        """The clusters that descend from this one, except for copies."""
        for later in self.clusters:
            earlier = (each for each in self.clusters if each.cluster_id in later.heartbeat.ancestors)
            if cluster_id in later.heartbeat.ancestors and all(map(later.replaces, earlier)):
                yield later.cluster_id


def expired(backups: Sequence[Backup]) -> list[Backup]:
    """Those that thinning deletes, of one cluster's backups, oldest first."""
    kept = set(backups[-KEPT_NEWEST:])
    for period_s, count in KEPT_PERIODS.items():
        last_of_period = {backup.time_ms // (period_s * 1000): backup for backup in backups}
        kept.update(sorted(last_of_period.values())[-count:])
    return [backup for backup in backups if backup not in kept]
