from argparse import Namespace
from datetime import UTC, datetime

from cluster_admin.management.arguments import add_repeatable, add_switch, moment
from cluster_admin.management.display import time_of
from cluster_admin.management.output import Output, Row, columns
from cluster_admin.management.subcommands import CommandWithSubcommands, Subcommands
from raftstore.model import requests
from raftstore.model.api.accounts import AccountInfo
from raftstore.model.errors import Invalid
from raftstore.model.rights import Rights
from raftstore.model.times import parse_duration
from raftstore.store.interface import Store


class Command(CommandWithSubcommands):
    help = "Create, list and revoke API tokens."

    def add_subcommands(self, subcommands: Subcommands) -> None:
        parser = subcommands.add(
            "create",
            create,
            "Create a token and show it once. If you are locked out, use --admin with --data-dir.",
        )
        parser.add_argument("name", metavar="NAME", help="the token's name")
        parser.add_argument(
            "--owner",
            default="",
            metavar="PERSON",
            help="who holds it; they cannot approve what it proposes (default: the owner of your token)",
        )
        for right, meaning in (
            ("--read", "read the keys"),
            ("--write", "read and write the keys"),
            ("--approve", "approve, on behalf of a named person, changes to the keys"),
            ("--publish", "publish schemas for the keys"),
            ("--report", "send the reports that promote a required rollout of the keys"),
        ):
            add_repeatable(
                parser, right, "PREFIX", f"may {meaning} under PREFIX (repeatable; '' means every key)"
            )
        add_repeatable(parser, "--lock", "PREFIX", "may use the locks under PREFIX (repeatable)")
        add_switch(parser, "--secrets", "may see the values of the secrets that it can read")
        add_switch(parser, "--backup", "may download backups, which contain every key")
        add_switch(parser, "--emergency", "may change protected keys without approval, if it gives a comment")
        add_switch(parser, "--admin", "may do everything except what --approve and --emergency allow")
        parser.add_argument(
            "--expires",
            type=_expiry,
            metavar="WHEN",
            help="when it expires, such as 12h, 90d or 2030-01-31 (default: never)",
        )

        subcommands.add("list", list_tokens, "List the tokens' names and permissions.")
        parser = subcommands.add("revoke", revoke, "Revoke a token, and end its watches.")
        parser.add_argument("name", metavar="NAME", help="the token's name")


def create(store: Store, args: Namespace, out: Output) -> None:
    rights = {right: getattr(args, right) for right in Rights.__struct_fields__}
    made = store.call(requests.CreateToken(args.name, args.expires, args.owner, **rights))
    # Alone on standard output, for `TOKEN=$(...)`.
    out.result(made, made.token)
    note = "Keep the token safe. It cannot be shown again."
    if not any(rights.values()):
        note += " Without --read or --write it may see only the cluster's status and metrics."
    out.note(note)


def list_tokens(store: Store, args: Namespace, out: Output) -> None:
    tokens = store.tokens()
    out.report(
        {"items": tokens}, columns(("NAME", "RIGHTS", "CREATED", "EXPIRES", "OWNER"), map(_row, tokens))
    )


def revoke(store: Store, args: Namespace, out: Output) -> None:
    out.result(store.call(requests.RevokeToken(args.name)), f"Revoked {args.name}.")


def _expiry(text: str) -> datetime:
    try:
        return datetime.now(UTC) + parse_duration(text)
    except (Invalid, OverflowError):
        return moment(text)


def _row(token: AccountInfo) -> Row:
    expires = time_of(token.expires_at) if token.expires_at else "never"
    state = expires if token.active else (f"expired {expires}", "red")
    return (token.name, "bold"), token.rights.describe(), time_of(token.created_at), state, token.owner
