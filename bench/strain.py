"""Whether a cluster that is pushed too hard keeps its leader, and its memory flat."""

import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress

import httpx

from bench.load import TEXT, Load, fill, keys, result
from bench.scale import logged_in, page_paths
from bench.systems import Ours, running
from bench.table import memory_mb, number
from raftstore.model import requests
from raftstore.model.errors import StoreError
from raftstore.model.limits import MAX_VALUE_BYTES

LARGE = "y" * (MAX_VALUE_BYTES - 2)


def elections(options):
    """A minute of full write load on 100,000 keys, with all of the rest at the leader at once."""
    with running(Ours) as cluster:
        leader, done = cluster.leader(), Counter()
        store, visitor = leader.client(timeout=30), logged_in(cluster, leader)
        fill(store, range(100_000))
        paths = [
            path for label, path in page_paths(0).items() if "preview" not in label and "edit" not in label
        ]
        term, until = cluster.term(), time.monotonic() + 60
        load = Load(cluster.put(name, TEXT) for name in keys(100_000)).start(leader, 64, 60)

        def open_pages():
            for path in paths:
                visitor.http.get(path).raise_for_status()

        def back_up():
            cluster.manage("raft_backup", cluster.root / f"backup-{time.monotonic()}")

        def catch_up():
            joiner = cluster.join(cluster.new_node("n4")).start()
            while not joiner.http.get(f"{joiner.url}/readyz").is_success and time.monotonic() < until:
                time.sleep(0.5)
            done["snapshots installed by a new node"] = joiner.log.count("Installed a snapshot")

        _together(
            lambda: _repeat(until, 0, done, "rounds of admin pages", open_pages),
            lambda: _repeat(until, 0.2, done, "1 MiB values", lambda: store.put("large/value", LARGE)),
            lambda: _repeat(until, 20, done, "backups", back_up),
            catch_up,
        )
        found = result(load)
        yield "measure", "count"
        yield "elections", cluster.term() - term
        yield "writes", number(found.good)
        yield "writes that failed", found.shed + found.full + found.other
        yield from sorted(done.items())


def overload(options):
    """1,000 clients write small values and 200 write 1 MiB ones, while others stop reading their replies."""
    seconds = round(options.overload_minutes * 60)
    with running(Ours) as cluster:
        leader, done, memory = cluster.leader(), Counter(), []
        store = leader.client()
        fill(store, range(100_000))
        term, until = cluster.term(), time.monotonic() + seconds
        loads = [
            Load(cluster.put(name, TEXT) for name in keys(100_000)),
            Load([cluster.put("large/value", LARGE)]),
        ]
        runs = [
            load.start(leader, clients, seconds) for load, clients in zip(loads, (1000, 200), strict=True)
        ]

        def stop_reading():
            with ExitStack() as stack:
                for request in [cluster.watch("")] * 20 + [cluster.get("large/value")] * 20:
                    link = stack.enter_context(socket.create_connection(leader.listen.split(":")))
                    link.sendall(request.encode() * 10)
                time.sleep(20)

        def compact():
            store.call(requests.Compact(store.cluster().revision))

        _together(
            lambda: _repeat(until, 0, done, "rounds of 40 clients that stop reading", stop_reading),
            lambda: _repeat(until, 15, done, "compactions", compact),
            lambda: _repeat(until, 1, Counter(), "", lambda: memory.append(memory_mb(cluster.nodes))),
        )
        found = list(map(result, runs))
        yield "measure", "figure"
        yield "elections", cluster.term() - term
        for label, field in (("200", "good"), ("429", "shed"), ("507", "full"), ("another status", "other")):
            yield (
                f"replies with {label}, small / large",
                " / ".join(number(getattr(one, field)) for one in found),
            )
        fifths = [memory[len(memory) * part // 5 : len(memory) * (part + 1) // 5] for part in range(5)]
        yield (
            "most memory of a node in each fifth of the run, MB",
            ", ".join(number(max(part)) for part in fifths),
        )
        yield from sorted(done.items())


def _repeat(until, pause_s, done, label, work):
    while time.monotonic() < until:
        outcome = f"{label} that failed"
        with suppress(StoreError, httpx.HTTPError, AssertionError):
            work()
            outcome = label
        done[outcome] += 1
        time.sleep(max(min(pause_s, until - time.monotonic()), 0))


def _together(*jobs):
    threads = [threading.Thread(target=job) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
