"""A cluster that 0.1.0 made is upgraded on real processes, while applications of both releases use it."""

import json
import shutil
from contextlib import contextmanager

import pytest

from tests.cluster.harness import ROOT, Cluster, manage, wait_until
from tests.cluster.writers import Writers

NEEDS_VERSION_2 = {"before": 1, "audit": True}


@pytest.fixture
def cluster(tmp_path, earlier):
    """Three nodes of 0.1.0. They are patient, so that a busy machine does not choose the leader."""
    with Cluster(tmp_path, ("--election-ms", 2000)) as cluster:
        first = cluster.new_node("n1")
        made = json.loads(earlier.manage("raft_init", *first.options, "--json"))
        cluster.secret, cluster.token, first.checkout = made["secret"], made["token"], earlier.path
        cluster.nodes.append(first.start())
        for name in ("n2", "n3"):
            join(cluster, name, earlier.path)
        yield cluster.heal()


def join(cluster, name, checkout):
    node = cluster.new_node(name)
    node.checkout = checkout
    cluster.manage("raft_join", cluster.leader().peer, *node.options, checkout=checkout)
    cluster.nodes.append(node.start())
    return node


def restart(node, checkout):
    assert node.stop() == 0, node.log
    node.checkout = checkout
    node.cluster.heal()


def make_leader(node):
    """A node that has just started may not be heard yet, and a slow handover has an unknown outcome."""

    def leads():
        if node.cluster.leader() is node:
            return True
        reply = node.http.post("transfer", json={"name": node.name})
        assert reply.status_code in (200, 409, 503, 504), reply.text
        return False

    wait_until(leads, f"{node.name} to lead")


@contextmanager
def in_use(cluster, earlier):
    """Yields a function that waits for every application to get some more work done."""
    lines, cache = cluster.root / "application.log", str(cluster.root / "cache")
    with lines.open("w") as output, Writers([cluster.client(timeout=20) for _ in range(2)]) as writers:
        program = ROOT / "tests/earlier/busy_application.py"
        with earlier.start(program, output=output, RAFTSTORE_CACHE_DIR=cache, **cluster.env) as application:

            def rounds():
                assert application.poll() is None, lines.read_text()
                return sum(line.isdigit() for line in lines.read_text().splitlines())

            def work():
                before = rounds()
                writers.wait_for_more(10)
                wait_until(lambda: rounds() >= before + 2, "the application of 0.1.0")

            work()
            yield work
            work()
    assert application.returncode == 0, lines.read_text()
    assert writers.errors == []
    writers.check(*cluster.nodes)


def status(node):
    return wait_until(node.status, f"the status of {node.name}")


def version(node):
    return status(node)["cluster_version"]


def wait_until_held_up(node, *, by):
    """The refusal of a request for version 2 also names an upgraded node until the two have been in touch."""

    def names_them():
        reply = node.http.post("compact", json=NEEDS_VERSION_2)
        if reply.status_code == 503:  # an election
            return False
        assert (reply.status_code, reply.json()["code"]) == (409, "upgrade_pending")
        return [other for other in node.cluster.nodes if other.name in reply.json()["detail"]] == by

    wait_until(names_them, f"{node.name} to name {by}")


def test_a_cluster_is_upgraded_one_node_at_a_time_and_no_request_fails(cluster, earlier):
    n1, n2, n3 = cluster.nodes
    with in_use(cluster, earlier) as work:
        make_leader(n1)
        restart(n2, ROOT)
        work()
        assert cluster.leader() is n1
        wait_until_held_up(n2, by=[n1, n3])
        make_leader(n2)
        work()

        restart(n3, ROOT)
        work()
        wait_until_held_up(n2, by=[n1])
        wait_until_held_up(n3, by=[n1])
        make_leader(n1)
        work()

        make_leader(n2)
        restart(n2, earlier.path)  # back, with all that it wrote as leader
        make_leader(n2)
        work()
        restart(n1, ROOT)
        work()
        wait_until_held_up(n1, by=[n2])
        assert version(n1) == version(n3) == 1

        restart(n2, ROOT)
        wait_until(lambda: all(version(node) == 2 for node in cluster.nodes), "the version to rise")
        assert n1.http.post("compact", json=NEEDS_VERSION_2).is_success
    cluster.wait_until_healthy()


def test_either_release_joins_a_mixed_cluster_by_the_others_snapshot_and_holds_up_the_rise(cluster, earlier):
    n1, n2, n3 = cluster.nodes
    with in_use(cluster, earlier) as work:
        make_leader(n1)
        n4 = join(cluster, "n4", ROOT)
        cluster.wait_until_healthy()
        make_leader(n4)
        n5 = join(cluster, "n5", earlier.path)
        cluster.wait_until_healthy()
        work()
    assert "Installed a snapshot" in n4.log and "Installed a snapshot" in n5.log

    n5.stop()
    for node in (n1, n2, n3):
        node.stop()
        node.checkout = ROOT
        node.start()
    wait_until_held_up(n4, by=[n5])
    assert version(n4) == 1
    # A removal is refused unless the others have caught up.
    wait_until(lambda: all(node.get("lag") == 0 for node in status(n4)["nodes"] if node["name"] != "n5"))

    cluster.manage_here("raft_member", "remove", "n5")
    wait_until(lambda: version(n4) == 2, "the version to rise")


def test_after_the_rise_the_earlier_release_is_refused_with_the_reason(cluster, earlier):
    n1, n2, n3 = cluster.nodes
    for node in cluster.nodes:
        node.stop()
        node.checkout = ROOT
    unmarked = shutil.copytree(n3.data_dir, cluster.root / "unmarked")
    cluster.heal()
    wait_until(lambda: all(version(node) == 2 for node in cluster.nodes), "the version to rise")

    n3.stop()
    n3.checkout = earlier.path
    assert "has format 2" in n3.fails_to_start()

    shutil.rmtree(n3.data_dir)
    unmarked.rename(n3.data_dir)
    n3.start()
    wait_until(lambda: all("supports only version 1" in node.log for node in (n1, n2)), "the reason")
    n1.client(timeout=20).put("after", 1)
    assert n3.is_running and status(n3)["leader"] is None

    n4, env = cluster.new_node("n4"), cluster.env
    refused = manage("raft_join", n1.peer, *n4.options, env=env, checkout=earlier.path, check=False)
    assert refused.returncode and "version 2" in refused.stderr, refused.stderr
    assert [node["name"] for node in status(n1)["nodes"]] == ["n1", "n2", "n3"]
