"""The options of the commands that make or run a node."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError

from cluster_admin.management.arguments import add_switch
from cluster_admin.management.handover import command_line
from raftstore.config.options import secret
from raftstore.node.lifecycle.founding import new_identity
from raftstore.node.peers.addresses import make_addresses, own_address, url_beside
from raftstore.node.secrets.vault import ClusterSecret
from raftstore.state.documents import Summary
from raftstore.storage.directory import Addresses, NodeIdentity

ADDRESS_OPTIONS = (
    "listen",
    "peer_listen",
    "advertise_url",
    "advertise_peer",
    "tls_cert",
    "tls_key",
    "behind_proxy",
    "plain_http",
)


def add_data_dir(parser: ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument(
        "--data-dir", type=Path, required=required, metavar="DIR", help="the node's data directory"
    )


def add_new_node(parser: ArgumentParser, *, required: bool = True) -> None:
    add_data_dir(parser, required=required)
    for option, metavar, help in (
        ("--name", "NAME", "the node's name, such as n1"),
        ("--listen", "HOST:PORT", "the address at which to serve the admin and the API"),
        ("--peer-listen", "HOST:PORT", "the address at which to listen for the other nodes"),
    ):
        parser.add_argument(option, required=required, metavar=metavar, help=help)
    for option, metavar, help in (
        ("--advertise-url", "URL", "the URL at which clients reach this node, if it differs from --listen"),
        (
            "--advertise-peer",
            "HOST:PORT",
            "the address at which other nodes reach this one, if it differs from --peer-listen",
        ),
        ("--tls-cert", "FILE", "serve HTTPS with this PEM certificate"),
        ("--tls-key", "FILE", "the private key of that certificate"),
    ):
        parser.add_argument(option, metavar=metavar, help=help)
    add_switch(parser, "--behind-proxy", "serve HTTP behind a proxy that terminates TLS")
    add_switch(parser, "--plain-http", "allow unencrypted HTTP on an address other than loopback")


def addresses_from(options: dict[str, Any], peers: tuple[str, ...] = ()) -> Addresses:
    listen, peer_listen, url, peer, tls_cert, tls_key = (options[name] or "" for name in ADDRESS_OPTIONS[:6])
    if peers:
        peer = own_address(peers, options["name"], peer_listen, peer)
        url = url or url_beside(peer, listen, is_https=bool(tls_cert))
    return make_addresses(
        listen, peer_listen, url, peer, tls_cert, tls_key, options["behind_proxy"], options["plain_http"]
    )


def identity_from(options: dict[str, Any]) -> NodeIdentity:
    return new_identity(options["name"], addresses_from(options))


def secret_from_environment() -> ClusterSecret | None:
    text = secret("RAFTSTORE_SECRET").strip()
    return ClusterSecret(text) if text else None


def required_secret() -> ClusterSecret:
    if (given := secret_from_environment()) is None:
        raise CommandError(
            "Put the cluster secret in RAFTSTORE_SECRET. On a member, raft_secret show prints it."
        )
    return given


def next_steps(verb: str, summary: Summary, data_dir: Path) -> str:
    """What to say about a cluster that was made from another one's data."""
    return (
        f"{verb} as the new cluster {summary.cluster_id}, at revision {summary.revision}.\n"
        "Its rollouts have ended, its proposals are outdated, and its scheduled changes are paused.\n"
        "If it has webhooks, they are paused until you run raft_webhook resume.\n"
        f"Start it, then add nodes with raft_join: {serve_line(data_dir)}"
    )


def serve_line(data_dir: Path) -> str:
    return command_line("raft_serve", "--data-dir", str(data_dir))
