"""`revert`, and `compact`, which ends the chance to."""

from argparse import Namespace

from cluster_admin.management.config import arguments
from cluster_admin.management.config.display import show_differences, summary_of
from cluster_admin.management.config.past import differences
from cluster_admin.management.output import Output
from cluster_admin.management.subcommands import Subcommands
from raftstore.client import Client
from raftstore.model.errors import Invalid, NotFound
from raftstore.model.limits import MAX_PAGE_ITEMS
from raftstore.model.replies import Difference
from raftstore.model.requests import Compact, ListKeys, Revert


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("revert", revert, "Undo one revision, or put a prefix back as it was.")
    arguments.add_either(parser, "revision", "the revision to undo", type=arguments.revision)
    parser.add_argument("--prefix", type=arguments.whole_prefix, help="the keys to put back")
    parser.add_argument(
        "--to-revision", "--to", type=arguments.revision, metavar="N", help="as they were at that revision"
    )
    parser.add_argument("--dry-run", action="store_true", help="show the difference, and write nothing")
    arguments.add_batches(parser)
    arguments.add_comment(parser)

    parser = subcommands.add("compact", compact, "Drop old history for good. Current values stay.")
    arguments.add_either(
        parser, "before", "the revision, date or time from which history is kept", type=arguments.since
    )
    arguments.add_comment(parser)


def revert(store: Client, args: Namespace, out: Output) -> None:
    given = [value is not None for value in (args.revision, args.prefix, args.to_revision)]
    if given not in ([True, False, False], [False, True, True]):
        raise Invalid("Give either a revision to undo, or both --prefix and --to-revision.")
    revision = store.call(ListKeys(args.prefix or "", limit=1)).revision
    if args.revision is not None:
        revision, changes = _undo(store, args, revision)
    elif args.dry_run:
        changes = differences(store, args.prefix, revision, args.to_revision).items
    else:
        revision, changes = _put_back(store, args, revision)
    if out.is_json:
        return out.json(
            {"revision": revision, "applied": bool(changes) and not args.dry_run, "items": changes}
        )
    show_differences(out, changes)
    outcome = "Nothing was written" if args.dry_run or not changes else f"Reverted at revision {revision}"
    return out.line(f"{summary_of(changes)}. {outcome}.")


def compact(store: Client, args: Namespace, out: Output) -> None:
    if args.before is None:
        raise Invalid(
            "Give the revision or the date from which history is kept, such as --before 2027-01-31."
        )
    done = store.call(Compact(args.before, comment=args.comment))
    out.result(done, f"Compacted. The oldest revision kept is {done.revision}.")


def _undo(store: Client, args: Namespace, revision: int) -> tuple[int, list[Difference]]:
    if not args.dry_run:
        revision = store.undo(args.revision, comment=args.comment)
        return revision, _changes(store, "", revision, revision)
    if not (changes := _changes(store, "", args.revision, args.revision)):
        raise NotFound(f"The history holds no change at revision {args.revision}.")
    return revision, [_inverse(change) for change in changes]


def _put_back(store: Client, args: Namespace, revision: int) -> tuple[int, list[Difference]]:
    """Each step is refused if another writer came between, so what follows `revision` is this command's."""
    changes: list[Difference] = []
    while True:
        request = Revert(None, args.prefix, args.to_revision, revision, args.batches, comment=args.comment)
        first, revision = revision + 1, store.call(request).revision
        made = _changes(store, args.prefix, first, revision)
        changes += made
        if not (made and args.batches):
            return revision, changes


def _changes(store: Client, prefix: str, first: int, last: int) -> list[Difference]:
    found = store.history(prefix=prefix, since=first, until=last, limit=MAX_PAGE_ITEMS)
    return sorted(found, key=lambda change: change.key)


def _inverse(change: Difference) -> Difference:
    return Difference(
        key=change.key,
        op="delete" if change.created else "put",
        raw=change.raw_previous,
        raw_previous=change.raw,
        secret=change.secret,
        created=change.op == "delete",
    )
