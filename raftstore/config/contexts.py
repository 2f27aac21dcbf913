"""Requests and users as contexts. Each attribute is worked out only when a rule asks for it."""

import logging
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar, cast

from django.core.exceptions import ImproperlyConfigured, SynchronousOnlyOperation
from django.core.signals import setting_changed
from django.db import connections
from django.dispatch import receiver
from django.utils.functional import SimpleLazyObject, empty
from django.utils.module_loading import import_string
from msgspec import Struct

from raftstore.config.authentication import pending_authenticators, user_of
from raftstore.config.options import option
from raftstore.model.flags.context import Attribute, Context, Subject, as_attribute

T = TypeVar("T")
log = logging.getLogger("raftstore.config")
_is_loading_user = ContextVar("raftstore_is_loading_user", default=False)
# Looking up an option that is not set takes longer than evaluating five rules.
_named = cache(option)
_plain_getattr = object.__getattribute__


def context_of(who: Any, current: Any = None) -> Subject:
    """`who` is a request, a user or another model instance, an id, a dict of attributes or a context.

    The user of the `current` request stands for that request, which knows more about them.
    """
    if current is not None and who is not None and who is getattr(current, "user", None):
        who = current
    elif not hasattr(who, "META"):
        if hasattr(who, "pk") or hasattr(who, "is_authenticated"):
            return UserContext(who)
        if isinstance(who, Subject):
            return who
        return Context.of(None, who) if hasattr(who, "keys") else Context(who)
    # A request has one context, whichever wrapper it is passed in, until someone logs in or out.
    request = getattr(who, "_request", who)
    context: RequestContext | None = getattr(request, "_raftstore_context", None)
    user = getattr(request, "user", None)
    if context is None:
        context = request._raftstore_context = RequestContext(request, user)
    elif context.request is not request or context.given_user is not user:
        context = request._raftstore_context = RequestContext(request, user, context.personal_reads)
    return context


def request_context(request: Any) -> "RequestContext":
    return cast(RequestContext, context_of(request))


def _user_id(user: Any) -> Attribute:
    pk = getattr(user, "pk", None)
    return f"{pk}" if type(pk) is int else as_attribute(pk) or None


def _groups(user: Any) -> frozenset[str] | None:
    """Kept on the user object, as Django does with permissions, so a request makes one query at most."""
    groups: frozenset[str] | None = getattr(user, "_raftstore_groups", None)
    if groups is None:
        if getattr(user, "pk", None) is None or not hasattr(user, "groups"):
            return frozenset()
        groups = user._raftstore_groups = _or_missing("The user's groups", _load_groups, user)
    return groups


def _load_groups(user: Any) -> frozenset[str]:
    return frozenset(group.name for group in user.groups.all())


def _flag(attribute: str) -> Callable[[Any], Attribute]:
    return lambda user: "true" if getattr(user, attribute, False) else "false"


_OF_USER: dict[str, Callable[[Any], Attribute]] = {
    "id": _user_id,
    "user_id": _user_id,
    "username": lambda user: (hasattr(user, "get_username") and as_attribute(user.get_username())) or None,
    "email": lambda user: getattr(user, getattr(user, "EMAIL_FIELD", "email"), None) or None,
    "groups": _groups,
    "staff": _flag("is_staff"),
    "superuser": _flag("is_superuser"),
    "authenticated": _flag("is_authenticated"),
}


class ForgivingContext(Subject):
    """Another context, in which an attribute that raises is logged and counts as missing."""

    __slots__ = ("_context", "_known")

    def __init__(self, context: Subject) -> None:
        self._context = context
        self._known: dict[str, Attribute] = {}

    def get(self, name: str) -> Attribute:
        if name not in self._known:
            self._known[name] = _or_missing(f"The attribute {name!r}", self._context.get, name)
        return self._known[name]

    def lasting_id(self) -> Attribute:
        return self.get("id") or _or_missing("The visitor's id", self._context.lasting_id)


class _ProjectAttributes(ForgivingContext):
    """What the function in an option says about a user or a request."""

    def __init__(self, option_name: str, subject: Any) -> None:
        described = _or_missing(f"The attributes from {option_name}", _describe, option_name, subject)
        context, self.names = described or (Context(), ())
        super().__init__(context)


def _describe(option_name: str, subject: Any) -> tuple[Subject, Collection[str]]:
    """The attributes, and their names as far as they show."""
    function = context_function(option_name)
    given = (function and subject is not None and function(subject)) or {}
    if isinstance(given, Subject):
        return given, ()
    return Context.of(None, attributes := dict(given.items())), attributes


class UserContext(Subject):
    _attributes: _ProjectAttributes | None = None

    def __init__(self, user: Any) -> None:
        self.user = user

    def get(self, name: str) -> Attribute:
        if of_user := _OF_USER.get(name):
            return of_user(self.user)
        if _named("RAFTSTORE_USER_CONTEXT"):
            found = (attributes := self.attributes()).get(name)
            if found is not None or name.partition(".")[0] in attributes.names:
                return found
        if (name == "language" or _named("RAFTSTORE_CONTEXT")) and _is_logged_in(self.user):
            _warn_of_missing_request(name)
        return None

    def attributes(self) -> _ProjectAttributes:
        if self._attributes is None:
            user = self.user if _is_logged_in(self.user) else None
            self._attributes = _ProjectAttributes("RAFTSTORE_USER_CONTEXT", user)
        return self._attributes


class RequestContext(Struct, Subject, eq=False):
    """`view` is needed only without a URLconf."""

    request: Any
    given_user: Any
    # How often the response has depended on the person so far.
    personal_reads: int = 0
    view: Any = None
    _user: Any = empty
    _person: UserContext | None = None
    _attributes: _ProjectAttributes | None = None

    def get(self, name: str) -> Attribute:
        if name in _OF_USER:
            user = self.user() if self._user is empty else self._user
            if name == "id":
                return _user_id(user) or self._visitor_id(may_create=False)
            return _OF_USER[name](user)
        if name == "language":
            return getattr(self.request, "LANGUAGE_CODE", None)
        # The user's come first, since a task knows only those.
        if _named("RAFTSTORE_USER_CONTEXT") and (found := self.person().attributes().get(name)) is not None:
            return found
        if self._attributes is None:
            if not _named("RAFTSTORE_CONTEXT"):
                return None
            request = self.request
            has_user = hasattr(request, "user") and pending_authenticators(request, self.view) is None
            subject = request if has_user else _RequestWithUser(self)
            self._attributes = _ProjectAttributes("RAFTSTORE_CONTEXT", subject)
        return self._attributes.get(name)

    def lasting_id(self) -> Attribute:
        return _user_id(self.user()) or self._visitor_id(may_create=True)

    def user(self) -> Any:
        """As the view will see them."""
        if self._user is empty:
            if type(user := self.given_user) is SimpleLazyObject:
                user = _plain_getattr(user, "_wrapped")  # each read through the wrapper costs a whole rule
            if user is None or user is empty or pending_authenticators(self.request, self.view) is not None:
                if _is_loading_user.get():  # the authentication itself evaluates a flag
                    return None
                token = _is_loading_user.set(True)
                user = _or_missing("The request's user", user_of, self.request, self.view)
                _is_loading_user.reset(token)
            self._user = user
        return self._user

    def person(self) -> UserContext:
        user = self.user()
        if self._person is None or self._person.user is not user:
            self._person = UserContext(user)
        return self._person

    def preload(self, names: Iterable[str]) -> None:
        """Loads these attributes of the user in advance."""
        for name in names:
            (self.person() if name in _OF_USER else self.person().attributes()).get(name)

    def _visitor_id(self, *, may_create: bool) -> Attribute:
        visitor = getattr(self.request, "_raftstore_visitor", None)
        return visitor.id(self.request, may_create=may_create) if visitor else None


class _RequestWithUser:
    """A request that is not authenticated yet, with the user that it is going to have."""

    def __init__(self, context: RequestContext) -> None:
        self._request = context.request
        self.user = SimpleLazyObject(lambda: context.user() or _anonymous_user())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


def context_function(name: str) -> Callable[[Any], Any] | None:
    """The project's function that this option names."""
    named = _named(name)
    try:
        function: Callable[[Any], Any] | None = import_string(named) if isinstance(named, str) else named
    except ImportError as error:
        raise ImproperlyConfigured(f"{name} cannot be imported: {error}") from None
    if not (function is None or callable(function)):
        raise ImproperlyConfigured(f"{name} does not refer to a function.")
    return function


def _anonymous_user() -> Any:
    return import_string("django.contrib.auth.models.AnonymousUser")()


def _is_logged_in(user: Any) -> bool:
    return bool(getattr(user, "is_authenticated", False))


@cache
def _warn_of_missing_request(name: str) -> None:
    log.warning(
        "A rule needs the attribute %r, which is missing for a user without a request. "
        "Pass the request, or provide the attribute in RAFTSTORE_USER_CONTEXT.",
        name,
    )


def _or_missing(what: str, load: Callable[..., T], *args: Any) -> T | None:
    """Anyone can store a rule that needs it, and that must not break a page."""
    try:
        try:
            return load(*args)
        except SynchronousOnlyOperation:
            # Django refuses queries on an event loop. A synchronous read there has to wait for a thread.
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(copy_context().run, _load_and_disconnect, load, *args).result()
    except Exception:
        log.exception("%s cannot be loaded. Rules treat that as missing.", what)
        return None


def _load_and_disconnect(load: Callable[..., T], *args: Any) -> T:
    try:
        return load(*args)
    finally:
        connections.close_all()


@receiver(setting_changed)
def _forget_options(**_: Any) -> None:
    _named.cache_clear()
