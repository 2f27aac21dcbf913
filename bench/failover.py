"""The time from a leader's death, or its freezing, to the next acknowledged write."""

import asyncio
import itertools
import random
import signal
import time
from contextlib import suppress

import uvloop

from bench.systems import Etcd, Ours, running
from bench.table import beside

TRIALS = 20
PROBE_INTERVAL_S = 0.005
TUNED = ("--heartbeat-interval=30", "--election-timeout=150")


def failover(options):
    """Milliseconds: the median of 20, with the best and the worst."""
    with running(Ours) as cluster:
        killed, frozen = _trials(cluster, signal.SIGKILL), _trials(cluster, signal.SIGSTOP)
    with running(Etcd) as cluster:
        etcd_killed, etcd_frozen = _trials(cluster, signal.SIGKILL), _trials(cluster, signal.SIGSTOP)
    with running(Etcd, options=TUNED) as cluster:
        tuned_killed = _trials(cluster, signal.SIGKILL)
    yield "fault", "raftstore", "etcd", "ratio"
    yield beside("leader killed", killed, etcd_killed)
    yield beside("leader killed, etcd tuned to 30 and 150 ms", killed, tuned_killed)
    yield beside("leader frozen", frozen, etcd_frozen)


def _trials(cluster, fault):
    found = []
    for _ in range(TRIALS):
        leader, survivors = cluster.leader(), cluster.followers()
        time.sleep(0.2 + random.random() / 10)  # the fault falls anywhere between two heartbeats
        found.append(uvloop.run(_outage_ms(leader, fault, survivors, cluster.put("probe", "x").encode())))
        if fault == signal.SIGSTOP:
            leader.thaw()
        else:
            leader.kill()
            leader.start()
        cluster.wait_until_healthy()
    return found


async def _outage_ms(leader, fault, survivors, request):
    """A new write goes out every 5 ms, so that neither store is held to a client's timeout."""
    acknowledged = asyncio.get_running_loop().create_future()

    async def probe(node):
        with suppress(OSError):
            reader, writer = await asyncio.open_connection(*node.listen.split(":"))
            try:
                writer.write(request)
                if b" 200 " in await reader.readline() and not acknowledged.done():
                    acknowledged.set_result(time.perf_counter())
            finally:
                writer.close()

    start = time.perf_counter()
    leader.process.send_signal(fault)
    probes = []
    for node in itertools.islice(itertools.cycle(survivors), int(20 / PROBE_INTERVAL_S)):
        await asyncio.wait([acknowledged], timeout=PROBE_INTERVAL_S)
        if acknowledged.done():
            break
        probes.append(asyncio.create_task(probe(node)))
    return (acknowledged.result() - start) * 1000
