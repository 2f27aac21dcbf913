from argparse import ArgumentParser
from typing import Any

from cluster_admin.management.actions import add_actions, open_store
from cluster_admin.management.base import RaftCommand
from cluster_admin.management.status_view import members_view
from raftstore.model import requests
from raftstore.model.errors import Invalid
from raftstore.model.store import Store


class Command(RaftCommand):
    help = "Lists, removes and moves the cluster's members, and transfers leadership."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = add_actions(
            parser,
            list="show the members and their addresses",
            remove="remove a member for good, unless that would cost the quorum",
            transfer="hand leadership to the named voter, or to the one that is furthest along",
            move="change where others reach a member; raft_serve changes where it listens",
        )
        for action, count in (("remove", None), ("transfer", "?"), ("move", None)):
            actions[action].add_argument("name", nargs=count, metavar="NAME")
        actions["move"].add_argument("--advertise-url", metavar="URL", help="where clients reach it")
        actions["move"].add_argument("--advertise-peer", metavar="H:P", help="where nodes reach it")

    def handle(self, **options: Any) -> None:
        with open_store(options) as store:
            self._act(store, options.get("name", ""), options)

    def _act(self, store: Store, name: str, options: dict[str, Any]) -> None:
        match options["action"]:
            case "list":
                status = store.cluster()
                self.out.report(status.nodes, members_view(status))
            case "remove":
                done = store.call(requests.RemoveMember(name))
                news = f"Removed {name}. If it is running, it stops; its directory can then be deleted."
                self.out.result(done, news)
            case "transfer":
                status = store.call(requests.TransferLeadership(name))
                self.out.result(status, f"{status.leader} leads, in term {status.term}.")
            case "move":
                url, peer = options["advertise_url"], options["advertise_peer"]
                if not (url or peer):
                    raise Invalid("Give --advertise-url, --advertise-peer or both.")
                done = store.call(requests.MoveMember(name, url, peer))
                news = f"{name} is now reached at {' and '.join(filter(None, (url, peer)))}."
                self.out.result(done, news)
