"""Random setting types, each with a way to make values that it holds, and JSON that nearly fits them."""

import dataclasses
import enum
import json
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict
from uuid import UUID

import msgspec
from django.db.models import TextChoices
from msgspec import Meta, Raw

PARIS = timezone(timedelta(hours=1))


class Kind(NamedTuple):
    type: Any
    make: Callable
    # msgspec allows a union only one member of each JSON type.
    json_types: str
    is_hashable: bool = True
    is_key: bool = False
    is_ordered: bool = False


class Size(enum.IntEnum):
    SMALL = 1
    LARGE = 7


class Mode(TextChoices):
    FAST = "a", "As fast as possible"
    SAFE = "7"


class Access(enum.Flag):
    READ = 1
    WRITE = 4


@dataclasses.dataclass(frozen=True)
class Tree:
    due: time
    children: "tuple[Tree, ...]" = ()


class Card(msgspec.Struct, tag=True, frozen=True):
    fee: Decimal


class Invoice(msgspec.Struct, tag=True, frozen=True, rename="camel"):
    due_days: int = 30


def among(kind, json_types, *values, **traits):
    return Kind(kind, lambda rng: rng.choice(values), json_types, **traits)


def ordered(kind, json_types, *values):
    return among(kind, json_types, *values, is_key=True, is_ordered=True)


def text(pattern, *values):
    return among(Annotated[str, Meta(pattern=pattern)], "s", *values, is_key=True)


SCALARS = [
    among(bool, "b", True, False),
    ordered(int, "i", 0, 7, -1, 100, 9007199254740993, 10**23),
    ordered(Annotated[int, Meta(gt=0, le=100, multiple_of=2)], "i", 2, 8, 100),
    ordered(float, "f", 0.0, 0.1, 7.0, -2.5, 1e23, 5e-324),
    ordered(Annotated[float, Meta(gt=0.1, lt=100)], "f", 0.5, 7.0, 99.9),
    ordered(Annotated[float, Meta(multiple_of=0.1)], "f", 0.1, 0.2, 0.0),
    ordered(Decimal, "s", *map(Decimal, ("0", "4.90", "-1", "0.1000000000000000000001", "1E+23"))),
    ordered(date, "s", date.min, date(2027, 2, 28), date(2028, 2, 29), date.max),
    ordered(time, "s", time(0), time(10), time(10, 0, 1), time.max),
    ordered(Annotated[time, Meta(tz=True)], "s", time(9, tzinfo=UTC), time(10, 30, tzinfo=PARIS)),
    ordered(datetime, "s", datetime(2027, 1, 1, 9, tzinfo=UTC), datetime(2027, 1, 1, 10, 30, tzinfo=PARIS)),
    ordered(Annotated[datetime, Meta(tz=False)], "s", datetime.min, datetime(2027, 1, 1, 10)),
    ordered(timedelta, "s", timedelta(0), timedelta(minutes=5), timedelta(-1, 0, 1), timedelta(999_999)),
    among(str, "s", "", "007", "é\n", is_key=True),
    among(Annotated[str, Meta(min_length=1, max_length=2)], "s", "a", "😀😀", is_key=True),
    text("^[a-z]+$", "a", "abc"),
    text(r"^\w+\Z", "é", "a_1"),
    text(r"^\d{,2}\s?$", "", "١", "7\x1c"),
    text(r"^[^\W\d][\w&~[-]*$", "é", "a&["),
    text(r"^[\S][^\s]?[\D]?$", "a", "é😀-"),
    text(r"\D\S{}|\$", "a7{}", "$"),
    among(UUID, "s", UUID(int=0), UUID(int=2**127 + 5), is_key=True),
    among(list[Annotated[bytes, Meta(min_length=1, max_length=2)]], "a", [b"a", b"ab"], is_hashable=False),
    among(Literal["a", "7"], "s", "a", "7", is_key=True),
    among(Literal[0, 1, 7], "i", 0, 1, 7, is_key=True, is_ordered=True),
    among(Literal["a", 1, None], "sin", "a", 1, None),
    among(Size, "i", *Size, is_key=True, is_ordered=True),
    among(Mode, "s", *Mode, is_key=True),
    among(Access, "i", Access(0), Access.READ, Access.READ | Access.WRITE),
    among(Tree, "o", Tree(time(9)), Tree(time(9), (Tree(time(10), (Tree(time(11)),)),))),
    among(Card | Invoice, "o", Card(Decimal("4.90")), Invoice(), Invoice(7)),
    among(Any, "bifsnao", 1, 7.0, "a", None, True),
]
NONE = among(None, "n", None)

ODD_NUMBERS = "0 -0 -0.0 1 1.0 7 7.0 7.5 0.7e1 8.0 1E2 100.0 101 -1 0.1 0.3 4.90 1e23 1e-999 -1e-999 0e999 5"
ODD_TEXTS = [
    *(
        "",
        "a",
        "A",
        "abc",
        "abc\n",
        "é",
        "١",
        "😀😀😀",
        "7",
        "07",
        "-0",
        "7.0",
        "8",
        "1_0",
        " 1",
        "a-b",
        "7 ",
        "1e999",
    ),
    *("nan", "NaN", "-Infinity", "4.90", "1e-999", "YQ==", "YQ", "YWJj", "0" * 32, "Card", "Invoice", "null"),
    *("10:00", "10:00:00", "9:00", "24:00", "23:59:60", "10:00Z", "10:00:00+0100", "10:00:00.1234567"),
    *("2027-02-28", "2027-02-30", "0000-01-01", "20270228", "2027-01-01T10:00", "2027-01-01 10:00+01:00"),
    *("2027-01-01T09:00:00Z", "2027-01-01t09:00:00z", "2027-01-01T10:00:00", "9999-12-31T23:59:59.9999999Z"),
    *("PT5M", "PT10M", "pt300s", "+P1D", "-P1D", "P1W", "P1M", "PT", "PT1.5H30M", "P999999999999D"),
]
ODD = [
    *(Raw(number) for number in ODD_NUMBERS.split()),
    *(Raw(number) for number in ("0.1000000000000000000001", "99.99999999999999999999", "1" + "0" * 400)),
    *ODD_TEXTS,
    *(None, True, False, [], {}, [1, 1], [[1]], {"a": 1}),
]


def random_kind(rng, depth):
    if depth == 0:
        return rng.choice(SCALARS)
    parts = [random_kind(rng, rng.randrange(depth)) for _ in range(2)]
    return rng.choice([_optional, _union, _sequence, _set, _tuple, _dict, _record])(rng, *parts)


def _optional(rng, first, _):
    return _union(rng, first, NONE)


def _union(rng, first, second):
    if set(first.json_types) & set(second.json_types):
        return first
    # Which member a number belongs to is a matter of its spelling.
    is_ambiguous = Decimal in (first.type, second.type) or any("|" in str(k.type) for k in (first, second))
    if is_ambiguous and set("if") & set(first.json_types + second.json_types):
        return first
    return Kind(
        first.type | second.type,
        lambda rng: rng.choice([first, second]).make(rng),
        first.json_types + second.json_types,
        first.is_hashable and second.is_hashable,
        is_ordered=first.is_ordered and second is NONE,
    )


def _sequence(rng, item, _):
    cls, kind = rng.choice([(list, list[item.type]), (tuple, tuple[item.type, ...])])
    least, most = rng.choice([(0, 3), (1, 2)])
    return Kind(
        Annotated[kind, Meta(min_length=least, max_length=most)] if least else kind,
        lambda rng: cls(item.make(rng) for _ in range(rng.randint(least, most))),
        "a",
        cls is tuple and item.is_hashable,
    )


def _set(rng, item, _):
    if not item.is_hashable:
        return item
    cls = rng.choice([set, frozenset])
    kind = rng.choice([cls[item.type], Annotated[cls[item.type], Meta(min_length=1, max_length=2)]])
    return Kind(kind, lambda rng: cls(item.make(rng) for _ in range(2)), "a", cls is frozenset)


def _tuple(rng, first, second):
    return Kind(
        tuple[first.type, second.type],
        lambda rng: (first.make(rng), second.make(rng)),
        "bifsao",  # msgspec crashes on a union of such a tuple and a type with constraints
        first.is_hashable and second.is_hashable,
    )


def _dict(rng, value, _):
    key = rng.choice([kind for kind in SCALARS if kind.is_key])
    kind = rng.choice([dict[key.type, value.type], Annotated[dict[key.type, value.type], Meta(max_length=2)]])
    return Kind(kind, lambda rng: {key.make(rng): value.make(rng) for _ in range(2)}, "o", False)


def _record(rng, first, second):
    fields = [("a", first.type), ("b", second.type)]
    with_default = [fields[0], (*fields[1], dataclasses.field(default_factory=lambda: second.make(rng)))]
    cls, json_type, is_hashable = rng.choice(
        [
            (dataclasses.make_dataclass("Frozen", with_default, frozen=True), "o", True),
            (dataclasses.make_dataclass("Mutable", fields), "o", False),
            (msgspec.defstruct("Row", fields, array_like=True, frozen=True), "a", True),
            (NamedTuple("Pair", fields), "a", True),
            (TypedDict("Typed", {"a": first.type, "b": NotRequired[second.type]}), "o", False),
        ]
    )
    is_hashable = is_hashable and first.is_hashable and second.is_hashable
    return Kind(cls, lambda rng: cls(a=first.make(rng), b=second.make(rng)), json_type, is_hashable)


def nearly(rng, raw):
    """This JSON with one part changed."""
    return msgspec.json.encode(_changed(rng, json.loads(raw, parse_float=Raw)))


def _changed(rng, value):
    if isinstance(value, list) and value and rng.random() < 0.9:
        at = rng.randrange(len(value))
        middle = rng.choice([[], [value[at]] * 2, *[[_changed(rng, value[at])]] * 6])
        return value[:at] + middle + value[at + 1 :]
    if isinstance(value, dict) and value and rng.random() < 0.9:
        name = rng.choice(list(value))
        rest = {other: member for other, member in value.items() if other != name}
        renamed = {rng.choice(ODD_TEXTS): value[name]}
        return rng.choice(
            [rest, rest | renamed, value | renamed, *[rest | {name: _changed(rng, value[name])}] * 4]
        )
    if type(value) is int and rng.random() < 0.3:
        return Raw(f"{value}.0")
    return rng.choice(ODD)
