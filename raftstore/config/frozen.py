"""Values that many readers can share, since none can alter them."""

import dataclasses
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, NoReturn
from uuid import UUID

from msgspec import Struct

_IMMUTABLE = (str, int, float, type(None), bytes, Decimal, date, time, timedelta, Enum, UUID, frozenset)


class CannotFreeze(Exception):
    """The value holds an object that stays mutable, so each reader needs a copy."""


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("A setting's value is shared and read-only. Change a copy of it.")


class ReadOnlyList(list[Any]):
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ReadOnlyDict(dict[Any, Any]):
    clear = pop = popitem = setdefault = update = __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class ReadOnlySet(set[Any]):
    add = clear = discard = pop = remove = update = __ior__ = __iand__ = __isub__ = __ixor__ = _refuse
    difference_update = intersection_update = symmetric_difference_update = _refuse

    def __repr__(self) -> str:
        return repr(set(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return set, (list(self),)


def freeze(value: Any) -> Any:
    """Takes over a freshly decoded value."""
    if isinstance(value, _IMMUTABLE):
        return value
    if isinstance(value, list):
        return ReadOnlyList(map(freeze, value))
    if isinstance(value, dict):
        return ReadOnlyDict({name: freeze(member) for name, member in value.items()})
    if isinstance(value, set):
        return ReadOnlySet(value)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(freeze, value))
    if isinstance(value, Struct) and value.__struct_config__.frozen:
        members = {name: freeze(getattr(value, name)) for name in value.__struct_fields__}
        return type(value)(**members)
    if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, freeze(getattr(value, field.name)))
        return value
    raise CannotFreeze
