"""The timing of elections, and the state of the roles that do not lead."""

from dataclasses import dataclass

from raftstore.raft.membership import NodeId
from raftstore.raft.votes import Tally

LATENESS_FACTOR = 4


@dataclass(frozen=True, slots=True)
class Timing:
    """Only liveness depends on these. An election timeout is drawn from `election_ms` to twice that."""

    heartbeat_ms: float = 50
    election_ms: float = 150
    # After waiting this long for its quickest followers, a leader turns to the spare ones.
    spare_ms: float = 10
    # After the link to the leader closes, followers stand this far apart, and this many times.
    hurry_step_ms: float = 10
    hurry_tries: int = 4
    disk_stall_ms: float = 2000
    patience_half_life_ms: float = 30_000

    @property
    def silence_ms(self) -> float:
        """A peer that says nothing for this long counts as down."""
        return 4 * self.election_ms

    @property
    def idle_reply_ms(self) -> float:
        """While nothing is written, a leader asks for a reply only after this long without one."""
        return self.silence_ms / 5


@dataclass(slots=True)
class LeaderLateness:
    """How much longer to wait for one leader. A busy one is late before it is very late, and is not dead."""

    leader: NodeId | None = None
    heard_ms: float = 0
    extra_ms: float = 0

    def hear(self, now_ms: float, timing: Timing) -> None:
        gap_ms, self.heard_ms = now_ms - self.heard_ms, now_ms
        kept_ms = self.extra_ms * 0.5 ** (gap_ms / timing.patience_half_life_ms)
        earned_ms = LATENESS_FACTOR * (gap_ms - timing.heartbeat_ms)
        self.extra_ms = min(max(kept_ms, earned_ms), timing.silence_ms - timing.election_ms)


@dataclass(slots=True)
class Follower:
    leader: NodeId | None = None
    heard_ms: float = 0
    answered_ms: float = 0
    verified_index: int = 0


@dataclass(slots=True)
class PreCandidate:
    votes: Tally


@dataclass(slots=True)
class Candidate:
    votes: Tally
    reason: str
