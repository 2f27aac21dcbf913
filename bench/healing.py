"""How long nodes that run with --peers take to form a cluster, and to replace a wiped member."""

import tempfile

from bench.table import elapsed_ms, spread
from tests.cluster.writers import Writers
from tests.full.containers import Containers, from_compose

ROUNDS = 2


def healing(options):
    """Seconds from starting the processes until every node says that the cluster is healthy."""
    forming, replacing = [], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as root, Containers(root, from_compose()) as cluster:
            forming.append(elapsed_ms(cluster.heal) / 1000)
            with Writers([cluster.client()]) as writers:
                for node in cluster.nodes:
                    writers.wait_for_more()
                    node.wipe()
                    replacing.append(elapsed_ms(cluster.heal) / 1000)
            writers.check(*cluster.nodes)
    yield "start", "seconds"
    yield "three empty nodes", spread(forming)
    yield "a wiped member", spread(replacing)
