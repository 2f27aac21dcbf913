"""`import` and `export`."""

from argparse import ArgumentParser, Namespace
from itertools import filterfalse
from typing import Any

from django.core.management.base import CommandError

from cluster_admin.management import arguments
from cluster_admin.management.config import canaries
from cluster_admin.management.config.write_options import add_write_options
from cluster_admin.management.display import differences_view, summary_of
from cluster_admin.management.output import Output, Part
from cluster_admin.management.subcommands import Subcommands
from raftstore import formats
from raftstore.editing.declarations import declared_secrets, project_schemas
from raftstore.model.errors import Forbidden
from raftstore.model.requests import Accepted, WhoAmI
from raftstore.model.wording import counted
from raftstore.store.interface import Store


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("import", import_file, "Import the keys of a file as one revision.")
    add_file_options(parser)
    arguments.add_switch(
        parser,
        "--check",
        "only compare the file with the cluster; exit with 1 if they differ, or 3 on an error",
    )
    arguments.add_switch(
        parser, "--prune", "delete the keys under the prefix that are not in the file, except secrets"
    )
    arguments.add_switch(
        parser, "--force", "also overwrite temporary changes, and changes made since the last import"
    )
    arguments.add_repeatable(parser, "--secret", "GLOB", "store the matching keys as secrets (repeatable)")
    canaries.add_options(parser)
    add_write_options(parser)

    parser = subcommands.add("export", export, "Print keys in a format that can be imported again.")
    arguments.add_prefix(parser)
    parser.add_argument(
        "--format", choices=formats.EXPORT_FORMATS, default="json", help="the output format (default: json)"
    )
    parser.add_argument(
        "--proposal",
        type=arguments.revision,
        metavar="ID",
        help="export the values as they would be after this open proposal",
    )
    arguments.add_effective(parser)
    arguments.add_reveal(parser)


def add_file_options(parser: ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="- is standard input; later files win")
    parser.add_argument("--prefix", default="", help="put the file's keys under this prefix")
    parser.add_argument(
        "--format", choices=formats.FORMATS, help="the file's format (default: chosen by the file's name)"
    )
    arguments.add_switch(parser, "--lowercase", "convert the file's names to lower case")
    arguments.add_repeatable(parser, "--profile", "NAME", "include this Spring profile (repeatable)")


def files_of(args: Namespace) -> list[tuple[str, bytes]]:
    return [(arguments.file_name(path), arguments.read_bytes(path)) for path in args.files]


def profiles_of(args: Namespace) -> list[str]:
    return [name for names in args.profile for name in names.split(",")]


def import_file(store: Store, args: Namespace, out: Output) -> None:
    *base_files, (name, data) = files_of(args)
    plan = formats.plan_import(
        store,
        data,
        name=name,
        base_files=base_files,
        format=args.format,
        prefix=args.prefix,
        prune=args.prune,
        force=args.force or args.check,
        lowercase=args.lowercase,
        secret_globs=args.secret,
        secret_keys=declared_secrets(),
        declared=project_schemas(),
        profiles=profiles_of(args),
    )
    if args.check:
        _require_readable(store, [difference.key for difference in plan.differences if difference.created])
    missing = set(plan.missing)
    masked = [
        (f"! {key} is masked in the file, and missing from the store", "yellow")
        if key in missing
        else (f"  {key} is masked in the file, and left alone", "dim")
        for key in plan.masked
    ]
    kept = [(f"! {key} was changed since the last import, and is kept", "yellow") for key in plan.kept]
    facts = {"masked": plan.masked, "missing": plan.missing, "drifted": plan.drifted}
    carry_out(store, plan, args, out, "Imported", *masked, *kept, **facts)
    if args.check and (count := len(plan.differences) + len(plan.missing)):
        raise CommandError(f"The store differs from the file in {counted(count, 'key')}.")


def carry_out(
    store: Store,
    plan: formats.ImportPlan,
    args: Namespace,
    out: Output,
    verb: str,
    *lines: Part,
    **facts: Any,
) -> None:
    """Applies or tries the plan of an import or a promotion, and reports it with these lines and facts."""
    canary, revision = canaries.options_of(args), plan.revision
    options = {"comment": args.comment, "batches": args.batches, "canary": canary}
    applies = not (args.dry_run or getattr(args, "check", False))
    writes = applies and bool(plan.differences)
    try:
        # Before anything is printed, so that a pipe that closes early cannot stop it.
        if applies:
            revision = formats.apply_import(store, plan, **options)
        elif args.dry_run:
            formats.preview_import(store, plan, **options)
        if not (writes and canary):
            outcome = f"{verb} at revision {revision}" if writes else "Nothing was written"
            kept = f", {len(plan.kept):,} kept" if plan.kept else ""
            summary = f"{summary_of(plan.differences)}, {plan.unchanged:,} unchanged{kept}. {outcome}."
            document = {"revision": revision, "applied": writes, "items": plan.differences}
            document |= {"unchanged": plan.unchanged, "kept": plan.kept, **facts}
            out.report(document, differences_view(out, plan.differences, *lines, summary))
        elif not out.is_json:
            out.lines(differences_view(out, plan.differences, *lines))
    finally:  # also when the write has become a proposal
        for note in plan.notes:
            out.note(note)
    if writes and canary:
        canaries.show_start(store, args, out, plan.differences[0].key, Accepted(id=revision))


def _require_readable(store: Store, keys: list[str]) -> None:
    """A key that the token may not read looks like one that is missing."""
    me = store.call(WhoAmI())
    if key := next(filterfalse(me.rights.may_read, keys), None):
        raise Forbidden(f"{me.author} may not read {key!r}.")


def export(store: Store, args: Namespace, out: Output) -> None:
    if out.is_json and args.format != "json":
        raise CommandError(f"--json and --format {args.format} ask for two formats. Leave one out.")
    out.exactly(
        formats.export(
            store,
            args.prefix,
            args.format,
            reveal=args.reveal,
            effective=args.effective,
            proposal=args.proposal,
            on_note=out.note,
        )
    )
