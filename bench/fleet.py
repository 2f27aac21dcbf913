"""10,000 watchers, and applications whose node has fallen behind."""

import asyncio
import random
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import psutil
import uvloop

from bench.bystander import observed, tenant
from bench.systems import Etcd, Ours, running
from bench.table import number, ratio, spread
from bench.watching import KEY, writer
from raftstore.client.watching import RETURN_S
from tests.cluster.greedy import MEGABYTE
from tests.cluster.harness import ROOT, environment, wait_until
from tests.cluster.proxy import PeerProxy

WATCHERS = 10_000
CHANGES = 15
IDLE_S = 6
TRIALS = 3


class Fleet:
    """Bare connections, since as many real clients would need more processors than the nodes have.

    One that loses its node comes back as the client does: after the same random wait, to any other node.
    """

    def __init__(self, cluster):
        self.cluster, self.watchers = cluster, set()
        self._awaited, self._waiting, self._all_have_it, self._returning = b"", set(), asyncio.Event(), set()

    async def open(self):
        self.expect(b"200 OK")
        for count in range(WATCHERS):
            await self._connect(self.cluster.nodes[count % 3], self.cluster.watch(KEY))
        await asyncio.sleep(3)
        assert not self._waiting

    def close(self):
        watchers, self.watchers = self.watchers, set()
        for watcher in watchers:
            watcher.transport.abort()

    def expect(self, text):
        self._awaited, self._waiting = text, set(self.watchers)
        self._all_have_it.clear()

    async def time_ms(self, text, cause):
        """Until every watcher has been sent the text."""
        self.expect(text)
        start = time.perf_counter()
        await asyncio.wait_for(asyncio.gather(asyncio.to_thread(cause), self._all_have_it.wait()), 30)
        return (time.perf_counter() - start) * 1000

    async def _connect(self, node, request, watcher=None):
        watcher = watcher or _Watcher(self)
        await asyncio.get_running_loop().create_connection(lambda: watcher, *node.listen.split(":"))
        watcher.node = node
        watcher.transport.write(request.encode())
        self.watchers.add(watcher)
        self._waiting.add(watcher)

    def on_data(self, watcher, data):
        if self._awaited in data:
            self._waiting.discard(watcher)
            if not self._waiting:
                self._all_have_it.set()

    def on_lost(self, watcher):
        async def come_back():
            await asyncio.sleep(random.uniform(0.02, 1) * RETURN_S)
            after = int(re.findall(rb"id: (\d+)", watcher.last)[-1])
            others = [node for node in self.cluster.nodes if node is not watcher.node]
            await self._connect(random.choice(others), self.cluster.watch(f"{KEY}&after={after}"), watcher)

        if watcher in self.watchers:
            self._returning.add(asyncio.create_task(come_back()))


class _Watcher(asyncio.Protocol):
    def __init__(self, fleet):
        self._fleet = fleet

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.last = data
        self._fleet.on_data(self, data)

    def connection_lost(self, error):
        self._fleet.on_lost(self)


def fleet(options):
    """10,000 watchers of one key over three nodes. The other tenant writes at the leader every 20 ms."""
    with running(Ours) as cluster:
        ours = uvloop.run(_measure_ours(cluster))
    with running(Etcd) as cluster:
        etcd = uvloop.run(_measure_etcd(cluster))
    yield "measure", "raftstore", "etcd", "ratio"
    for name, label in (("alone", "idle"), ("idle", "idle but for the tenant")):
        shares = (" / ".join(f"{share:.1f}" for share in found[name]) for found in (ours, etcd))
        yield f"{label}, % of a core: leader / followers", *shares, ""
    fan_out = ours["fan-out"], etcd["fan-out"]
    yield "until the last has a change, ms", *map(spread, fan_out), ratio(*fan_out)
    yield "a follower is killed: until all have the next change, ms", number(ours["back"]), "", ""
    steady, killed = ours["seen"]
    yield "the tenant's longest pause, ms", number(round(steady.pause_ms)), "", ""
    yield "the same while the killed node's watchers come back, ms", number(round(killed.pause_ms)), "", ""
    yield "peak memory of a node, MB", number(killed.memory_mb), "", ""
    yield "elections", steady.elections + killed.elections, "", ""


async def _measure_ours(cluster):
    fleet, write, victim = Fleet(cluster), writer(cluster), cluster.followers()[0]
    await fleet.open()
    found = {"alone": await _idle_shares(cluster)}
    with observed(cluster, cluster.leader()) as steady:
        found |= {"idle": await _idle_shares(cluster), "fan-out": await _fan_out_ms(fleet, write)}
    with observed(cluster, cluster.leader()) as killed:
        found["back"] = await fleet.time_ms(b"afterwards", lambda: (victim.kill(), write("afterwards")))
    fleet.close()
    return found | {"seen": (steady, killed)}


async def _measure_etcd(cluster):
    fleet = Fleet(cluster)
    await fleet.open()
    found = {"alone": await _idle_shares(cluster)}
    with tenant(cluster.leader(), cluster.put("tenant/key", "x")):
        found |= {"idle": await _idle_shares(cluster), "fan-out": await _fan_out_ms(fleet, writer(cluster))}
    fleet.close()
    return found


async def _idle_shares(cluster):
    processes = [psutil.Process(node.process.pid) for node in (cluster.leader(), *cluster.followers())]
    before = [sum(process.cpu_times()[:2]) for process in processes]
    await asyncio.sleep(IDLE_S)
    return [
        (sum(it.cpu_times()[:2]) - then) / IDLE_S * 100 for it, then in zip(processes, before, strict=True)
    ]


async def _fan_out_ms(fleet, write):
    found = []
    for change in range(CHANGES):
        text = f"change number {change:04}"
        found.append(await fleet.time_ms(fleet.cluster.on_the_wire(text), partial(write, text)))
        await asyncio.sleep(0.2)
    return found


def freshness(options):
    """Seconds from a write until an application has it, when its node falls behind just before the write."""
    with (
        tempfile.TemporaryDirectory(prefix="raftstore-bench-") as root,
        Ours(root, has_faults=True) as cluster,
        PeerProxy(cluster) as proxy,
    ):
        proxy.form()
        victim, store = cluster.followers()[0], cluster.leader().client()

        @contextmanager
        def hung_disk():
            victim.inject(fsync_ms=600_000)
            yield
            victim.inject()

        @contextmanager
        def slow_link():
            proxy.slow(victim, bytes_per_s=1_000_000)
            with ThreadPoolExecutor(1) as importer:
                written = [importer.submit(store.put, f"import/{count}", MEGABYTE) for count in range(40)]
                written[4].result()
                yield
            proxy.mend()

        yield "the follower's", "seconds", "elections", "the tenant's longest pause, ms"
        for label, fault in (("fsync hangs", hung_disk), ("link slows to 8 Mbit/s in an import", slow_link)):
            with observed(cluster, cluster.leader()) as seen:
                found = [_staleness_s(cluster, victim, fault) for _ in range(TRIALS)]
            yield label, spread(found), seen.elections, number(round(seen.pause_ms))


def _staleness_s(cluster, victim, fault):
    wait_until(lambda: victim.http.get(f"{victim.url}/readyz").is_success, "the follower to catch up")
    write = writer(cluster)
    with _application_on(cluster, victim) as lines, fault():
        start = time.monotonic()
        write(text := f"at {start}")
        seen_at, _, value = lines.readline().strip().partition(" ")
        assert value == text, value
    return float(seen_at) - start


@contextmanager
def _application_on(cluster, node):
    """It knows all the nodes, and is started again until it has chosen this one."""
    variables = environment(**cluster.env, RAFTSTORE_CACHE_DIR=str(cluster.root))
    command = [sys.executable, "-u", "-m", "bench.listener"]

    def watches(node):
        [status] = [
            it for it in node.http.get("cluster?activity=true").json()["nodes"] if it["name"] == node.name
        ]
        return sum(application["watches"] for application in status["activity"]["applications"])

    while True:
        wait_until(lambda: not any(map(watches, cluster.nodes)), "the last application to leave")
        with subprocess.Popen(command, env=variables, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
            try:
                process.stdout.readline()
                wait_until(lambda: any(map(watches, cluster.nodes)), "the application's watch")
                if watches(node):
                    yield process.stdout
                    return
            finally:
                process.kill()
