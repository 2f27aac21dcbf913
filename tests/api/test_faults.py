"""The contract while nodes fail. The stories share a cluster, and each leaves it whole."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from raftstore.client import Unavailable
from raftstore.server.pool import DJANGO_THREADS
from tests.api.lanes import LANES, Api, Wire, later, stored_bytes
from tests.cluster.harness import Cluster, wait_until


@pytest.fixture(scope="module")
def formed(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("faults")) as cluster:
        yield cluster.form(3)


@pytest.fixture
def cluster(formed):
    for node in formed.nodes:
        if not node.is_running:
            node.start(wait=False)
    formed.wait_until_healthy()
    return formed


def test_a_watch_goes_on_without_a_gap_after_its_node_installs_a_snapshot(cluster, prefix):
    leader, [away, _] = cluster.leader(), cluster.followers()
    store = leader.client(timeout=60)
    with away.client(timeout=60).watch(prefix) as watch:
        away.freeze()
        wait_until(lambda: not all(node.reachable for node in store.cluster().nodes), "the leader to notice")
        written = []
        for n in range(30):  # more than the log keeps for a node that is away
            store.put(f"{prefix}2", "x" * 1_000_000)
            written.append(store.put(prefix, n).revision)
        next(store.history(prefix))
        store.put(f"{prefix}2", 0)
        away.thaw()
        wait_until(lambda: "snapshot" in away.log, "the snapshot")
        written.append(store.put(prefix, "live").revision)

        assert [event.revision for event in islice(watch, len(written))] == written


def test_a_follower_that_has_not_heard_that_a_key_is_secret_writes_no_clear_text(cluster, prefix):
    leader, [behind, _] = cluster.leader(), cluster.followers()
    store, hidden = leader.client(timeout=60), uuid.uuid4().hex
    with Wire(behind) as wire:
        behind.freeze()
        for _ in range(4):  # what it has to work through before it hears
            store.put(f"{prefix}2", "x" * 1_000_000)
        store.put(prefix, "first", secret=True)
        wire.send(wire.request(f"PUT keys/{prefix}", body=b'{"value":"%b"}' % hidden.encode()))
        behind.thaw()
        assert wire.reply()[0] == 200

    assert (store.get(prefix).value, store.get(prefix).secret) == (hidden, True)
    for node in cluster.nodes:
        Api(node).items("history", key=prefix)
        assert hidden.encode() not in stored_bytes(node)


def test_timers_receipts_and_watches_outlive_an_election_and_a_restart(cluster, prefix):
    leader, store = cluster.leader(), cluster.client(timeout=60)
    api = Api(leader)

    def set_timers(name):
        store.put(f"{prefix}/{name}/temporary", 1, ttl=0.7)
        store.schedule(f"{prefix}/{name}/scheduled", 1, later(0.7))

    def changes(name):
        return sorted(
            (item.key.rpartition("/")[2], item.op) for item in store.history(prefix=f"{prefix}/{name}")
        )

    first = api.using(Idempotency_Key=prefix).put(prefix, 1)
    with cluster.client(nodes=[leader, *cluster.followers()], timeout=60).watch(prefix) as watch:
        set_timers("election")
        leader.kill()
        events = list(islice(watch, 3))
        set_timers("restart")
        for node in cluster.running:
            node.kill()
        for node in cluster.nodes:
            node.start(wait=False)
        events += islice(watch, 3)

    assert [event.revision for event in events] == list(range(first + 1, first + 7))
    once = [("scheduled", "put"), ("temporary", "delete"), ("temporary", "put")]
    assert changes("election") == changes("restart") == once
    cluster.wait_until_healthy()
    assert {Api(node).using(Idempotency_Key=prefix).put(prefix, 1) for node in cluster.nodes} == {first}


def test_without_a_quorum_a_node_says_so_and_forgets_what_it_refused(cluster, prefix):
    leader, (survivor, other) = cluster.leader(), cluster.followers()
    api, store = Api(survivor), survivor.client(timeout=2)
    api.put(prefix, 1)
    with api.watch(prefix=prefix) as events:
        leader.freeze(), other.freeze()
        assert events.until_closed() == []

    hasty = [Api(survivor, lane).using(Idempotency_Key=prefix, Raftstore_Timeout_Ms="50") for lane in LANES]
    for lane in hasty:
        for request in (("PUT", f"keys/{prefix}", {"value": 2}), ("GET", f"keys/{prefix}"), ("GET", "watch")):
            assert lane.refused(503, *request)["code"] == "unavailable"
        assert lane.using().get(prefix, consistency="local")["value"] == 1
    assert api.ok("GET", "cluster")["health"] == "no_quorum"
    assert survivor.http.get(f"{survivor.url}/metrics", headers={"Authorization": ""}).status_code == 401
    with pytest.raises(Unavailable, match="not applied"):
        store.put(prefix, 3)

    view = Api(survivor, "view")
    with ThreadPoolExecutor() as pool:
        once = view.using(Idempotency_Key=prefix)
        waiting = [
            pool.submit(once.send, "PUT", f"keys/{prefix}", {"value": 2}) for _ in range(DJANGO_THREADS)
        ]
        wait_until(
            lambda: hasty[-1].send("GET", "me", consistency="local").headers.get("Retry-After"), "a full pool"
        )
        assert view.ok("GET", "cluster")["leader"] is None
        leader.thaw(), other.thaw()

    assert {write.result().status_code for write in waiting} <= {200, 429, 503, 504}
    cluster.wait_until_healthy()
    assert once.put(prefix, 2) == api.get(prefix)["revision"]
    assert [item["value"] for item in api.items("history", key=prefix)] == [2, 1]
