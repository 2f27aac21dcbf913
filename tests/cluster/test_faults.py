"""Kills, freezes, restarts and cut links on real processes, under concurrent clients and watchers."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from random import Random
from threading import Event

import httpx

from raftstore.model.errors import Unavailable
from tests.cluster.harness import Cluster, wait_until
from tests.cluster.proxy import PeerProxy
from tests.simulation.linearizability import Call, unexplained_keys

KEYS = ("x", "y", "z")
PATIENCE_S = 1
PAUSE_S = 0.01


class Load:
    """Two clients and a watcher for each node. The clients never retry, so every doubt is in the history."""

    def __init__(self, cluster):
        self.cluster, self.calls, self._values = cluster, [], count(1)
        # (node, revision, key, value) for each write that was acknowledged.
        self.acknowledged = []
        self.watched = {node: [] for node in cluster.nodes}
        self.writes_end, self.watches_end = Event(), Event()

    @contextmanager
    def running(self):
        nodes = self.cluster.nodes
        with ThreadPoolExecutor(3 * len(nodes)) as pool:
            self._watchers = [pool.submit(self._watch, node) for node in nodes]
            self._clients = [
                pool.submit(self._use, node, Random(seed)) for seed, node in enumerate(nodes * 2)
            ]
            try:
                yield self
            finally:
                self.writes_end.set()
                self.watches_end.set()
                for node in self.cluster.running:
                    node.thaw()
        self._raise_failures()

    def wait_for_writes(self, nodes):
        """Until each of the nodes has acknowledged some more."""
        start = len(self.acknowledged)

        def have_written():
            self._raise_failures()
            writers = [write[0] for write in self.acknowledged[start:]]
            return all(writers.count(node) >= 10 for node in nodes)

        wait_until(have_written, f"writes through {nodes}", 60)

    def stop_writing(self):
        self.writes_end.set()
        for client in self._clients:
            client.result()

    def _raise_failures(self):
        for thread in self._watchers + self._clients:
            if thread.done():
                thread.result()

    def _use(self, node, random):
        last_read = dict.fromkeys(KEYS, (None, 0))
        while not self.writes_end.wait(PAUSE_S):
            key = random.choice(KEYS)
            call = Call(random.choice(["get", "get", "put", "cas", "delete"]), key, time.monotonic())
            try:
                reply = self._send(node, call, last_read[key])
            except httpx.ConnectError:
                continue
            except httpx.TransportError:
                self.calls.append(call)
                continue
            assert reply.status_code in (200, 404, 409, 503, 504), reply.text
            if reply.status_code < 500:
                call.ended, call.succeeded, body = time.monotonic(), reply.is_success, reply.json()
                if call.kind == "get":
                    call.value = body.get("value")
                    last_read[key] = (call.value, body["revision"] if call.succeeded else 0)
                elif call.succeeded:
                    self.acknowledged.append((node, body["revision"], key, call.value))
            if reply.status_code != 503:
                self.calls.append(call)

    def _send(self, node, call, last_read):
        body = None
        if call.kind in ("put", "cas"):
            call.value = next(self._values)
            body = {"value": call.value}
        if call.kind == "cas":  # each value is written once, so its revision stands for it
            call.expected, body["if_revision"] = last_read
        method = "PUT" if body else call.kind.upper()
        return node.http.request(method, f"keys/{call.key}", json=body, timeout=PATIENCE_S)

    def _watch(self, node):
        seen, nodes = (
            self.watched[node],
            [node, *(other for other in self.cluster.nodes if other is not node)],
        )
        client = self.cluster.client(nodes=nodes)
        while not self.watches_end.is_set():
            after = seen[-1][0] if seen else 0
            with suppress(Unavailable), client.watch(after=after, progress=True) as events:
                for event in events:
                    seen += [
                        (event.revision, it.key, it.value if it.op == "put" else None) for it in event.changes
                    ]
                    if self.watches_end.is_set():
                        return


def faults(cluster, proxy):
    """Makes each fault in turn, and yields the nodes that must go on taking writes under it."""
    nodes = cluster.nodes

    def roles():
        leader = cluster.leader()
        return leader, [node for node in nodes if node is not leader]

    for stop in ("kill", "stop"):
        leader, followers = roles()
        getattr(leader, stop)()
        yield followers
        leader.start()
        yield nodes

    leader, followers = roles()
    leader.freeze()
    yield followers
    leader.thaw()
    yield nodes

    for closes in (False, True):
        leader, followers = roles()
        proxy.cut(leader, followers, closes=closes)
        yield followers
        assert cluster.leader(among=followers) is not leader
        proxy.mend()
        yield nodes

    leader, (far, near) = roles()
    proxy.cut(leader, [far])
    yield [near]
    far.kill()
    proxy.mend()
    far.start()
    yield nodes

    for node in nodes:
        node.kill()
    for node in nodes:
        node.start(wait=False)
    yield nodes


def test_clients_and_watchers_see_one_history_through_every_fault(tmp_path):
    cluster = Cluster(tmp_path)
    with PeerProxy(cluster) as proxy, cluster:
        proxy.form()

        with Load(cluster).running() as load:
            load.wait_for_writes(cluster.nodes)
            for working in faults(cluster, proxy):
                load.wait_for_writes(working)
            load.stop_writing()
            last = cluster.client().put("end", 0).revision
            wait_until(lambda: all(seen[-1][0] >= last for seen in load.watched.values()), "the watchers")

        assert unexplained_keys(load.calls) == []
        first, *others = ([change for change in seen if change[0] <= last] for seen in load.watched.values())
        assert [revision for revision, _, _ in first] == list(range(1, last + 1))
        assert others == [first, first]
        assert {write[1:] for write in load.acknowledged} <= set(first)
        for node in cluster.nodes:
            history = [item for item in node.client().history(prefix="") if item.revision <= last]
            assert [(it.revision, it.key, it.value if it.op == "put" else None) for it in history] == first[
                ::-1
            ]
            values = {key: value for _, key, value in first}
            held = {item.key: item.value for item in node.client().list(revision=last).items}
            assert held == {key: value for key, value in values.items() if value is not None}
