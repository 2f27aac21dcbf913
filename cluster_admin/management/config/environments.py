"""`compare` and `promote`, between this cluster and one of `RAFTSTORE_CLUSTERS`."""

from argparse import Namespace

from django.core.management.base import CommandError

from cluster_admin.management import arguments
from cluster_admin.management.config import canaries
from cluster_admin.management.config.files import carry_out
from cluster_admin.management.config.write_options import add_write_options
from cluster_admin.management.display import differences_view
from cluster_admin.management.output import Output, printable
from cluster_admin.management.subcommands import Subcommands
from raftstore import formats
from raftstore.config.connection import find_other_cluster
from raftstore.editing.declarations import declared_secrets
from raftstore.model.wording import counted
from raftstore.store.interface import Store

OTHER = "the other cluster's name in RAFTSTORE_CLUSTERS"


def add_to(subcommands: Subcommands) -> None:
    text = "Show how another cluster differs from this one. Exit with 1 if it does, or 3 on an error."
    parser = subcommands.add("compare", compare, text)
    parser.add_argument("prefix", metavar="PREFIX", help="compare the keys under this prefix")
    parser.add_argument("--with", dest="other", metavar="NAME", required=True, help=OTHER)
    parser.set_defaults(check=True)  # for the exit codes of `import --check`

    parser = subcommands.add("promote", promote, "Copy what differs from another cluster, as one revision.")
    parser.add_argument("prefix", metavar="PREFIX", help="copy the keys under this prefix")
    parser.add_argument("--from", dest="other", metavar="NAME", required=True, help=OTHER)
    arguments.add_repeatable(parser, "--only", "GLOB", "copy only the matching keys (repeatable)")
    arguments.add_repeatable(parser, "--exclude", "GLOB", "leave out the matching keys (repeatable)")
    arguments.add_switch(parser, "--prune", "also delete the keys that the other cluster does not have")
    arguments.add_switch(parser, "--copy-ids", "also copy the keys whose rules list other ids than here")
    canaries.add_options(parser)
    add_write_options(parser)


def compare(store: Store, args: Namespace, out: Output) -> None:
    with find_other_cluster(args.other).connect() as other:
        found = formats.compare_clusters(
            store, other, args.prefix, name=args.other, secret_keys=declared_secrets()
        )
    differences = found.differences
    theirs, ours = sum(each.created for each in differences), sum(each.op == "delete" for each in differences)
    summary = (
        f"{theirs:,} only in {args.other} (+), {len(differences) - theirs - ours:,} different "
        f"(here -> {args.other}), {ours:,} only here (-), {found.unchanged:,} the same."
    )
    document = {"revision": found.revision, "items": differences, "unchanged": found.unchanged}
    out.report(document, differences_view(out, differences, summary))
    for note in found.notes:
        out.note(note)
    if differences:
        count = counted(len(differences), "key")
        raise CommandError(printable(f"This cluster differs from {args.other} in {count}."))


def promote(store: Store, args: Namespace, out: Output) -> None:
    with find_other_cluster(args.other).connect() as source:
        plan = formats.plan_promotion(
            store,
            source,
            args.prefix,
            name=args.other,
            only=args.only,
            exclude=args.exclude,
            prune=args.prune,
            copy_ids=args.copy_ids,
            secret_keys=declared_secrets(),
        )
    carry_out(store, plan, args, out, "Promoted")
