"""The requests and replies of secret values, and of the cluster secret."""

from raftstore.model.api.base import NewSecret, Paged, Reply, Revision, Route, Write
from raftstore.model.api.keys import Item


class KeyNames(Reply):
    items: list[str]
    next: str | None


class ListSecrets(Paged[KeyNames]):
    """List the names of the secret keys. Deleted ones are included until their deletion is compacted."""

    route = Route("GET", "secrets", KeyNames)
    prefix: str = ""


class Reveal(Write[Item]):
    """Read a secret, and record in the audit log who read it."""

    route = Route("POST", "reveal", Item)
    key: str
    revision: Revision | None = None


class RotateSecret(Write[NewSecret]):
    """Replace the cluster secret. Every member must be running."""

    route = Route("POST", "rotate", NewSecret)
