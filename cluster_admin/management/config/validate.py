"""`validate`: would this project accept a file's values? It needs no cluster."""

from argparse import Namespace
from collections.abc import Iterator
from difflib import get_close_matches

from django.core.management.base import CommandError

from cluster_admin.management.config.check import refusals, required_fields
from cluster_admin.management.config.files import add_file_options, files_of, profiles_of
from cluster_admin.management.config.publishing import Problem
from cluster_admin.management.output import Output
from cluster_admin.management.subcommands import Subcommands
from raftstore.config.fields import Field, ParsedValue, TargetedField
from raftstore.config.files import DeclaredValues, declared_schemas, read_declared
from raftstore.config.options import attribute_names
from raftstore.formats.reading import parse_layers
from raftstore.formats.refusals import naming_file
from raftstore.model.errors import Invalid
from raftstore.model.flags.context import BUILT_IN
from raftstore.model.flags.mistakes import attributes_of, check_attribute, mistakes_in
from raftstore.model.flags.rules import StoredRules, parse_stored
from raftstore.model.keys import check_prefix
from raftstore.model.wording import counted

# The search for a similar name takes time by the number of settings.
MAX_HINTS = 20


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add(
        "validate", validate, "Check a file against this project's declared settings, without a cluster."
    )
    add_file_options(parser)
    parser.set_defaults(needs_cluster=False)


def validate(_: None, args: Namespace, out: Output) -> None:
    fields, prefix, files = required_fields(), check_prefix(args.prefix), files_of(args)
    parsed = parse_layers(files, args.format, profiles_of(args))
    with naming_file(name := " + ".join(each for each, _ in files)):
        found = read_declared(parsed, fields, declared_schemas(fields), prefix, args.lowercase)
    problems = [*_undeclared(found, fields), *(Problem(*error) for error in found.errors)]
    problems += refusals("", found.values, {field: field.default for field in fields} | found.values)
    notes = list(parsed.notes)
    for field, value in found.values.items():
        try:
            notes += [f"In {field.key!r}, {mistake}." for mistake in _mistakes(field, value)]
        except Invalid as error:
            problems.append(Problem(field.key, f"For the key {field.key!r}: {error.detail}"))
    problems = sorted(dict.fromkeys(problems), key=lambda each: each.key)
    count = len({field.key for field in found.values}) + len(found.undeclared)
    rows = [(("problem     ", "bold red"), each.problem) for each in problems]
    document = {"keys": count, "problems": problems}
    out.report(document, rows or [[f"{name} is valid. It has {counted(count, 'key')}."]])
    for note in notes:
        out.note(note)
    if problems:
        raise CommandError(f"{name} is not valid for {counted(len({each.key for each in problems}), 'key')}.")


def _undeclared(found: DeclaredValues, fields: list[Field]) -> Iterator[Problem]:
    for place, key in enumerate(found.undeclared):
        near = get_close_matches(key, [field.key for field in fields], 1) if place < MAX_HINTS else []
        hint = f" Did you mean {near[0]!r}?" if near else ""
        yield Problem(key, f"This project does not declare {key!r}.{hint}")


def _mistakes(field: Field, value: ParsedValue) -> Iterator[str]:
    """Raises for the rules that a node would refuse, and gives its warnings about others."""
    is_targeted = isinstance(field, TargetedField) and not value.error
    if is_targeted and isinstance(stored := parse_stored(value.raw, is_flag=field.is_flag), StoredRules):
        for name in sorted(attributes_of(stored.rules) - {field.spec.by, *BUILT_IN}):
            yield from check_attribute(name, attribute_names())
        if stored.enabled:
            yield from mistakes_in(stored.rules)
