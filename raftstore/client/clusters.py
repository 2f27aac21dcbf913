"""Which cluster is meant, where the listed nodes do not all belong to the same one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from raftstore.model.errors import StoreError, Unavailable, WrongCluster


class ListedCluster(Struct):
    """A cluster, and those of the client's URLs that lead to it.

    `ancestors` are the clusters that it was restored or recovered from. A node of 0.1.0 names no cluster.
    """

    cluster_id: str = ""
    label: str = ""
    ancestors: list[str] = []
    urls: list[str] = []

    def __str__(self) -> str:
        return f"cluster {self.cluster_id}" + (f" ({self.label!r})" if self.label else "")

    def continues(self, cluster_id: str) -> bool:
        return cluster_id == self.cluster_id or cluster_id in self.ancestors


class Wanted(NamedTuple):
    """What the caller demands of the cluster. An empty string demands nothing."""

    label: str
    cluster_id: str

    def objection(self, cluster: ListedCluster) -> WrongCluster | None:
        if self.label and cluster.label != self.label:
            found = f"is labelled {cluster.label!r}" if cluster.label else "has no label"
            return WrongCluster(
                f"The cluster {found}, but {self.label!r} is required. Check the URL, or RAFTSTORE_LABEL."
            )
        if self.cluster_id and cluster.cluster_id and not cluster.continues(self.cluster_id):
            return WrongCluster(
                f"The node belongs to {cluster}, which is unrelated to cluster {self.cluster_id}.",
                cluster_id=cluster.cluster_id,
            )
        return None


def group(answers: Mapping[str, ListedCluster | StoreError]) -> list[ListedCluster]:
    """The clusters that the nodes name, the most named first."""
    found: dict[str, ListedCluster] = {}
    for url, answer in answers.items():
        if isinstance(answer, ListedCluster):
            cluster = ListedCluster(answer.cluster_id, answer.label, answer.ancestors)
            found.setdefault(cluster.cluster_id, cluster).urls.append(url)
    return sorted(found.values(), key=lambda cluster: -len(cluster.urls))


def choose(clusters: Sequence[ListedCluster], listed: int, last_id: str) -> ListedCluster | Unavailable:
    """A restored cluster wins over its ancestors, and otherwise the one that most nodes name.

    A client that has used `last_id` turns to an unrelated cluster only if most of the `listed` nodes name it.
    So a wiped node that is set up anew is not believed while the others restart.
    """
    named = [cluster for cluster in clusters if cluster.cluster_id] or clusters
    heirs = [one for one in named if not any(one.cluster_id in other.ancestors for other in named)]

    def votes(heir: ListedCluster) -> int:
        return sum(len(cluster.urls) for cluster in named if heir.continues(cluster.cluster_id))

    if last_id:
        heirs = [heir for heir in heirs if heir.continues(last_id) or 2 * votes(heir) > listed]
    if not heirs:
        return Unavailable(f"It belongs to {named[0]}, and this client has been using cluster {last_id}.")
    best, *others = sorted(heirs, key=votes, reverse=True)
    if others and votes(others[0]) == votes(best):
        return Unavailable(f"As many nodes name {best} as {others[0]}. List the nodes of one cluster only.")
    return best
