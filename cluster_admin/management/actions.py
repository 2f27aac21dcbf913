"""Commands with several actions that also work through a data directory, such as `raft_member list`."""

from argparse import SUPPRESS, ArgumentParser
from pathlib import Path
from typing import Any

from cluster_admin.management.connection import connect
from cluster_admin.management.subcommands import Subcommands, add_common
from raftstore.model.store import Store


def add_actions(parser: ArgumentParser, **helps: str) -> dict[str, ArgumentParser]:
    """Each action's parser. The options that all share may stand before the action or after it."""
    add_common(parser)
    _add_data_dir(parser, None)
    subcommands = Subcommands(parser)
    parsers = {name: subcommands.parser(name, text) for name, text in helps.items()}
    for name, action in parsers.items():
        action.set_defaults(action=name)
        _add_data_dir(action, SUPPRESS)
    return parsers


def open_store(options: dict[str, Any]) -> Store:
    if not options["data_dir"]:
        return connect(options)
    from raftstore.node.peers.operator import OperatorStore  # server code, which is slow to import

    return OperatorStore(options["data_dir"])


def _add_data_dir(parser: ArgumentParser, default: str | None) -> None:
    text = "a node on this host, in place of URL and token"
    parser.add_argument("--data-dir", type=Path, default=default, metavar="D", help=text)
