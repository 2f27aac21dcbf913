from argparse import ArgumentParser, ArgumentTypeError
from datetime import UTC, datetime, timedelta
from typing import Any

from rich.table import Table

from cluster_admin.management.actions import add_actions, open_store
from cluster_admin.management.base import RaftCommand
from cluster_admin.management.config.arguments import seconds
from cluster_admin.management.status_view import table
from cluster_admin.management.terminal import plain
from raftstore.model import requests
from raftstore.model.replies import Accounts
from raftstore.model.store import Store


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
        for right, meaning in (("--read", "read"), ("--write", "read and write")):
            text = f"may {meaning} the keys under it; repeatable, and '' is everything"
            add(right, action="append", default=[], metavar="PREFIX", help=text)
        add("--secrets", action="store_true", help="may see the secret values among those keys")
        add("--backup", action="store_true", help="may download backups, which hold every key")
        add("--admin", action="store_true", help="may do everything")
        add("--expires", type=_expiry, metavar="WHEN", help="such as 12h, 90d or 2030-01-31 (default: never)")

    def handle(self, **options: Any) -> None:
        store, as_json = open_store(options), options["json"]
        match options["action"]:
            case "create":
                self._create(store, options)
            case "list":
                tokens = store.call(requests.ListTokens())
                self.show(tokens, _tokens_view(tokens), as_json=as_json)
            case "revoke":
                done = store.call(requests.RevokeToken(options["name"]))
                self.show(done, plain(f"Revoked {options['name']}."), as_json=as_json)

    def _create(self, store: Store, options: dict[str, Any]) -> None:
        rights = {right: options[right] for right in ("read", "write", "secrets", "backup", "admin")}
        made = store.call(requests.CreateToken(options["name"], options["expires"], **rights))
        # Alone on standard output, for `TOKEN=$(...)`.
        self.show(made, plain(made.token), as_json=options["json"])
        note = "Keep the token safe: it is shown only now."
        if not any(rights.values()):
            note += " Without --read or --write it may see only the cluster's status and metrics."
        self.terminal(stderr=True).print(plain(note, "dim"))


def _expiry(text: str) -> datetime:
    if text.endswith(tuple("smhd")):
        return datetime.now(UTC) + timedelta(seconds=seconds(text))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a time, such as 12h, 90d or 2030-01-31") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _tokens_view(tokens: Accounts) -> Table:
    view = table("Name", "Rights", "Created (UTC)", "Expires (UTC)")
    for token in tokens.items:
        expires = f"{token.expires_at:%Y-%m-%d %H:%M}" if token.expires_at else "never"
        view.add_row(
            plain(token.name, "bold"),
            plain(token.rights.describe()),
            f"{token.created_at:%Y-%m-%d %H:%M}",
            plain(expires) if token.active else plain(f"expired {expires}", "red"),
        )
    return view
