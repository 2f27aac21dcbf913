"""Where to look for the members that have no link: at their recorded addresses, and at those of --peers."""

from collections.abc import Callable, Collection

from raftstore.raft.membership import Member, NodeId

# In look-ups. A name may lead to another node later, as DNS catches up with a restart.
REMEMBER_FOR = 40


class AddressBook:
    """A node's hello says who it is, so it does not matter which listed address is whose."""

    def __init__(self, own: str, listed: Collection[str]) -> None:
        self._own, self._listed = own, listed
        self._found: dict[str, NodeId] = {}
        self._look_ups = 0

    def note(self, address: str, node: NodeId) -> None:
        self._found[address] = node

    def to_dial(self, peers: Collection[Member], is_linked: Callable[[NodeId], bool]) -> set[str]:
        self._look_ups += 1
        if self._look_ups % REMEMBER_FOR == 0:
            self._found.clear()
        if not (missing := {peer.peer for peer in peers if not is_linked(peer.id)}):
            return set()
        known = {peer.peer: peer.id for peer in peers if peer.peer not in missing} | self._found
        untried = {*missing, *self._listed} - {self._own}
        return {address for address in untried if not is_linked(known.get(address, ""))}
