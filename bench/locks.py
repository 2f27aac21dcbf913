"""Locks over HTTP, with one lean client for both stores. Each contender has a connection of its own."""

import asyncio
import base64
import json
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from statistics import median

import psutil
import uvloop

from bench.systems import Etcd, Ours, running
from bench.table import beside, number
from raftstore.client import AsyncClient

CONTENDERS, HELD, TTL_S = 10, 1000, 30


class Contender:
    """etcd's lease is made once and kept, which is its cheapest way."""

    async def connect(self, cluster, node):
        self._cluster, (host, port) = cluster, node.listen.split(":")
        self._reader, self._writer = await asyncio.open_connection(host, int(port))
        if isinstance(cluster, Etcd):
            self._lease = (await self._post("lease/grant", TTL=600))["ID"]
        return self

    async def lock_and_release(self):
        cluster = self._cluster
        if isinstance(cluster, Etcd):
            held = await self._post("lock/lock", name=base64.b64encode(b"job").decode(), lease=self._lease)
            await self._post("lock/unlock", key=held["key"])
        else:
            held = await self._send(cluster.request("POST", "locks/job", f'{{"ttl": {TTL_S}, "wait": 4}}'))
            await self._send(cluster.request("DELETE", f"locks/job?holder={held['holder']}"))

    async def durations_ms(self, until):
        found = []
        while (start := time.perf_counter()) < until:
            await self.lock_and_release()
            found.append((time.perf_counter() - start) * 1000)
        self._writer.close()
        return found

    async def _post(self, path, **fields):
        return await self._send(self._cluster.request(path, **fields))

    async def _send(self, request):
        self._writer.write(request.encode())
        head = (await self._reader.readuntil(b"\r\n\r\n")).lower()
        body = await self._reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
        assert head.startswith(b"http/1.1 200"), body
        return json.loads(body)


async def _contend(cluster, nodes, count, seconds):
    """The hand-overs a second, and the median time of a lock and its release."""
    contenders = [await Contender().connect(cluster, nodes[n % len(nodes)]) for n in range(count)]
    start = time.perf_counter()
    each = await asyncio.gather(*(one.durations_ms(start + seconds) for one in contenders))
    durations = [ms for found in each for ms in found]
    return len(durations) / (time.perf_counter() - start), median(durations)


async def _cost_of_holding(cluster):
    """Each node's share of a core: idle, and over one whole round of renewals."""

    async def shares(seconds):
        for process in processes:
            process.cpu_percent()
        await asyncio.sleep(seconds)
        return [process.cpu_percent() for process in processes]

    processes = [psutil.Process(node.process.pid) for node in cluster.nodes]
    idle, revision = await shares(3), cluster.revision()
    async with AsyncClient(cluster.leader().url, cluster.token) as client, AsyncExitStack() as stack:
        held, start = [], time.monotonic()
        for n in range(HELD):  # spread out, as those of many workers are
            await asyncio.sleep(start + n / HELD * TTL_S / 3 - time.monotonic())
            held.append(await stack.enter_async_context(client.lock(f"held/{n}", ttl=TTL_S)))
        busy = await shares(TTL_S / 3)
        assert not any(lock.is_lost for lock in held)
    return idle, busy, cluster.revision() - revision


def locks(options):
    """Three nodes each. The held locks have a ttl of 30 s, and each renews itself every 10 s."""
    figures = defaultdict(lambda: defaultdict(list))
    with running(Ours) as ours, running(Etcd) as etcd:
        for _ in range(options.rounds):
            for cluster in (ours, etcd):
                leader, seconds = [cluster.leader()], options.seconds / 4
                for where, nodes in (("at the leader", leader), ("over all nodes", cluster.nodes)):
                    rate, _ = uvloop.run(_contend(cluster, nodes, CONTENDERS, seconds))
                    figures[f"hand-overs a second, {CONTENDERS} contenders {where}"][cluster].append(rate)
                _, alone_ms = uvloop.run(_contend(cluster, leader, 1, seconds / 2))
                figures["uncontended lock and release, ms"][cluster].append(alone_ms)
        idle, busy, revisions = uvloop.run(_cost_of_holding(ours))
    return [
        ("", "raftstore", "etcd", "ratio"),
        *(beside(label, found[ours], found[etcd]) for label, found in figures.items()),
        (f"{HELD:,} held locks: revisions", revisions, "", ""),
        *(
            (
                f"{label}: % of a core, busiest node (all three)",
                f"{number(max(each))} ({number(sum(each))})",
                "",
                "",
            )
            for label, each in (("no locks", idle), (f"{HELD:,} held locks", busy))
        ),
    ]
