"""The timing of elections, and the state of the roles that do not lead."""

from dataclasses import dataclass

from raftstore.raft.membership import NodeId


@dataclass(frozen=True, slots=True)
class Timing:
    """Only liveness depends on these. An election timeout is drawn from `election_ms` to twice that."""

    heartbeat_ms: float = 50
    election_ms: float = 150
    # After the link to the leader closes, followers stand this far apart, and this many times.
    hurry_step_ms: float = 10
    hurry_tries: int = 4
    disk_stall_ms: float = 2000

    @property
    def silence_ms(self) -> float:
        """A peer that says nothing for this long counts as down."""
        return 4 * self.election_ms


@dataclass(slots=True)
class Follower:
    leader: NodeId | None = None
    heard_ms: float = 0
    answered_ms: float = 0
    verified_index: int = 0


@dataclass(slots=True)
class PreCandidate:
    votes: set[NodeId]


@dataclass(slots=True)
class Candidate:
    votes: set[NodeId]
    reason: str
