"""`get` and `list`."""

from argparse import Namespace

from cluster_admin.management.config.output import Output
from cluster_admin.management.config.subcommands import Subcommands
from raftstore.client import Client


def add_to(subcommands: Subcommands) -> None:
    parser = subcommands.add("get", get, "Print a key's value.")
    parser.add_argument("key", metavar="KEY")


def get(store: Client, args: Namespace, out: Output) -> None:
    item = store.get(args.key)
    out.result(item, str(item.value))
