"""`set` and `delete`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterator
from datetime import timedelta

import msgspec

from cluster_admin.management import arguments
from cluster_admin.management.config import canaries
from cluster_admin.management.config.write_options import add_write_options, show_dry_run
from cluster_admin.management.display import time_of
from cluster_admin.management.output import Output
from cluster_admin.management.subcommands import Subcommands
from raftstore.editing.flags import FlagState
from raftstore.editing.plans import find_key, prepare, timed
from raftstore.formats.conversion import convert, is_percentage, parse_percent
from raftstore.formats.refusals import naming_key
from raftstore.formats.syntax.json_text import parse_json
from raftstore.model.api.base import Accepted
from raftstore.model.errors import Invalid, NotFound
from raftstore.model.flags.edits import FlagEdit
from raftstore.model.keys import check_key
from raftstore.model.limits import MAX_KEYS_PER_REVISION
from raftstore.model.requests import Check, Delete, DeleteKey, ListKeys, PutKey, Txn
from raftstore.model.schemas import KeySchema
from raftstore.model.times import show_duration
from raftstore.model.values import encode_value, json_type
from raftstore.model.wording import counted
from raftstore.store.interface import Store


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add(
        "set", set_key, "Set a key. The value gets the type of the key's schema, or of its current value."
    )
    parser.add_argument("key", metavar="KEY", help="a key, such as shop/page_size")
    parser.add_argument(
        "value",
        metavar="VALUE",
        help="the new value, or - for standard input; a flag also takes 10%%, on or off",
    )
    parser.add_argument(
        "--type",
        choices=("json", "text"),
        help="read the value as JSON, or as a string, whatever its current type",
    )
    parser.add_argument(
        "--secret", action=BooleanOptionalAction, help="store the key as a secret, encrypted and masked"
    )
    add_timing(parser)
    canaries.add_options(parser)
    add_write_options(parser, batches=False)

    parser = subcommands.add("delete", delete, "Delete a key, or every key under a prefix.")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("key", nargs="?", metavar="KEY", help="the key to delete")
    what.add_argument(
        "--prefix", type=arguments.whole_prefix, help="delete every key at or under this prefix"
    )
    arguments.add_if_revision(parser)
    add_write_options(parser)


def add_timing(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--ttl",
        type=arguments.seconds,
        metavar="DURATION",
        help="restore the previous value after this long, such as 15m or 2h",
    )
    parser.add_argument(
        "--apply-at",
        type=arguments.moment,
        metavar="TIME",
        help="schedule the change, for a time such as '2027-01-31 09:00'",
    )
    arguments.add_if_revision(parser)


def set_key(store: Store, args: Namespace, out: Output) -> None:
    text = arguments.read_text("-") if args.value == "-" else args.value
    canary = canaries.options_of(args, needs_split=False)
    request = _put(store, check_key(args.key), text, args.type, args.by or "", canary is not None)
    request.secret, request.canary = args.secret, canary
    prepare(store, request, checks_types=not args.type)
    write(store, args, out, request)
    is_text = request.value and json_type(request.value) == "string"
    if is_text and not args.dry_run and text.endswith("\n") and text.count("\n") == 1:
        out.note("The value ends with a newline, which was stored too. Unlike echo, printf %s adds none.")


def write(store: Store, args: Namespace, out: Output, request: PutKey) -> None:
    """Sends it as the options of `add_timing` and `add_write_options` say, and shows the result."""
    key, request = request.key, timed(request, ttl_s=args.ttl, apply_at=args.apply_at)
    request.comment = args.comment
    if args.if_revision is not None:
        request.if_revision = args.if_revision
    if args.dry_run:
        show_dry_run(store, [request], out)
        return
    if request.canary and _changes_nothing(store, request):
        line = " already has that value, so there is nothing to roll out."
        out.result({"key": key, "applied": False}, (key, "cyan"), line)
        return
    reply = store.call(request)
    if isinstance(reply, Accepted) and request.canary:
        canaries.show_start(store, args, out, key, reply)
        return
    kind = json_type(request.value).replace("string", "text") if request.value else "edit"
    what = request.edit.describe() if request.edit else kind
    lasting = f", for {show_duration(timedelta(seconds=args.ttl))}" if args.ttl else ""
    document = msgspec.to_builtins(reply) | {"key": key, "type": kind}
    if isinstance(reply, Accepted):
        when = f" ({what}) for {time_of(args.apply_at)}{lasting}. Its id is {reply.id}."
        out.result(document, "Scheduled ", (key, "cyan"), when)
    else:
        out.result(document, "Set ", (key, "cyan"), f" ({what}) at revision {reply.revision}{lasting}.")
    out.warn(reply.warning)


def _changes_nothing(store: Store, request: PutKey) -> bool:
    """The cluster works out the new value, since the request may be an edit."""
    item = find_key(store, request.key)
    if not (item and item.raw) or item.expires_at or request.secret not in (None, item.secret):
        return False
    return store.preview(request).changes[0].raw == item.raw


def delete(store: Store, args: Namespace, out: Output) -> None:
    if args.key is not None:
        request = DeleteKey(args.key, args.if_revision, comment=args.comment)
        if args.dry_run:
            return show_dry_run(store, [request], out)
        done = store.call(request)
        document = {"revision": done.revision, "deleted": 1}
        out.result(document, "Deleted ", (args.key, "cyan"), f" at revision {done.revision}.")
        return out.warn(done.warning)
    if args.dry_run:
        return show_dry_run(store, (txn for txn, _ in _deletions(store, args)), out)
    revision, total = args.if_revision, 0
    for txn, count in _deletions(store, args):
        for check in txn.checks:
            check.revision = revision  # after the batch before
        done = store.call(txn)
        revision, total = done.revision, total + count
        out.warn(done.warning)
    line = f"Deleted {counted(total, 'key')} at revision {revision}."
    return out.result({"revision": revision, "deleted": total}, line)


def _deletions(store: Store, args: Namespace) -> Iterator[tuple[Txn, int]]:
    """Each transaction that deletes the prefix, and the number of its keys."""
    for page in store.pages(ListKeys(args.prefix, limit=MAX_KEYS_PER_REVISION)):
        if not page.items:
            raise NotFound(f"There are no keys under {args.prefix!r}.")
        checks = [] if args.if_revision is None else [Check(prefix=args.prefix, revision=args.if_revision)]
        ops = [Delete(item.key) for item in page.items] if args.batches else [Delete(prefix=args.prefix)]
        yield Txn([*ops], checks, comment=args.comment), len(page.items)
        if not args.batches:
            return


def _put(store: Store, key: str, text: str, kind: str | None, by: str, is_canary: bool) -> PutKey:
    """A published flag also takes `on`, `off` and a percentage, which are edits."""
    flag, word = None if kind else FlagState.load(store, key), text.strip().lower()
    if (
        flag
        and flag.schema.is_targeted
        and is_percentage(word)
        and (by or not _takes_text(flag.schema, text))
    ):
        return flag.request(store, FlagEdit("percent", parse_percent(word), by), is_reviewed=False)
    if by and not is_canary:
        raise Invalid("--by needs --canary, or a published flag and a percentage, as in 20% --by tenant.")
    if flag is None:
        with naming_key(key):
            return PutKey(encode_value(parse_json(text) if kind == "json" else text), key)
    item, schema = flag.item, flag.schema
    if schema.is_flag and word in ("on", "off"):
        return flag.request(store, FlagEdit("on" if word == "on" else "off"), is_reviewed=False)
    try:
        return PutKey(convert(key, text, schema, item, guess=True), key)
    except Invalid:
        if schema.is_flag and is_percentage(f"{word}%"):
            raise Invalid(f"{key!r} is a flag. For a percentage, write {parse_percent(word)}%.") from None
        raise


def _takes_text(schema: KeySchema, text: str) -> bool:
    """A targeted value such as a width can itself be "50%"."""
    plain = schema.plain
    return not schema.is_flag and "string" in plain.types and text in plain.keywords.get("enum", [text])
