import logging
import os
import resource
import signal
import sys
from argparse import ArgumentParser
from typing import Any

import uvloop
from django.core.management.base import CommandError
from msgspec.structs import replace

from cluster_admin.management.base import RaftCommand
from raftstore.model.limits import MIB
from raftstore.node.failures import Retired, describe_failure
from raftstore.node.peers.addresses import listen_on
from raftstore.node.quota import Quota
from raftstore.node.tuning import Timing, Tuning
from raftstore.project.management import node_options
from raftstore.project.serving import make_django
from raftstore.server.server import serve
from raftstore.storage.directory import DataDirectory

logger = logging.getLogger("raftstore")


class Command(RaftCommand):
    help = "Runs a node until SIGTERM. Address options, given all anew, replace the node's stored ones."

    def add_arguments(self, parser: ArgumentParser) -> None:
        node_options.add_data_dir(parser)
        timing, quota = Timing(), Quota()
        for option, default, meaning in (
            ("--heartbeat-ms", timing.heartbeat_ms, "between the leader's heartbeats"),
            ("--election-ms", timing.election_ms, "the election timeout is drawn from this to twice this"),
            ("--quota-mb", quota.live_bytes // MIB, "for the present keys and values"),
            ("--history-quota-mb", quota.history_bytes // MIB, "for the same with their history"),
            (
                "--disk-reserve-mb",
                quota.reserve_bytes // MIB,
                "writes stop when a disk has less than this free",
            ),
        ):
            parser.add_argument(option, type=int, default=default, metavar="N", help=f"{meaning} ({default})")
        node_options.add_addresses(parser, required=False)

    def handle(self, **options: Any) -> None:
        if not 0 < 2 * options["heartbeat_ms"] <= options["election_ms"]:
            raise CommandError("--heartbeat-ms must be above 0, and --election-ms at least twice as long.")
        tuning = Tuning(Timing(options["heartbeat_ms"], options["election_ms"]))
        sizes_mb = [options[name] for name in ("quota_mb", "history_quota_mb", "disk_reserve_mb")]
        if min(sizes_mb[:2]) < 1 or sizes_mb[2] < 0:
            raise CommandError("A quota must be 1 or more, and --disk-reserve-mb 0 or more.")
        quota = Quota(*(size_mb * MIB for size_mb in sizes_mb))
        directory = DataDirectory(options["data_dir"])
        identity = directory.identity
        _prepare_process()
        with directory:
            directory.check_not_retired()
            if any(options[name] for name in node_options.ADDRESS_OPTIONS):
                _move(directory, options)
            failure = uvloop.run(serve(directory, tuning, quota, make_django))
            if isinstance(failure, Retired) and failure.is_removed:
                logger.info(
                    "%s has stopped because %s. Its directory can be deleted.", identity.name, failure
                )
            elif failure:
                directory.check_not_retired()
                reason = describe_failure(failure)
                if "internal error" in reason:
                    logger.error("The Raft thread failed", exc_info=failure)
                raise CommandError(
                    f"{identity.name} has stopped because {reason}. Mend that, then start it again."
                )


def _move(directory: DataDirectory, options: dict[str, Any]) -> None:
    if not (options["listen"] and options["peer_listen"]):
        raise CommandError("To change a node's addresses, give both --listen and --peer-listen.")
    identity, addresses = directory.identity, node_options.addresses_from(options)
    if addresses != identity.addresses:
        # A mistyped address must not replace one that works.
        with listen_on(addresses.listen), listen_on(addresses.peer_listen):
            directory.save_identity(replace(identity, addresses=addresses, has_moved=True))


def _prepare_process() -> None:
    # Until the server takes them over. A node that is still loading has nothing to hand over.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    os.umask(0o077)
    # Each watcher is a connection, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_240 if hard < 0 else min(hard, 65_536)), hard))
