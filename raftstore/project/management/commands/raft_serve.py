import logging
import os
import resource
import signal
import sys
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from typing import Any

import uvloop
from django.core.management.base import CommandError
from msgspec.structs import replace

from cluster_admin.management.base import RaftCommand
from raftstore.model.errors import StoreError
from raftstore.model.names import check_name
from raftstore.node.backups.location import Location
from raftstore.node.failures import Retired, describe_failure
from raftstore.node.lifecycle import founding
from raftstore.node.lifecycle.restoring import Restorer
from raftstore.node.lifecycle.unattended import EmptyNode
from raftstore.node.peers.addresses import listen_on, split_peers
from raftstore.project.logs import log_as_json
from raftstore.project.management import new_cluster, node_options, serve_options
from raftstore.project.serving import make_django
from raftstore.server.server import serve
from raftstore.server.waiting import serve_while
from raftstore.storage.directory import DataDirectory

logger = logging.getLogger("raftstore")


class Command(RaftCommand):
    help = (
        "Run a node until SIGTERM. With --peers, a node with an empty directory first creates, joins or "
        "restores a cluster. To change a node's addresses, give all of its address options again. Every "
        "option can also be set as an environment variable, such as RAFTSTORE_DATA_DIR."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        serve_options.add_to(parser)

    def handle(self, **given: Any) -> None:
        options = serve_options.completed(given)
        directory = DataDirectory(Path(options["data_dir"]))
        if options["log_format"] != "json":
            _run(directory, options)
            return
        try:
            log_as_json(options["name"] or (directory.identity.name if directory.is_node else ""))
            _run(directory, options)
        except (CommandError, StoreError, OSError) as error:
            logger.error("%s", error)
            sys.exit(1)


def _run(directory: DataDirectory, options: dict[str, Any]) -> None:
    serve_options.warn_of_misspelled_variables()
    peers = split_peers(options["peers"]) if options["peers"] else ()
    tuning, quota = serve_options.tuning_from(options, peers), serve_options.quota_from(options)
    location = serve_options.location_from(options)
    _prepare_process()
    if peers and not directory.is_node:
        _enter_cluster(directory, options, peers, location)
    name = directory.identity.name
    if options["name"] not in ("", name):
        raise CommandError(f"{directory.path} holds the node {name}, not {options['name']}. Check --name.")
    with directory:
        directory.check_not_retired()
        if any(options[option] for option in node_options.ADDRESS_OPTIONS):
            _move(directory, options, peers)
        if peers:
            _compare_secrets(directory)
        django = partial(make_django, has_admin=not options["no_admin"])
        failure = uvloop.run(serve(directory, tuning, quota, django, location))
        if isinstance(failure, Retired) and failure.is_removed:
            logger.info("%s has stopped because %s. Its directory can be deleted.", name, failure)
        elif failure:
            directory.check_not_retired()
            reason = describe_failure(failure)
            if "internal error" in reason:
                logger.error("The Raft thread failed", exc_info=failure)
            raise CommandError(f"{name} has stopped because {reason}. Fix that, then start it again.")


def _enter_cluster(
    directory: DataDirectory, options: dict[str, Any], peers: tuple[str, ...], location: Location | None
) -> None:
    """Every node checks all that it would need as the founder."""
    if not all(options[name] for name in ("name", "listen", "peer_listen")):
        raise CommandError("With --peers, a new node also needs --name, --listen and --peer-listen.")
    identity = founding.new_identity(options["name"], node_options.addresses_from(options, peers))
    if not (given := new_cluster.given_credentials()).secret:
        raise CommandError(
            "--peers needs the cluster secret in RAFTSTORE_SECRET. On a member, raft_secret show prints it. "
            "For a new cluster, make one with: openssl rand -hex 32"
        )
    secret, label = node_options.required_secret(), options["label"] and check_name(options["label"])
    others = [address for address in peers if address != identity.addresses.peer]
    with directory if directory.joining else directory.create():
        if directory.is_node:  # another process has been here since
            return
        node = EmptyNode(
            directory,
            identity,
            secret,
            others,
            lambda voters: founding.draft_charter(secret, label, given.accounts(), voters),
            Restorer(location, directory, identity, secret) if location else None,
        )
        uvloop.run(serve_while(identity.addresses, node.settle))


def _move(directory: DataDirectory, options: dict[str, Any], peers: tuple[str, ...]) -> None:
    if not (options["listen"] and options["peer_listen"]):
        raise CommandError("To change a node's addresses, give both --listen and --peer-listen.")
    identity = directory.identity
    addresses = node_options.addresses_from(options | {"name": identity.name}, peers)
    if addresses != identity.addresses:
        # A mistyped address must not replace one that works.
        with listen_on(addresses.listen), listen_on(addresses.peer_listen):
            directory.save_identity(replace(identity, addresses=addresses, has_moved=True))


def _compare_secrets(directory: DataDirectory) -> None:
    given = node_options.secret_from_environment()
    if given is None or given.text not in (secret.text for secret in directory.secrets):
        logger.warning(
            "RAFTSTORE_SECRET does not hold the cluster's current secret, so the node uses the one in its "
            "directory. Update it, or the node cannot rejoin after losing its data. "
            "raft_secret show prints it."
        )


def _prepare_process() -> None:
    # Until the server takes them over. A node that is still loading has nothing to hand over.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    os.umask(0o077)
    # Each watcher is a connection, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_240 if hard < 0 else min(hard, 65_536)), hard))
