"""Another tenant, who writes one small key every 20 ms, and what a cluster goes through meanwhile."""

import http.client
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from types import SimpleNamespace

import psutil

INTERVAL_S = 0.02


@contextmanager
def tenant(node, request):
    """In a process of its own, so that the load generator does not hold it up. Gives its longest pause."""
    found = SimpleNamespace()
    command = [sys.executable, "-u", __file__, node.listen, request.encode().decode()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        yield found
        found.pause_ms = float(process.communicate()[0])


@contextmanager
def observed(cluster, node):
    """The tenant writes to that node, with a token of its own."""
    term, done, peaks = cluster.term(), threading.Event(), [0]
    token = cluster.new_token(f"tenant-{time.monotonic_ns()}", write=["tenant"])

    def sample():
        while not done.wait(0.1):
            peaks.extend(map(_memory_bytes, cluster.running))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        with tenant(node, cluster.put("tenant/key", "x", Authorization=f"Bearer {token}")) as found:
            yield found
    finally:
        done.set()
        sampler.join()
    found.exits = len(cluster.nodes) - len(cluster.running)
    found.elections, found.memory_mb = cluster.term() - term, max(peaks) / 1e6


def _memory_bytes(node):
    """The most that the node has had so far, and what its children have now."""
    with suppress(psutil.Error, OSError, IndexError):
        own = Path(f"/proc/{node.process.pid}")
        children = [int(pid) for listed in own.glob("task/*/children") for pid in listed.read_text().split()]
        peak_kib = int((own / "status").read_text().split("VmHWM:")[1].split()[0])
        return peak_kib * 1024 + sum(psutil.Process(pid).memory_info().rss for pid in children)
    return 0


def _write(address, request):
    stop, link = threading.Event(), None
    threading.Thread(target=lambda: (sys.stdin.read(), stop.set())).start()
    written_at, longest_s = None, 0
    while not stop.wait(INTERVAL_S):
        try:
            link = link or socket.create_connection(address.split(":"), 10)
            link.sendall(request)
            with http.client.HTTPResponse(link) as reply:
                reply.begin()
                reply.read()
        except (OSError, http.client.HTTPException):
            link = None
            continue
        if reply.status == 200:
            if written_at is None:
                print("writing")
            longest_s, written_at = max(longest_s, time.monotonic() - (written_at or inf)), time.monotonic()
    print(max(longest_s, time.monotonic() - written_at) * 1000)


if __name__ == "__main__":
    _write(sys.argv[1], sys.argv[2].encode())
