"""How soon a change reaches those who watch, and what a setting costs to read."""

import asyncio
import http.client
import json
import subprocess
import sys
import time
from statistics import median

import uvloop

from bench import settings as reading
from bench.systems import Etcd, Ours, SecuredEtcd, running
from bench.table import BESIDE_BOTH_ETCDS, beside, number, p99
from tests.cluster.harness import ROOT, environment

WATCHERS = 1000
CHANGES = 30
PROPAGATIONS = 300
PROPAGATION_ROUNDS = 9
KEY = "bench/value"


def watchers(options):
    """Milliseconds from the start of a write at the leader. Watchers are spread over all nodes."""
    with running(Ours) as ours, running(Etcd) as etcd, running(SecuredEtcd) as secured:
        clusters = ours, etcd, secured
        fan_out = [uvloop.run(_fan_out_ms(cluster)) for cluster in clusters]
        rounds = [list(map(_propagation_ms, clusters)) for _ in range(PROPAGATION_ROUNDS)]
    yield BESIDE_BOTH_ETCDS
    yield beside("until the last of 1,000 watchers has it", *fan_out)
    for name, statistic in (("median", median), ("99th percentile", p99)):
        figures = [list(map(statistic, delays)) for delays in zip(*rounds, strict=True)]
        yield beside(f"until another process has the new value, {name}", *figures)


def settings(options):
    """In one process."""
    with running(Ours, size=1) as cluster:
        rows = reading.measure(cluster)
    yield "measure", "time"
    for label, value, unit in rows:
        yield label, f"{number(value)} {unit}"


async def _fan_out_ms(cluster):
    loop, write, found = asyncio.get_running_loop(), writer(cluster), []
    awaited, waiting, all_have_it = b"200 OK", set(), asyncio.Event()

    class Watcher(asyncio.Protocol):
        def data_received(self, data):
            if awaited in data:
                waiting.discard(self)
                if not waiting:
                    all_have_it.set()

    watching = []
    for count in range(WATCHERS):
        transport, watcher = await loop.create_connection(
            Watcher, *cluster.nodes[count % 3].listen.split(":")
        )
        transport.write(cluster.watch(KEY).encode())
        watching.append((transport, watcher))
    await asyncio.sleep(2)
    for change in range(CHANGES):
        awaited = cluster.on_the_wire(text := f"change number {change:04}")
        waiting.update(watcher for _, watcher in watching)
        all_have_it.clear()
        start = time.perf_counter()
        await asyncio.wait_for(asyncio.gather(asyncio.to_thread(write, text), all_have_it.wait()), 10)
        found.append((time.perf_counter() - start) * 1000)
        await asyncio.sleep(0.1)
    for transport, _ in watching:
        transport.close()
    return found


def _propagation_ms(cluster):
    """The other process follows a follower: with a declared setting, or with httpx on etcd's watch."""
    write, url, found = writer(cluster), cluster.followers()[0].url, []
    variables = {"RAFTSTORE_URL": url, "RAFTSTORE_CACHE_DIR": str(cluster.root)}
    variables |= (
        {"RAFTSTORE_TOKEN": cluster.token}
        if isinstance(cluster, Ours)
        else {"WATCH": json.dumps(cluster.watch(KEY))}
    )
    command = [sys.executable, "-u", "-m", "bench.listener"]
    with subprocess.Popen(
        command, env=environment(**variables), cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as listener:
        try:
            listener.stdout.readline()
            for change in range(PROPAGATIONS):
                start = time.monotonic()
                write(f"value {change}")
                seen_at, _, value = listener.stdout.readline().strip().partition(" ")
                assert value == f"value {change}", value
                found.append((float(seen_at) - start) * 1000)
                time.sleep(0.005)
        finally:
            listener.kill()
    return found


def writer(cluster):
    connection = http.client.HTTPConnection(cluster.leader().listen)

    def write(text):
        request = cluster.put(KEY, text)
        connection.request(request.method, request.path, request.body.encode(), request.headers)
        with connection.getresponse() as reply:
            assert reply.read() and reply.status == 200

    return write
