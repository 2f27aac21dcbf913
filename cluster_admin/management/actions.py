"""Commands with several actions, such as `raft_member list`."""

from argparse import SUPPRESS, ArgumentParser
from pathlib import Path
from typing import Any

from cluster_admin.management.connection import add_url, connect
from raftstore.model.store import Store


def add_actions(parser: ArgumentParser, **helps: str) -> dict[str, ArgumentParser]:
    """Each action's parser. The options that all share may stand before the action or after it."""
    _add_shared(parser)
    actions = parser.add_subparsers(dest="action", required=True, title="actions")
    parsers = {}
    for name, text in helps.items():
        parsers[name] = actions.add_parser(name, help=text, description=text)
        _add_shared(parsers[name].add_argument_group("shared options", argument_default=SUPPRESS))
    return parsers


def open_store(options: dict[str, Any]) -> Store:
    if not options["data_dir"]:
        return connect(options)
    from raftstore.node.operator import OperatorStore  # server code, which is slow to import

    return OperatorStore(options["data_dir"])


def _add_shared(parser: Any) -> None:
    add_url(parser)
    parser.add_argument("--data-dir", type=Path, metavar="D", help="a node on this host; needs no token")
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
