"""Feature flags: on or off, or on for some people."""

from collections.abc import Callable, Mapping
from functools import wraps
from hashlib import sha256
from typing import Annotated, Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction, sync_to_async
from msgspec import Meta, Struct

from raftstore.config.fields import Field, Spec
from raftstore.config.memory import memory
from raftstore.config.mirror import reader

View = TypeVar("View", bound=Callable[..., Any])


class Rollout(Struct, frozen=True, forbid_unknown_fields=True):
    """On for whoever meets any of these. `users` holds user names or primary keys."""

    percent: Annotated[float, Meta(ge=0, le=100)] = 0
    users: frozenset[str | int] = frozenset()
    groups: frozenset[str] = frozenset()
    staff: bool = False


RULE = bool | Rollout


class Flag:
    """Reading the attribute gives this object and no value yet, so a decorator can take it at import."""

    key: str
    _read: Callable[[None], bool | Rollout]

    def __init__(self, default: bool | Mapping[str, Any] = False, *, help: str = "") -> None:
        self.spec = Spec(default, help=help)

    def bound_to(self, field: Field) -> "Flag":
        flag = Flag(self.spec.default, help=self.spec.help)
        flag.key, flag._read = field.key, reader(field)
        return flag

    def __bool__(self) -> bool:
        """Whether it is on for everyone."""
        return self._read(None) is True

    def enabled_for(self, who: Any) -> bool:
        """For a user, a request, or a string or number that identifies someone."""
        rule = self._read(None)
        if isinstance(rule, bool):
            return rule
        if hasattr(who, "META"):
            who = getattr(who, "user", None)
        identity = getattr(who, "pk", None) if hasattr(who, "is_authenticated") else getattr(who, "pk", who)
        if identity is None or identity == "":
            return False
        return (
            not rule.users.isdisjoint(_names(who, identity))
            or (rule.staff and bool(getattr(who, "is_staff", False)))
            or (rule.percent > 0 and _place(self.key, identity) < rule.percent)
            or (bool(rule.groups) and not rule.groups.isdisjoint(_groups(who)))
        )

    async def aenabled_for(self, who: Any) -> bool:
        """For async code, which may not query for a request's user or a user's groups."""
        return await sync_to_async(self.enabled_for)(who)


def declared_flag(key: str) -> Flag | None:
    flags = (getattr(field.owner, field.name) for field in memory.by_key.get(key, ()) if field.kind is RULE)
    return next(flags, None)


def flag_required(flag: Flag) -> Callable[[View], View]:
    """The view answers 404 to those for whom the flag is off."""
    from django.http import Http404  # it loads the ORM, which commands would otherwise wait for

    if not isinstance(flag, Flag):
        raise TypeError("flag_required takes a flag, as in @flag_required(shop.new_checkout).")

    def decorate(view: View) -> View:
        def guarded(request: Any, *args: Any, **kwargs: Any) -> Any:
            if not flag.enabled_for(request):
                raise Http404
            return view(request, *args, **kwargs)

        async def guarded_async(request: Any, *args: Any, **kwargs: Any) -> Any:
            if not await flag.aenabled_for(request):
                raise Http404
            return await view(request, *args, **kwargs)

        return cast(View, wraps(view)(guarded_async if iscoroutinefunction(view) else guarded))

    return decorate


def _names(who: Any, identity: Any) -> list[Any]:
    return [identity, str(identity), who.get_username() if hasattr(who, "get_username") else None]


def _place(key: str, identity: Any) -> float:
    """Where someone stands for this flag, from 0 to under 100. Changing this reshuffles every rollout."""
    digest = sha256(f"{key}\0{identity}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:4]) * 100 / 2**32


def _groups(user: Any) -> frozenset[str]:
    """Kept on the user object, as Django does with permissions, so a request makes one query at most."""
    if not hasattr(user, "groups"):
        return frozenset()
    if not hasattr(user, "_raftstore_groups"):
        user._raftstore_groups = frozenset(group.name for group in user.groups.all())
    return cast(frozenset[str], user._raftstore_groups)
