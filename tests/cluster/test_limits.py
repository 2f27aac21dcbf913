"""Clients that ask for too much, at a node with few descriptors. The benchmark has them at full size."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from unittest.mock import Mock

import httpx
import pytest
import uvloop

from raftstore.model.api.base import Done
from raftstore.model.errors import Overloaded
from raftstore.model.limits import MAX_CHECK_S
from raftstore.node.limits.acceptor import MAX_HANDSHAKES
from raftstore.operations.core.attempt import Stream
from raftstore.server import fast_lane
from raftstore.server.connection import RESERVED_DESCRIPTORS, ConnectionLimits
from tests.api.lanes import Api, Events, Wire
from tests.cluster import faults, greedy
from tests.cluster.harness import Cluster, wait_until
from tests.cluster.test_runbook import make_certificate

CONNECTIONS = 64


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    few = faults.environment(descriptors=RESERVED_DESCRIPTORS + CONNECTIONS)
    with Cluster(tmp_path_factory.mktemp("limits"), ("--quota-mb", 32), few) as cluster:
        yield cluster.found(1).nodes[0]


@pytest.fixture
def node(alone):
    """Afterwards it still takes writes, and has logged no fault."""
    yield alone
    with alone.client() as store:  # an open connection would take a place in the next test
        store.txn(delete_prefixes=["greedy"])
    assert alone.is_running and "Traceback" not in alone.log


@pytest.mark.parametrize(
    ("case", "size", "outcomes"),
    [
        (greedy.recursive_schema, 1, {422: 1}),
        (greedy.short_headers, 40, {413: 40}),
        (greedy.pipelines, 5, {200: 5}),
        (greedy.watchers_of_a_large_change, 10, {"got it": 10}),
        (partial(greedy.watchers_of_a_large_change, differ=True), 10, {"got it": 10}),
        (greedy.large_pages, 10, {200: 10}),
        (greedy.unread_values, 20, {200: 20}),
        (greedy.idle_connections, 300, {200: 10}),
        (greedy.idle_watchers, 60, {200: CONNECTIONS * 3 // 4, 429: 60 - CONNECTIONS * 3 // 4}),
        (partial(greedy.prefix_checks, keys=2000), 10, {200: 10}),
        (partial(greedy.peer_handshakes, rounds=1), 300, {"answered": 300}),
        (greedy.stalled_uploads, 3, {200: 2}),
    ],
    ids=lambda part: getattr(getattr(part, "func", part), "__name__", ""),
)
def test_a_greedy_client_is_served_or_refused_and_the_node_goes_on(node, case, size, outcomes):
    assert uvloop.run(case(node, size)) == outcomes


def test_a_connection_that_has_just_come_in_is_counted_once():
    bounds = ConnectionLimits(32)
    arrived = [Mock(active_at=0, was_served=False, is_streaming=False) for _ in range(31)]
    bounds.connections = set(arrived)

    assert bounds.has_room(arrived)
    assert not any(connection.evict.called for connection in arrived)
    assert not bounds.has_room([Mock()])


@pytest.mark.parametrize(("quiet_s", "stays"), [(0.02, True), (10, False)])
def test_a_flood_of_connections_does_not_push_out_a_busy_client(quiet_s, stays):
    bounds = ConnectionLimits(32)
    client = Mock(active_at=100 - quiet_s, was_served=True, is_streaming=False)
    flood = [Mock(active_at=100, was_served=False, is_streaming=False) for _ in range(31)]
    bounds.connections = {client, *flood}

    assert not bounds.has_room([])

    assert client.evict.called != stays
    assert any(connection.evict.called for connection in flood)


@pytest.mark.parametrize(
    ("reply", "is_credited"), [(Done(1), True), (Overloaded("Busy."), False), (Stream(None), False)]
)
def test_a_flood_earns_no_credit_from_refusals_or_from_watches_that_may_be_refused(reply, is_credited):
    dispatcher, connection = Mock(submit=lambda *args: args[-1](reply)), Mock(client=None)

    uvloop.run(fast_lane.answer(dispatcher, fast_lane.HttpCall("GET", b"/api/v1/watch", b"", {}), connection))

    assert connection.was_served == is_credited


def test_one_caller_cannot_take_all_the_watches(node):
    other = Api(node).granted(read=["greedy"])
    with ExitStack() as stack:
        for _ in range(CONNECTIONS):
            wire = stack.enter_context(Wire(node))
            wire.send(wire.request("GET watch"))
            if wire.head()[0] != 200:
                break

        assert "of 56 watches in all, or 48 for one" in Api(node).refused(429, "GET", "watch")["detail"]
        with other.watch() as events:
            assert next(events.messages).event == "progress"


def test_a_caller_whose_check_never_ends_holds_up_only_itself(node):
    other = Api(node).granted(write=["greedy"])
    other_schema = {"schema": {"uniqueItems": True}}
    Api(node).ok("PUT", "schemas/greedy/unique", other_schema)
    with ThreadPoolExecutor() as pool:
        endless, written = pool.submit(uvloop.run, greedy.endless_check(node, 1)), 0
        while not endless.done():
            written += bool(other.put("greedy/unique", [written]))

    assert endless.result() == {413: 1}
    assert written > MAX_CHECK_S * 3


def test_a_follower_whose_disk_hangs_ends_its_watches_and_takes_no_new_ones(tmp_path):
    with Cluster(tmp_path, has_faults=True) as cluster:
        leader, [hung, _] = cluster.found(3).leader(), cluster.followers()
        with Api(hung).watch() as events:
            hung.inject(fsync_ms=60_000)
            missed = leader.client().put("a", 1).revision

            assert all(message.json()["revision"] < missed for message in events.messages)
        Api(hung).using(Raftstore_Timeout_Ms="200").refused(503, "GET", "watch")

        hung.inject()
        wait_until(lambda: hung.http.get("keys/a").is_success, "the follower to catch up")
        with Api(hung).watch(after=missed - 1) as events:
            assert events.take(1)[0]["revision"] == missed


def test_over_tls_silent_connections_make_way_and_long_replies_arrive_whole(tmp_path):
    make_certificate(tmp_path)
    tls = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    with Cluster(tmp_path) as cluster, ExitStack() as stack:
        [node] = cluster.found(1).nodes
        node.stop()
        node.url, headers = f"https://{node.listen}", {"Authorization": f"Bearer {cluster.token}"}
        node.http = httpx.Client(base_url=f"{node.url}/api/v1/", verify=tls, headers=headers, trust_env=False)
        addresses = ["--listen", node.listen, "--peer-listen", node.peer]
        node.start(*addresses, "--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem")
        for _ in range(2 * MAX_HANDSHAKES):
            stack.enter_context(socket.create_connection(node.listen.split(":")))

        with node.http.stream("GET", "watch") as reply:
            for value in (greedy.MEGABYTE, "small"):
                node.http.put("keys/a", json={"value": value}).raise_for_status()
                assert node.http.get("keys/a").json()["value"] == value

            changes = [event["changes"][0]["value"] for event in Events(reply).take(2)]
    assert changes == [greedy.MEGABYTE, "small"]
    assert "Traceback" not in node.log
