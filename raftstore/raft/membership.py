"""Who belongs to the cluster, and what a majority of them is."""

from collections.abc import Iterable
from functools import cached_property

from msgspec import Struct

NodeId = str
MAX_VOTERS = 7


class Member(Struct, frozen=True):
    """Consensus uses `id` and `voter`. The rest rides along, so that it changes through the log too."""

    id: NodeId
    name: str
    voter: bool = False
    url: str = ""
    peer: str = ""


class Membership(Struct, frozen=True, dict=True):
    members: tuple[Member, ...] = ()

    @cached_property
    def voters(self) -> list[NodeId]:
        """Every caller gets the same list, so none may change it."""
        return [member.id for member in self.members if member.voter]

    @property
    def quorum(self) -> int:
        return len(self.voters) // 2 + 1

    def is_quorum(self, nodes: Iterable[NodeId]) -> bool:
        """Each voter counts once, and a learner not at all."""
        return len(set(nodes).intersection(self.voters)) >= self.quorum

    def get(self, node: NodeId | None) -> Member | None:
        return next((member for member in self.members if member.id == node), None)

    def named(self, name: str) -> Member | None:
        return next((member for member in self.members if member.name == name), None)

    def without(self, node: NodeId) -> "Membership":
        return Membership(tuple(member for member in self.members if member.id != node))

    def including(self, member: Member) -> "Membership":
        return Membership(tuple(sorted((*self.without(member.id).members, member), key=lambda m: m.name)))
