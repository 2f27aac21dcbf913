"""Compares this node's state with its peers' at the same log index, to notice if it has gone astray."""

from collections import Counter

from raftstore.node.driver.host import Retired
from raftstore.node.driver.messages import Digests
from raftstore.raft.membership import Membership, NodeId
from raftstore.state import FORMAT_VERSION

KEPT_DIGESTS = 16


class DriftCheck:
    def __init__(self) -> None:
        self._own: dict[int, int] = {}
        self._peers: dict[NodeId, dict[int, int]] = {}

    def mark(self, index: int, digest: int) -> None:
        self._own[index] = digest
        if len(self._own) > KEPT_DIGESTS:
            del self._own[min(self._own)]

    def message(self) -> Digests:
        return Digests(FORMAT_VERSION, dict(self._own))

    def compare(self, sender: NodeId, digests: Digests, members: Membership) -> None:
        if digests.version != FORMAT_VERSION:  # another release may sum its state differently
            return
        self._peers[sender] = digests.by_index
        for index in digests.by_index.keys() & self._own.keys():
            heard = Counter(self._peers.get(voter, {}).get(index) for voter in members.voters)
            theirs = digests.by_index[index]
            if theirs != self._own[index] and heard[theirs] >= members.quorum:
                raise Retired(f"its state has drifted: at log index {index} it differs from the majority's")
