"""Declares subcommands, with the options that all of them take."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable

from cluster_admin.management.connection import add_url
from cluster_admin.management.output import Output
from raftstore.client import Client

Run = Callable[[Client, Namespace, Output], None]


class Subcommands:
    def __init__(self, parser: ArgumentParser) -> None:
        self._choices = parser.add_subparsers(required=True, metavar="SUBCOMMAND")

    def add(self, name: str, run: Run, help: str, *aliases: str) -> ArgumentParser:
        """The subcommand's parser, which already takes `--url`, `--json` and the colour options."""
        parser = self.parser(name, help, *aliases)
        parser.set_defaults(run=run)
        return parser

    def group(self, name: str, help: str) -> "Subcommands":
        return Subcommands(self.parser(name, help))

    def parser(self, name: str, help: str, *aliases: str) -> ArgumentParser:
        # Without SUPPRESS, a default here would replace an option given before the subcommand.
        common = ArgumentParser(add_help=False, argument_default=SUPPRESS)
        add_common(common)
        common.add_argument("--no-color", action="store_true", help="do not colour the output")
        common.add_argument("--force-color", action="store_true", help="colour the output even in a pipe")
        return self._choices.add_parser(name, aliases=aliases, help=help, description=help, parents=[common])


def add_common(parser: ArgumentParser) -> None:
    add_url(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
