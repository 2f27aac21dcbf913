"""What other threads may know of consensus. The Raft thread publishes a new view after each turn."""

from msgspec import Struct

from raftstore.raft.membership import Member, Membership, NodeId


class NodeView(Struct, frozen=True, gc=False):
    """`members` are those of the log, which may not be committed yet."""

    role: str
    term: int
    leader_id: NodeId | None
    members: Membership
    last_index: int
    commit_index: int
    applied_index: int
    saved_revision: int
    # When this node last knew a leader, by the monotonic clock.
    led_at_ms: float
    # The members that keep the cluster's version from rising.
    holdouts: tuple[str, ...]

    @property
    def leader(self) -> Member | None:
        return self.members.get(self.leader_id)
