"""How the pages reach the cluster for the person who is logged in, and how they do in a host project."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from msgspec.structs import replace

from cluster_admin.permissions import absent_groups, group_limits
from raftstore.client import Client
from raftstore.config.connection import ClusterAddress, find_cluster
from raftstore.config.options import option
from raftstore.config.validated_store import ValidatedStore
from raftstore.model.api.accounts import ListPeople, Person, RecheckPeople
from raftstore.model.errors import Invalid, StoreError, Unavailable
from raftstore.model.keys import outermost
from raftstore.model.requests import WhoAmI
from raftstore.model.rights import Acting, Rights
from raftstore.store.interface import Store

# Enough to pass over one frozen node, and to hear a node's own answer to a write without a quorum.
FIND_TIMEOUT_S = 3
WORK_TIMEOUT_S = 6
PROBE_TIMEOUT_S = 0.4
NO_ACCESS = "Until that is corrected, groups without a valid entry give no access to the configuration store."
# What each of Django's permissions allows, with its name among a token's permissions.
_PERMISSIONS = {
    ("view_key", "read"): Rights(read=("",)),
    ("change_key", "write"): Rights(write=("",)),
    ("approve_key", "approve"): Rights(approve=("",)),
    ("reveal_key", "secrets"): Rights(secrets=True),
}

log = logging.getLogger("raftstore.admin")


class ClusterAccess(NamedTuple):
    store: Store
    rights: Rights
    label: str
    has_quorum: bool


class Backend(Protocol):
    is_node: bool

    def rights(self, request: HttpRequest) -> Rights:
        """The most that the person may do. Every page of the admin asks, so it never asks the cluster."""

    def connect(self, request: HttpRequest) -> ClusterAccess: ...

    def refusal(self, request: HttpRequest, is_allowed: Callable[[Rights], object], what: str) -> str:
        """Says whose rights are too few for `what`."""


class HostBackend:
    """The project's token acts for its user, and the cluster holds it to that user's rights."""

    is_node = False

    def rights(self, request: Any) -> Rights:
        if not hasattr(request, "raftstore_rights"):
            rights = _rights_of(request.user)
            request.raftstore_rights = rights if _can_write() else Rights(read=rights.readable)
        found: Rights = request.raftstore_rights
        return found

    def connect(self, request: HttpRequest) -> ClusterAccess:
        try:
            address = find_cluster(for_writing=True)
        except Invalid as error:
            raise Unavailable(error.detail) from None
        status = _client(address, FIND_TIMEOUT_S).cluster()
        acting = Acting(request.user.get_username(), self.rights(request), str(request.user.pk))
        client = _client(address, WORK_TIMEOUT_S)
        store = ValidatedStore(client.acting(acting), client)
        rights = store.call(WhoAmI(consistency="local")).rights
        # The node that answered may be the only one that is cut off.
        has_quorum = status.health != "no_quorum" or any(_has_quorum(address, url) for url in address.urls)
        return ClusterAccess(store, rights, status.label, has_quorum)

    def refusal(self, request: HttpRequest, is_allowed: Callable[[Rights], object], what: str) -> str:
        needed = (names for names, rights in _PERMISSIONS.items() if is_allowed(rights))
        codename, right = next(needed, ("change_cluster", "admin"))
        if not ((own := _rights_of(request.user)).admin or is_allowed(own)):
            return f"Your account does not have permission to {what}. It needs cluster_admin.{codename}."
        if not _can_write():
            return f"Nobody can {what} here. These pages are read-only, as RAFTSTORE_ADMIN_TOKEN is not set."
        return (
            f"You have permission to {what}, but this project's token (RAFTSTORE_ADMIN_TOKEN) does not. "
            f"It needs the {right} permission."
        )

    def recheck_people(self, former_names: dict[str, str] | None = None) -> None:
        """Tells the cluster what the people with a waiting change may do now. `former_names` are by id."""
        if not _can_write():
            return
        client = _client(find_cluster(for_writing=True), FIND_TIMEOUT_S)
        renamed = [Person(name, id) for id, name in (former_names or {}).items()]
        people = [*renamed, *client.call(ListPeople()).items]
        if people := [replace(person, rights=_present_rights(person)) for person in people]:
            client.call(RecheckPeople(people))


def _present_rights(person: Person) -> Rights | None:
    """None for a mere name that is no user's, such as one that was given to a command."""
    model = get_user_model()
    field, value = ("pk", person.id) if person.id else (str(model.USERNAME_FIELD), person.name)
    try:
        user = model._default_manager.get(**{field: value})
    except model.DoesNotExist:
        return Rights() if person.id else None
    except (ValueError, ValidationError):  # another program has used this token, with ids of its own
        return None
    return _rights_of(user) if user.is_active and getattr(user, "is_staff", True) else Rights()


def _can_write() -> bool:
    with suppress(Invalid):
        if find_cluster(for_writing=True).is_local:
            return True
    return bool(option("RAFTSTORE_ADMIN_TOKEN") or option("RAFTSTORE_ADMIN_TOKEN_FILE"))


def _has_quorum(address: ClusterAddress, url: str) -> bool:
    try:
        _client(address.only(url), PROBE_TIMEOUT_S).call(WhoAmI())
    except StoreError:
        return False
    return True


@lru_cache(maxsize=32)
def _client(address: ClusterAddress, timeout_s: float) -> Client:
    return address.connect(timeout_s)


def _rights_of(user: Any) -> Rights:
    # A user model without `PermissionsMixin` has only `has_perm`, so no group can limit it.
    has_groups = hasattr(user, "groups") and not getattr(user, "is_superuser", False)
    limits, unlisted = _group_limits() if has_groups else ({}, [""])
    is_limited = not unlisted or (limits and user.groups.filter(name__in=limits).exists())

    def scope(codename: str) -> tuple[str, ...]:
        if not user.has_perm(f"cluster_admin.{codename}"):
            return ()
        if not is_limited:
            return ("",)
        own = getattr(user, "user_permissions", None)
        if own and own.filter(content_type__app_label="cluster_admin", codename=codename).exists():
            return ("",)
        groups = user.groups.filter(
            permissions__content_type__app_label="cluster_admin", permissions__codename=codename
        )
        return tuple(outermost(prefix for group in groups for prefix in limits.get(group.name, unlisted)))

    keys = Rights(scope("view_key"), scope("change_key"), approve=scope("approve_key"))
    # The cluster knows these rights only as a whole, so a grant for some of the keys cannot give them.
    revealable = Rights(scope("reveal_key"))
    secrets = bool(keys.readable) and all(map(revealable.may_read, keys.readable))
    emergency = bool(keys.write) and all(map(Rights(scope("emergency_key")).may_read, keys.write))
    return replace(keys, secrets=secrets, emergency=emergency, admin=scope("change_cluster") == ("",))


def _group_limits() -> tuple[dict[str, list[str]], list[str]]:
    """The prefixes of each listed group, and those of any other group.

    A mistake must not lift a limit, and any group could be the one that a wrong name was meant for.
    """
    try:
        if (limits := group_limits()) and (absent := absent_groups(limits)):
            log.error("RAFTSTORE_GROUP_PREFIXES names %r, which is not a group. %s", absent[0], NO_ACCESS)
            return limits, []
    except Invalid as error:
        log.error("%s %s", error.detail, NO_ACCESS)
        return {}, []
    return limits, [""]
