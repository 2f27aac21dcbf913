"""Workers' reports: how soon a wait for a change returns, and what the reports cost."""

import asyncio
import json
import os
import random
import re
import subprocess
import sys
import time
import timeit
from contextlib import contextmanager
from statistics import median

import uvloop

KEY = "fleet/a"
REAL, SIMULATED, IDLE = 200, 2000, 10_000
CHANGES = 3


def reports(options):
    """Three nodes. Real workers are forked from one parent. Simulated ones keep a real worker's pace."""
    from bench.systems import Ours, running
    from bench.table import spread

    yield "measure", "result"
    with running(Ours) as cluster, forked_workers(cluster, REAL) as lines:
        delays_s = []
        for value in range(CHANGES):
            returned_at = _set_and_wait(cluster, value + 1)
            delays_s.append(returned_at - max(float(lines.readline()) for _ in range(REAL)))
    yield f"{REAL} real workers: from the last having a change until the wait returns, s", spread(delays_s)
    with running(Ours) as cluster:
        took_s = uvloop.run(_wait_for_simulated(cluster))
    yield f"{SIMULATED:,} simulated workers: the whole command, s", spread(took_s)


def idle_workers(options):
    """Each simulated worker holds a watch, and opens a new connection for each report."""
    from bench.fleet import _idle_shares
    from bench.systems import Ours, running

    async def measure(cluster):
        tasks = await _simulate(cluster, IDLE)
        await asyncio.sleep(2)
        shares = await _idle_shares(cluster)
        assert not any(task.done() for task in tasks)
        return shares

    with running(Ours) as cluster:
        shares = uvloop.run(measure(cluster))
    yield "measure", "result"
    yield f"{IDLE:,} idle workers, % of a core: leader / followers", " / ".join(f"{it:.1f}" for it in shares)


def beside_workers(options):
    """One client writes a key that ten real workers declare. Then one more worker reads it."""
    from bench.systems import Ours, running

    with running(Ours) as cluster:
        store = cluster.leader().client()
        with forked_workers(cluster, 10, "quiet"):
            write_s = median(
                timeit.repeat(lambda: store.put(KEY, random.getrandbits(30)), number=1, repeat=2000)
            )
        with forked_workers(cluster, 1, "read") as lines:
            read_ns = float(lines.readline())
    yield "measure", "result"
    yield "a write, median, ms", f"{write_s * 1000:.2f}"
    yield "a read of a setting, ns", f"{read_ns:.0f}"


def _set_and_wait(cluster, value):
    cluster.manage_here("raft_config", "set", KEY, str(value), "--wait-applied", "--timeout", "20s")
    return time.monotonic()


@contextmanager
def forked_workers(cluster, count, mode="changes", **variables):
    from tests.cluster.harness import ROOT, environment

    env = environment(**cluster.env | variables, RAFTSTORE_CACHE_DIR=str(cluster.root / "cache"))
    command, pipes = [sys.executable, "-m", "bench.reports", str(count), mode], subprocess.PIPE
    with subprocess.Popen(command, env=env, cwd=ROOT, text=True, stdin=pipes, stdout=pipes) as parent:
        for _ in range(count):
            parent.stdout.readline()
        yield parent.stdout
        parent.communicate()


async def _wait_for_simulated(cluster):
    tasks, took_s = await _simulate(cluster, SIMULATED), []
    for value in range(CHANGES):
        began = time.monotonic()
        took_s.append(await asyncio.to_thread(_set_and_wait, cluster, value + 1) - began)
    assert not any(task.done() for task in tasks)
    return took_s


async def _simulate(cluster, count):
    workers, room = [_Simulated(cluster, number) for number in range(count)], asyncio.Semaphore(50)

    async def start(worker):
        async with room:
            await worker.start()

    await asyncio.gather(*map(start, workers))
    # As in a fleet that has run for a while, each has the final pace, and their reports are spread.
    receipt = await workers[0].report()
    return [asyncio.create_task(worker.run(receipt)) for worker in workers]


class _Simulated(asyncio.Protocol):
    def __init__(self, cluster, number):
        self.cluster, self.pid, self.number, self.revision = cluster, number, 0, 0
        self.address, self.has_news = cluster.nodes[number % 3].listen.split(":"), asyncio.Event()

    async def start(self):
        await self.report(keys=[KEY])
        transport, _ = await asyncio.get_running_loop().create_connection(lambda: self, *self.address)
        transport.write(
            self.cluster.request("GET", f"watch?prefix={KEY}", **{"Raftstore-Worker": 1}).encode()
        )

    def data_received(self, data):
        if found := re.findall(rb"id: (\d+)\nevent: change", data):
            self.revision = int(found[-1])
            self.has_news.set()

    async def run(self, receipt):
        sent_at = time.monotonic() - random.uniform(0, receipt["pause_s"])
        while True:
            due_at, spread_s = sent_at + receipt["pause_s"], receipt["spread_s"]
            timer = asyncio.get_running_loop().call_later(due_at - time.monotonic(), self.has_news.set)
            await self.has_news.wait()
            timer.cancel()
            news_at = max(sent_at + spread_s, time.monotonic()) + random.uniform(0, spread_s)
            await asyncio.sleep(min(due_at, news_at) - time.monotonic())
            self.has_news.clear()
            receipt, sent_at = await self.report(), time.monotonic()

    async def report(self, **fields):
        self.number += 1
        process = {"id": str(self.pid), "pid": self.pid, "build": "b", "release": "r", "declarations": "d"}
        body = {"worker": "w", "number": self.number, "revision": self.revision, "process": process | fields}
        reader, writer = await asyncio.open_connection(*self.address)
        writer.write(self.cluster.request("POST", "reports", json.dumps(body), Connection="close").encode())
        head, _, reply = (await reader.read()).partition(b"\r\n\r\n")
        writer.close()
        assert b" 200 " in head, reply
        return json.loads(reply)


def _main(count, mode):
    """Each worker prints a line once it has loaded, and ends when the input does."""
    from django.conf import settings

    from raftstore.config import config_changed
    from tests.config.declaring import declare

    def say(number):
        os.write(sys.stdout.fileno(), f"{number}\n".encode())

    settings.configure()
    fleet = declare("fleet", "a")
    if mode == "changes":
        config_changed.connect(lambda **_: say(time.monotonic()), weak=False)
    for _ in range(count):
        if os.fork() == 0:
            try:
                say(fleet.a)
                if mode == "read":
                    say(
                        median(timeit.repeat("fleet.a", number=10**6, repeat=25, globals={"fleet": fleet}))
                        * 1000
                    )
                sys.stdin.read()
            finally:
                os._exit(0)
        time.sleep(0.02)
    for _ in range(count):
        os.wait()


if __name__ == "__main__":
    _main(int(sys.argv[1]), sys.argv[2])
