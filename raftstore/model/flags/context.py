"""Whom a flag is evaluated for."""

import logging
from collections.abc import Iterable, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any

# Rules compare text, so 42 and "42" are the same. None is a missing attribute.
Attribute = str | frozenset[str] | None
_PLAIN = frozenset({str, int, float, bool, type(None)})
_LISTS = frozenset({list, tuple, set, frozenset})
YES_OR_NO = ("staff", "superuser", "authenticated")
# What requests and users have in every project.
BUILT_IN = ("id", "user_id", "username", "email", "groups", *YES_OR_NO, "language")


class _Nested(frozenset[str]):
    """Stands for an attribute that holds others. It exists, but has no value to compare."""


NESTED = _Nested()


@lru_cache(256)
def warn_once(message: str) -> None:
    """For a mistake in a rule that shows only when it meets an attribute, which it does on every request."""
    logging.getLogger("raftstore.config").warning("%s", message)


class Subject:
    """Whatever rules can ask about."""

    __slots__ = ()

    def get(self, name: str) -> Attribute:
        """The attribute as rules see it: a string, a set of strings for a list, or None if it is missing."""
        raise NotImplementedError

    def lasting_id(self) -> Attribute:
        """The id, for a percentage. A request's visitor is given one here."""
        return self.get("id")


class Context(Subject):
    """An id and any other attributes, as in `Context("42", country="DE")`.

    An attribute may be a function without arguments. It is called once, and only if a rule needs it.
    A dotted name reaches into a mapping.
    """

    __slots__ = ("_given", "_known")

    def __init__(self, id: Any = None, **attributes: Any) -> None:
        attributes["id"], self._given = id, attributes
        self._known: dict[str, Attribute] = {}

    @classmethod
    def of(cls, id: Any, attributes: Mapping[str, Any]) -> "Context":
        """For attributes whose names come from outside. Without an id, theirs counts."""
        context = cls(attributes.get("id") if id is None else id)
        context._given |= {**attributes, "id": context._given["id"]}
        return context

    def get(self, name: str) -> Attribute:
        if type(given := self._given.get(name)) is str and given:
            return given
        if type(given) is bool:
            return "true" if given else "false"
        if name in self._known:
            return self._known[name]
        if given is None and name == "user_id" and name not in self._given:
            return self.get("id")
        if callable(given) or (given is None and "." in name):
            given = self._look_up(name)
        if not (found := as_attribute(given)) and found == "" and name in ("id", "user_id"):
            found = None
        self._known[name] = found
        return found

    def _look_up(self, name: str) -> Any:
        if name in self._given or "." not in name:
            if callable(given := self._given.get(name)):
                given = self._given[name] = given()
            return given
        outer, _, inner = name.rpartition(".")
        given = holder.get(inner) if isinstance(holder := self._look_up(outer), Mapping) else None
        # Reading an object's fields would let whoever writes rules probe any of them, such as a password.
        if not (isinstance(holder, Mapping | list) or type(holder) in _PLAIN):
            warn_once(
                f"A rule needs {name!r}, which is missing because {outer!r} is not a dict. Give it as one."
            )
        return given() if callable(given) else given

    def is_plain(self) -> bool:
        """Whether every attribute can be read without running the application's code, such as a query."""
        return all(
            _PLAIN.issuperset(map(type, given if type(given) in _LISTS else [given]))
            for given in self._given.values()
        )


def as_attribute(value: Any) -> Attribute:
    if type(value) is str or value is None:
        return value
    if type(value) is int:
        return f"{value}"
    if type(value) in _LISTS:
        for member in value:
            if type(member) is not str:
                break
        else:
            return frozenset(value)
    if isinstance(value, int) or not isinstance(value, Iterable) or isinstance(value, str):
        return as_text(value)
    if isinstance(value, Mapping):
        return NESTED
    if hasattr(value, "casefold"):  # a lazy string
        return str(value)
    return frozenset(text for member in value if isinstance(text := as_attribute(member), str))


def as_text(value: Any) -> str:
    if type(value) is int:
        return str(value)
    match value:
        case bool():
            return "true" if value else "false"
        case Enum():
            return as_text(value.value)
        case float() | Decimal() if (number := Decimal(str(value))).is_finite():
            return str(int(number)) if number == int(number) else str(float(number))
        case date() | time():
            return value.isoformat()
    return str(getattr(value, "pk", value))
