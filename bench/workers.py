"""Many workers that start at the same moment, as in a deploy."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from statistics import median

import psutil

WORKERS = 200
KEYS = 10_000
DECLARED = [f"k{number:05}" for number in range(0, KEYS, KEYS // 20)]
PREFIX = "fleet"
WRITE_EVERY_S = 0.02
# Long enough for every worker to have opened its watch.
AFTERWARDS_S = 1


def workers(options):
    """200 workers with no cache declare 20 of a prefix's 10,000 keys. Another tenant writes every 20 ms."""
    from bench.systems import Ours, running
    from bench.table import spread

    with running(Ours) as cluster:
        cluster.client(timeout=60).txn({f"{PREFIX}/k{number:05}": 1 for number in range(KEYS)})
        stop = threading.Event()
        (tenant := threading.Thread(target=_keep_writing, args=(cluster.client(), stop))).start()
        try:
            rounds = [_start_all(cluster, number) for number in range(options.rounds)]
        finally:
            stop.set()
            tenant.join()
    yield "measure", "result"
    for label in rounds[0]:
        yield label, spread([found[label] for found in rounds])


def _keep_writing(store, stop):
    number = 0
    while not stop.wait(WRITE_EVERY_S):
        store.put("tenant/counter", number := number + 1)


def _start_all(cluster, number):
    from tests.cluster.harness import ROOT, environment

    def spent_s():
        return sum(sum(psutil.Process(node.process.pid).cpu_times()[:2]) for node in cluster.nodes)

    env = environment(**cluster.env, RAFTSTORE_CACHE_DIR=str(cluster.root / f"cache{number}"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-m", "bench.workers"], env=env, cwd=ROOT, text=True, **pipes
    ) as parent:
        parent.stdout.readline()
        before_s, term = spent_s(), cluster.term()
        print(file=parent.stdin, flush=True)
        reports = [json.loads(parent.stdout.readline()) for _ in range(WORKERS)]
        time.sleep(AFTERWARDS_S)
        nodes_s = spent_s() - before_s
    waits_ms = [report["wait_ms"] for report in reports]
    return {
        "workers that read their settings": sum(report["is_right"] for report in reports),
        "the nodes' processor time for each, the tenant's writes included, ms": nodes_s / WORKERS * 1000,
        "elections": cluster.term() - term,
        "first read, median, ms": median(waits_ms),
        "first read, slowest, ms": max(waits_ms),
    }


def _main():
    """Forks the workers. A line of input starts them all, and the end of input ends them."""
    from django.conf import settings

    from tests.config.declaring import declare

    settings.configure()
    declared, (start, started), (end, ended) = declare(PREFIX, *DECLARED), os.pipe(), os.pipe()
    for _ in range(WORKERS):
        if os.fork() == 0:
            try:
                os.close(started)
                os.close(ended)
                os.read(start, 1)
                _report(declared)
                os.read(end, 1)
            finally:
                os._exit(0)
    print(flush=True)
    sys.stdin.readline()
    os.close(started)
    sys.stdin.read()
    os.close(ended)
    for _ in range(WORKERS):
        os.wait()


def _report(declared):
    os.environ["RAFTSTORE_CACHE_DIR"] += f"/{os.getpid()}"  # or one worker's cache would serve the others
    began, is_right = time.monotonic(), False
    with suppress(Exception):
        is_right = all(getattr(declared, name) == 1 for name in DECLARED)
    report = {"is_right": is_right, "wait_ms": (time.monotonic() - began) * 1000}
    os.write(sys.stdout.fileno(), f"{json.dumps(report)}\n".encode())


if __name__ == "__main__":
    _main()
