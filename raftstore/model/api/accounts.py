"""The requests and replies of tokens and users."""

from msgspec import Struct

from raftstore.model.api.base import Done, Moment, PagedOnRequest, R, Read, Reply, Route, Write
from raftstore.model.rights import Rights


class AccountInfo(Reply):
    name: str
    rights: Rights
    active: bool
    created_at: Moment
    expires_at: Moment | None
    version: str = ""
    owner: str = ""


class Accounts(Reply):
    items: list[AccountInfo]
    next: str | None = None


class Identity(Reply):
    author: str
    rights: Rights
    cluster_id: str = ""
    label: str = ""
    ancestors: tuple[str, ...] = ()
    # The cluster version. A node of release 0.2.0 sends none.
    version: int = 0
    # By ancestor: the revision of its backup, while nobody has confirmed that automatic restore.
    unconfirmed_restores: dict[str, int] = {}


class NewToken(Reply):
    token: str


class Person(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Someone that a token has acted for. `id` is empty if the token gave only a name."""

    name: str
    id: str = ""
    rights: Rights | None = None


class People(Reply):
    items: list[Person]


class Grant(Write[R], kw_only=True):
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    secrets: bool = False
    backup: bool = False
    admin: bool = False
    publish: tuple[str, ...] = ()
    approve: tuple[str, ...] = ()
    lock: tuple[str, ...] = ()
    emergency: bool = False
    report: tuple[str, ...] = ()


class WhoAmI(Read[Identity]):
    """Show the caller's name and permissions."""

    route = Route("GET", "me", Identity)


class ListTokens(PagedOnRequest[Accounts]):
    """List the tokens, without their values."""

    route = Route("GET", "tokens", Accounts)


class CreateToken(Grant[NewToken]):
    """Create a token. Its value is shown only in this reply.

    `owner` is the name of the person who holds it. They can never approve what the token proposes. If the
    token may write but not approve, it defaults to the person who creates it, or else to their token's owner.
    """

    route = Route("POST", "tokens", NewToken, status=201)
    name: str
    expires_at: Moment | None = None
    owner: str = ""


class RevokeToken(Write[Done]):
    """Revoke a token, and end its watches."""

    route = Route("DELETE", "tokens/{name}", Done)
    name: str = ""
    if_version: str | None = None


class ListPeople(Read[People]):
    """List the people for whom this token has made or approved a change that is still waiting."""

    route = Route("GET", "people", People)


class RecheckPeople(Write[Done]):
    """Say which `rights` the people that this token has acted for have now.

    Their proposals, approvals, scheduled changes and canaries stop counting where those rights fall short.
    """

    route = Route("POST", "people", Done)
    people: list[Person]


class ListUsers(PagedOnRequest[Accounts]):
    """List the users of the nodes' admin."""

    route = Route("GET", "users", Accounts)


class CreateUser(Grant[Done]):
    """Create a user."""

    route = Route("POST", "users", Done, status=201)
    name: str
    password: str


class UpdateUser(Grant[Done]):
    """Replace a user's permissions. Deactivating a user ends their sessions."""

    route = Route("PUT", "users/{name}", Done)
    name: str = ""
    active: bool = True
    if_version: str | None = None


class DeleteUser(Write[Done]):
    """Delete a user."""

    route = Route("DELETE", "users/{name}", Done)
    name: str = ""
    if_version: str | None = None


class SetPassword(Write[Done]):
    """Set a user's password and end their sessions. To set their own, users must give `old_password`."""

    route = Route("PUT", "passwords/{name}", Done)
    password: str
    name: str = ""
    old_password: str | None = None
    if_version: str | None = None


class EndSessions(Write[Done]):
    """Log a user out on every node. Users may end their own sessions."""

    route = Route("DELETE", "sessions/{name}", Done)
    name: str = ""
