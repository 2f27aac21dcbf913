"""Counting votes, some of which may come from nodes that have cut a torn tail from their logs.

Recovery cannot tell a write that a crash tore from an acknowledged batch that was damaged later. So until
a leader has repaired it, such a node may approve of a candidate that lacks an entry it helped to commit.
It cannot abstain, or a cluster in which every node lost power would never elect again. It votes and says
so, and the candidate then needs one vote more: whichever single node has lost a batch, the others still
include someone from every majority.
"""

from dataclasses import dataclass, field

from raftstore.raft.membership import Membership, NodeId


@dataclass(slots=True)
class Tally:
    """`complete_term` is the latest term of which the candidate is known to hold every committed entry."""

    complete_term: int
    voters: set[NodeId] = field(default_factory=set)
    needs_one_more: bool = False

    def add(self, voter: NodeId, torn_term: int) -> None:
        self.voters.add(voter)
        self.needs_one_more |= torn_term > self.complete_term

    def wins(self, members: Membership) -> bool:
        """Once everyone has voted there is no other copy to wait for. A learner's vote does not count."""
        count = len(self.voters.intersection(members.voters))
        return count >= min(members.quorum + self.needs_one_more, len(members.voters))
