import keyword
import re
import unicodedata
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any, NamedTuple

from django.apps import apps
from django.conf import settings
from django.core.management.base import CommandError
from django.db import DatabaseError
from msgspec import Raw

from cluster_admin.management.base import RaftCommand
from cluster_admin.management.connection import connect
from cluster_admin.management.copying import add_copy_options, copy_values
from cluster_admin.management.output import printable
from raftstore.model.flags.rules import FALSE, TRUE, Condition, StoredRule, StoredRules
from raftstore.model.keys import check_key
from raftstore.model.limits import MAX_PAGE_ITEMS
from raftstore.model.requests import ListSchemas
from raftstore.model.schemas import marks_of


class Converted(NamedTuple):
    """A flag, switch or sample as a value of ours. `losses` say what works differently afterwards."""

    kind: str
    name: str
    note: str
    value: Raw
    losses: list[str]


class Command(RaftCommand):
    help = "Copy django-waffle's flags, switches and samples into the cluster, as one revision."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--prefix", default="flags", help="the prefix for the new keys (default: flags)")
        add_copy_options(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        if not apps.is_installed("waffle"):
            raise CommandError("Run this with the manage.py of a project that has waffle installed.")
        prefix = check_key(options["prefix"].removesuffix("/"))
        try:
            found = list(_read_waffle())
        except DatabaseError as error:
            raise CommandError(printable(f"Waffle's tables cannot be read: {error}.")) from None
        values, declarations, losses = {}, [], []
        with connect(options) as store:
            published = store.each(ListSchemas(prefix, limit=MAX_PAGE_ITEMS))
            schemas = {item.prefix: item.schema for item in published}
            for name, each in zip(_attribute_names(found), found, strict=True):
                key, about = f"{prefix}/{name}", f"The {each.kind} {each.name!r}:"
                if not _takes(schemas.get(key), needs_rules=bytes(each.value).startswith(b"{")):
                    losses.append(f"{about} It is not copied, since the schema of {key!r} does not allow it.")
                    continue
                values[key] = each.value
                declarations.append(f"    {name} = {_declaration(each)}")
                if name != each.name:
                    losses.append(f"{about} It is now called {name}.")
                losses += [f"{about} {loss}" for loss in each.losses]
            lines = copy_values(store, prefix, values, options, "django-waffle")
        if getattr(settings, "WAFFLE_OVERRIDE", False):
            losses.append("WAFFLE_OVERRIDE is not carried over: a query string cannot switch a flag.")
        losses += [
            f"WAFFLE_{kind.upper()}_DEFAULT turns on every {kind} without a row. Those cannot be copied. "
            "Declare each one that your code or templates use as Flag(True)."
            for kind in ("flag", "switch", "sample")
            if _is_on_by_default(kind)
        ]
        if losses:
            lines += ["", "What changes:", *(f"- {loss}" for loss in losses)]
        if declarations:
            lines += ["", "Put this in an app's config.py, then run raft_config check --publish:", ""]
            lines += ["from raftstore.config import Config, Flag", "", ""]
            lines += [f"class Flags(Config, prefix={prefix!r}):", *declarations, "", "", "flags = Flags()"]
        self.out.lines([line] for line in lines)


def _is_on_by_default(kind: str) -> bool:
    return bool(getattr(settings, f"WAFFLE_{kind.upper()}_DEFAULT", False))


def _declaration(each: Converted) -> str:
    """Its default is what waffle gives without a row, as in tests and in a new environment."""
    default = ["True"] if _is_on_by_default(each.kind) else []
    help = [f"help={each.note!r}"] if each.note else []
    return f"Flag({', '.join(default + help)})"


def _takes(schema: Any, *, needs_rules: bool) -> bool:
    if not isinstance(schema, dict):
        return schema is not False
    marks = marks_of(schema)
    return marks.is_flag and (marks.allows_rules or not needs_rules)


def _read_waffle() -> Iterator[Converted]:
    import waffle

    for flag in waffle.get_waffle_flag_model().objects.order_by("name"):
        yield Converted("flag", flag.name, flag.note, _flag_value(flag), list(_flag_losses(flag)))
    for switch in waffle.get_waffle_switch_model().objects.order_by("name"):
        yield Converted("switch", switch.name, switch.note, TRUE if switch.active else FALSE, [])
    for sample in waffle.get_waffle_sample_model().objects.order_by("name"):
        if 0 < sample.percent < 100:
            value = StoredRules(rules=[StoredRule(percent=float(sample.percent), value=TRUE)]).encode()
            loss = "It no longer draws at each call. For that, pass a random id: enabled_for(uuid4())."
            yield Converted("sample", sample.name, sample.note, value, [loss])
        else:
            yield Converted("sample", sample.name, sample.note, TRUE if sample.percent > 0 else FALSE, [])


def _attribute_names(found: list[Converted]) -> list[str]:
    """A distinct Python name for each, since a key ends in its attribute's name. Usable names stay."""
    taken = {"override"}
    names: dict[int, str] = {}
    for number, each in sorted(enumerate(found), key=lambda pair: _identifier(pair[1].name) != pair[1].name):
        name = _identifier(each.name)
        while name in taken:
            name += f"_{each.kind}"
        taken.add(name)
        names[number] = name
    return [names[number] for number in range(len(found))]


def _identifier(name: str) -> str:
    # Python normalises the names in source code.
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", name)).lstrip("_")
    name = "".join(letter for letter in name if f"a{letter}".isidentifier())
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"flag_{name}"


def _flag_value(flag: Any) -> Raw:
    if flag.everyone:
        return TRUE
    conditions: dict[str, Condition] = {
        "language": [code for part in flag.languages.split(",") if (code := part.strip())],
        "authenticated": [True] if flag.authenticated else [],
        "staff": [True] if flag.staff else [],
        "superuser": [True] if flag.superusers else [],
        "id": [pk if isinstance(pk, int) else str(pk) for pk in _related(flag, "users", "pk")],
        "groups": _related(flag, "groups", "name"),
    }
    rules = [StoredRule(when={name: listed}, value=TRUE) for name, listed in conditions.items() if listed]
    if flag.percent and flag.percent > 0:
        rules.append(StoredRule(percent=float(flag.percent), value=TRUE))
    return StoredRules(flag.everyone is None, rules).encode() if rules else FALSE


def _related(flag: Any, relation: str, field: str) -> list[Any]:
    """A project's own flag model need not have users and groups."""
    manager = getattr(flag, relation, None)
    return sorted(manager.values_list(field, flat=True)) if manager else []


def _flag_losses(flag: Any) -> Iterator[str]:
    from waffle.models import AbstractBaseFlag, AbstractUserFlag

    if flag.percent and flag.percent > 0 and not flag.everyone:
        yield f"It is on for {flag.percent}% as before, but for other people: waffle drew them at random."
    if flag.testing:
        yield "Testing mode is not carried over. In tests, use override()."
    own = set(type(flag).__mro__) - {*AbstractUserFlag.__mro__, AbstractBaseFlag}
    if any(name.startswith(("is_active", "_is_active")) for cls in own for name in vars(cls)):
        yield f"The logic of {type(flag).__name__} is not carried over. See RAFTSTORE_CONTEXT."
