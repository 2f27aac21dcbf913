"""How the members agree to raise the cluster's version.

Each says in its pulse which version it supports. Once the leader hears that all support the next one, it
marks its directory, which the earlier release then refuses to open. The others follow. The leader raises the
version only when every member, learners too, has said that it has marked its own. So none can run an earlier
release again.
"""

from collections.abc import Callable
from functools import partial

from raftstore.node.driver.host import Host
from raftstore.node.driver.messages import Pulse
from raftstore.raft.membership import Member, Membership, NodeId


class Upgrade:
    def __init__(self, me: NodeId, supported: int, host: Host, on_marked: Callable[[], None]) -> None:
        self._me, self._host, self._on_marked = me, host, on_marked
        self._is_marking = False
        # Of the members that are linked. One that has stopped may come back as another release.
        self.supported = {me: supported}
        self.marked = {me: host.marked_version}

    def hear(self, sender: NodeId, pulse: Pulse) -> None:
        self.supported[sender] = pulse.supported
        self.marked[sender] = max(self.marked.get(sender, 1), pulse.marked)

    def forget(self, peer: NodeId) -> None:
        self.supported.pop(peer, None)

    def advance(self, members: Membership, version: int, leader: NodeId | None) -> None:
        if self._is_marking or self.marked[self._me] == self.supported[self._me]:
            return
        common = min(self.supported.get(node, 1) for node in (self._me, *(m.id for m in members.members)))
        if leader != self._me:  # this node's log may lack a member that has joined since
            common = min(common, self.marked.get(leader or "", 1))
        if (target := max(common, version)) > self.marked[self._me]:
            self._is_marking = True
            self._host.run(
                "checkpoint", partial(self._host.mark_version, target), lambda _: self._done(target)
            )

    def agreed_version(self, members: Membership) -> int:
        return min(self.marked.get(member.id, 1) for member in members.members)

    def holdouts(self, members: Membership, version: int) -> list[Member]:
        """Those that keep the cluster at that version: they are down, or run an earlier release."""
        unmarked = [member for member in members.members if self.marked.get(member.id, 1) <= version]
        return [member for member in unmarked if self.supported.get(member.id, 1) <= version] or unmarked

    def _done(self, version: int) -> None:
        self.marked[self._me], self._is_marking = version, False
        self._on_marked()
