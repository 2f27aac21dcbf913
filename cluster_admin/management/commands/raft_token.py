from argparse import ArgumentParser
from datetime import UTC, datetime
from typing import Any

from cluster_admin.management.actions import add_actions, open_store
from cluster_admin.management.base import RaftCommand
from cluster_admin.management.config.arguments import moment
from cluster_admin.management.config.display import time_of
from cluster_admin.management.output import Row, columns
from raftstore.model import requests
from raftstore.model.errors import Invalid
from raftstore.model.replies import AccountInfo
from raftstore.model.rights import Rights
from raftstore.model.store import Store
from raftstore.model.times import parse_duration


class Command(RaftCommand):
    help = "Creates, lists and revokes API tokens."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = add_actions(
            parser,
            create="make a token and show it once; with --admin --data-dir, the way back from a lock-out",
            list="show the tokens' names and rights",
            revoke="revoke a token, and end its watches",
        )
        actions["revoke"].add_argument("name", metavar="NAME")
        add = actions["create"].add_argument
        add("name", metavar="NAME")
        for right, meaning in (
            ("--read", "read"),
            ("--write", "read and write"),
            ("--approve", "read, and let the people that it names approve changes to,"),
            ("--publish", "read, and publish schemas for,"),
        ):
            text = f"may {meaning} the keys under it; repeatable, and '' is everything"
            add(right, action="append", default=[], metavar="PREFIX", help=text)
        add("--lock", action="append", default=[], metavar="PREFIX", help="may use the locks under it")
        add("--secrets", action="store_true", help="may see the secret values among those keys")
        add("--backup", action="store_true", help="may download backups, which hold every key")
        add("--emergency", action="store_true", help="may skip approval, with a comment")
        add("--admin", action="store_true", help="may do everything")
        add("--expires", type=_expiry, metavar="WHEN", help="such as 12h, 90d or 2030-01-31 (default: never)")

    def handle(self, **options: Any) -> None:
        with open_store(options) as store:
            match options["action"]:
                case "create":
                    self._create(store, options)
                case "list":
                    tokens = store.call(requests.ListTokens())
                    header = ("NAME", "RIGHTS", "CREATED", "EXPIRES")
                    self.out.report(tokens, columns(header, map(_row, tokens.items)))
                case "revoke":
                    done = store.call(requests.RevokeToken(options["name"]))
                    self.out.result(done, f"Revoked {options['name']}.")

    def _create(self, store: Store, options: dict[str, Any]) -> None:
        rights = {right: options[right] for right in Rights.__struct_fields__}
        made = store.call(requests.CreateToken(options["name"], options["expires"], **rights))
        # Alone on standard output, for `TOKEN=$(...)`.
        self.out.result(made, made.token)
        note = "Keep the token safe: it is shown only now."
        if not any(rights.values()):
            note += " Without --read or --write it may see only the cluster's status and metrics."
        self.out.note(note)


def _expiry(text: str) -> datetime:
    try:
        return datetime.now(UTC) + parse_duration(text)
    except (Invalid, OverflowError):
        return moment(text)


def _row(token: AccountInfo) -> Row:
    expires = time_of(token.expires_at) if token.expires_at else "never"
    state = expires if token.active else (f"expired {expires}", "red")
    return (token.name, "bold"), token.rights.describe(), time_of(token.created_at), state
