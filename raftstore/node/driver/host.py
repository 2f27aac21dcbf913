"""What the driver needs from the world, and the bounds that it keeps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from raftstore.model.limits import MIB
from raftstore.node.driver.messages import DriverMessage
from raftstore.raft.membership import NodeId
from raftstore.raft.roles import Timing

T = TypeVar("T")
Worker = Literal["wal", "checkpoint", "export"]
# Whatever a caller passed in to recognise its answer by, and that answer. An exception is a failure.
Answer = tuple[Any, Any]


class Host(Protocol):
    def monotonic_ms(self) -> float: ...
    def wall_ms(self) -> int: ...
    def send(self, to: NodeId, message: DriverMessage) -> None:
        """The message may be lost, delayed or repeated."""

    def run(self, worker: Worker, job: Callable[[], T], done: Callable[[T], None]) -> None:
        """Each worker runs its jobs in order. `done` is followed by a turn; an error stops the node."""


@dataclass(frozen=True, slots=True)
class Tuning:
    timing: Timing = field(default_factory=Timing)
    max_pending_requests: int = 10_000
    max_pending_bytes: int = 32 * MIB
    max_unapplied_bytes: int = 16 * MIB
    apply_bytes_per_turn: int = MIB // 2
    save_interval_ms: float = 1000
    # Applying waits while this much is unsaved.
    max_unsaved_bytes: int = 16 * MIB
    # The log keeps this much for a follower that is briefly away, and up to the second for one catching up.
    keep_log_bytes: int = 16 * MIB
    max_log_bytes: int = 256 * MIB
    chunk_bytes: int = MIB // 2
    resend_ms: float = 200
    compare_interval_ms: int = 1000


class Retired(Exception):
    """This node must never run again as the member that it was."""

    def __init__(self, reason: str, *, is_removed: bool = False) -> None:
        super().__init__(reason)
        self.is_removed = is_removed
