"""`check`: do the live values fit the code that is about to ship?"""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from django.core.management.base import CommandError
from msgspec import Struct

from cluster_admin.management.output import Output
from cluster_admin.management.subcommands import Subcommands
from raftstore.client import Client, StoreError
from raftstore.config.discovery import declared_fields
from raftstore.config.fields import Field
from raftstore.config.loading import load, prefixes_to_follow
from raftstore.config.schemas import DECLARED, as_secret, rules_of, schema_of
from raftstore.config.type_schemas import JsonSchema
from raftstore.model import requests
from raftstore.model.replies import PendingChange
from raftstore.model.values import decode_value, encode_value


class Problem(Struct, frozen=True):
    key: str
    problem: str


class Report(Struct):
    revision: int
    declared: int
    problems: list[Problem]
    undeclared: list[str]
    in_clear: list[str]
    published: list[str] = []


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("check", check, "Check the live values against this project's declarations.")
    parser.add_argument("--prefix", help="where to look for undeclared keys (default: the declared prefixes)")
    parser.add_argument(
        "--publish", action="store_true", help="if all fit, store the declarations as schemas"
    )
    parser.add_argument("--force", action="store_true", help="let --publish replace hand-written schemas")


def check(store: Client, args: Namespace, out: Output) -> None:
    if not (fields := declared_fields()):
        raise CommandError(
            "No settings are declared. Put a Config class in the `config` module of an installed app, "
            "and run this with that project's manage.py."
        )
    report = _examine(store, fields, args.prefix)
    if args.publish and not report.problems:
        schemas = _changed_schemas(store, fields, report.problems, may_replace=args.force)
        if not report.problems:
            _publish(store, schemas, report)
    if out.is_json:
        out.json(report)
    else:
        _show(report, out, was_publishing=args.publish)
    if report.problems:
        raise CommandError(
            f"The check failed for {len({found.key for found in report.problems})} of the keys."
        )


def _examine(store: Client, fields: list[Field], prefix: str | None) -> Report:
    rights = store.call(requests.WhoAmI()).rights
    revision = store.call(requests.ListKeys(limit=1)).revision
    by_key = _by_key(fields)
    versions = load(store, fields, rights, revision)
    problems = [Problem(field.key, version.error) for field, version in versions.items() if version.error]
    prefixes = prefixes_to_follow(fields, rights)
    for what, change in _pending(store, prefixes):
        for field in by_key.get(change.key, ()):
            if error := field.judge(change).error:
                problems.append(Problem(field.key, f"{what}: {error}"))
    undeclared, in_clear = [], []
    for where in prefixes if prefix is None else [prefix]:
        for item in store.list(where, revision=revision).items:
            if item.key not in by_key:
                undeclared.append(item.key)
            elif not item.secret and any(field.spec.secret for field in by_key[item.key]):
                in_clear.append(item.key)
    return Report(revision, len(by_key), list(dict.fromkeys(problems)), undeclared, in_clear)


def _pending(store: Client, prefixes: list[str]) -> Iterator[tuple[str, PendingChange]]:
    """What timers will write while the new code runs."""
    for prefix in prefixes:
        for scheduled in store.pages(requests.ListScheduled(prefix)):
            waiting = (item for item in scheduled.items if item.status == "pending")
            yield from ((f"After scheduled change {item.id}", item) for item in waiting)
        for temporary in store.pages(requests.ListTemporary(prefix)):
            yield from (("Once its temporary change ends", item) for item in temporary.items)


def _changed_schemas(
    store: Client, fields: list[Field], problems: list[Problem], *, may_replace: bool
) -> dict[str, JsonSchema]:
    present: dict[str, Any] = {item.prefix: item.schema for item in store.call(requests.ListSchemas()).items}
    changed = {}
    for key, declarations in _by_key(fields).items():
        schemas = [schema_of(field) for field in declarations]
        schema, old = schemas[0], present.get(key, {DECLARED: True})
        old = old if isinstance(old, dict) else {}
        # Older code may still run, and relies on the key staying secret.
        if any(other.get("writeOnly") for other in (*schemas, old)):
            schema = as_secret(schema)
        if any(rules_of(other) != rules_of(schema) for other in schemas):
            owners = " and ".join(field.owner.__name__ for field in declarations)
            problems.append(Problem(key, f"{owners} declare {key!r} with different types. Make them agree."))
        elif not (old.get(DECLARED) or may_replace):
            problems.append(Problem(key, f"{key!r} has a hand-written schema. Replace it with --force."))
        elif decode_value(encode_value(schema)) != old:
            changed[key] = schema
    return changed


def _publish(store: Client, schemas: dict[str, JsonSchema], report: Report) -> None:
    for key, schema in schemas.items():
        try:
            store.set_schema(key, schema, comment="Declared in code")
        except StoreError as error:
            if error.code not in ("conflict", "invalid", "too_large"):
                raise
            report.problems.append(Problem(key, f"The schema of {key!r} was refused. {error.detail}"))
        else:
            report.published.append(key)


def _by_key(fields: list[Field]) -> dict[str, list[Field]]:
    by_key = defaultdict(list)
    for field in fields:
        by_key[field.key].append(field)
    return dict(by_key)


def _show(report: Report, out: Output, *, was_publishing: bool) -> None:
    for found in report.problems:
        out.line(("problem     ", "bold red"), found.problem)
    for key in report.in_clear:
        out.line(("not secret  ", "yellow"), key, " is declared secret but stored in clear. Set it again.")
    for key in report.undeclared:
        out.line(("undeclared  ", "yellow"), key)
    for key in report.published:
        out.line(("published   ", "green"), key)
    if not report.problems:
        out.line(f"All {report.declared} declared settings fit, at revision {report.revision}.")
        if was_publishing and not report.published:
            out.line("Their schemas are up to date.")
