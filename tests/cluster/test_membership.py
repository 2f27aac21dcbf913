"""Members join, move and leave, come back with the wrong data, and catch up from snapshots."""

import json
import shutil
import time
from contextlib import closing

import pytest

from raftstore.model import requests
from raftstore.model.limits import MIB
from raftstore.node.tuning import Tuning
from raftstore.state.schemas import SCHEMAS
from raftstore.storage.checkpoint import Checkpoint
from raftstore.storage.wal import SEGMENT_BYTES
from tests.cluster.harness import free_port, refusal, wait_until
from tests.cluster.writers import Writers


def members(cluster):
    return {member["name"]: member for member in cluster.leader().status()["nodes"]}


def replace(cluster, old):
    """What the runbook says to do for a lost node."""
    cluster.manage_here("raft_member", "remove", old.name)
    cluster.nodes.remove(old)
    new = cluster.join(cluster.new_node(old.name, f"{old.data_dir.name}-again"))
    cluster.heal()
    return new


def test_leadership_goes_to_the_node_that_is_named(three):
    heir = three.followers()[0]

    assert f"{heir.name} leads" in three.manage_here("raft_member", "transfer", heir.name).stdout
    assert json.loads(three.manage_here("raft_member", "transfer", "--json").stdout)["leader"] != heir.name
    assert "There is no member named 'n9'" in three.refusal("raft_member", "transfer", "n9")


def test_a_removal_with_a_used_idempotency_key_is_refused_and_removes_nobody(three):
    node, other = three.followers()
    headers = {"Idempotency-Key": "used"}
    node.http.put("keys/used", json={"value": 1}, headers=headers).raise_for_status()

    assert node.http.delete(f"members/{other.name}", headers=headers).status_code == 409

    assert len(node.status()["nodes"]) == 3 and other.is_running


def test_a_transfer_to_a_frozen_node_is_refused_and_does_not_happen_when_it_thaws(three):
    leader, frozen = three.leader(), three.followers()[0]
    term = leader.status()["term"]
    frozen.freeze()
    try:
        assert leader.http.post("transfer", json={"name": frozen.name}).status_code == 409
    finally:
        frozen.thaw()

    frozen.client().put("thawed", 1)
    assert (three.leader(), leader.status()["term"]) == (leader, term)


def test_fsyncs_that_outlast_the_election_timeout_cause_no_election(three):
    before = three.leader().status()
    for node in three.nodes:
        node.inject(fsync_ms=700)
    store, started = three.client(), time.monotonic()

    for number in range(3):
        store.put("slow/disk", number)

    assert time.monotonic() - started >= 3 * 0.7, "each write waits for its fsync"
    after = three.leader().status()
    assert (after["leader"], after["term"]) == (before["leader"], before["term"])


def test_a_leader_whose_clock_is_a_day_ahead_fires_no_timer_early_and_holds_none_back(three):
    leader = three.leader()
    store = leader.client()
    store.put("clock/long", 1, ttl=3600)
    leader.inject(clock_s=86_400)
    wait_until(lambda: any("clock" in warning for warning in leader.status()["warnings"]), "the skew")
    store.put("clock/short", 1, ttl=0.2)
    wait_until(lambda: not store.list("clock/short").items, "the short change to end")
    leader.inject()

    store.put("clock/short", 1, ttl=0.2)

    wait_until(lambda: not store.list("clock/short").items, "the next one to end")
    assert store.get("clock/long").value == 1


def test_a_join_is_safe_to_repeat_and_a_learner_does_not_vote(three):
    new = three.new_node("n4")
    join = ("raft_join", three.followers()[0].peer, *new.options)
    assert "another cluster secret" in three.refusal(*join, env={"RAFTSTORE_SECRET": "not-the-secret"})
    assert "RAFTSTORE_SECRET" in refusal(*join)
    assert "n4" not in members(three)

    three.manage_here(*join)
    three.manage_here(*join)

    assert members(three)["n4"]["role"] == "learner"
    status = three.leader().status()
    assert (status["health"], status["failures_tolerated"]) == ("degraded", 1)
    assert "is not a running voter" in three.refusal("raft_member", "transfer", "n4")
    namesake = three.new_node("n4", "namesake")
    assert "first run raft_member remove n4" in three.refusal(
        "raft_join", three.leader().peer, *namesake.options
    )
    three.manage_here("raft_member", "remove", "n4")
    assert "removed from the cluster" in three.refusal(*join)
    assert "n4" not in members(three)


def test_a_running_member_may_repeat_its_join(three):
    node, before = three.nodes[1], members(three).keys()

    three.manage_here("raft_join", three.nodes[0].peer, *node.options)

    assert members(three).keys() == before and members(three)[node.name]["role"] != "learner"


def test_a_node_moves_to_new_addresses(three):
    node = three.followers()[0]
    node.stop()
    node.listen, node.peer = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    node.url = f"http://{node.listen}"
    node.http.base_url = f"{node.url}/api/v1/"

    node.start("--listen", node.listen, "--peer-listen", node.peer)

    wait_until(lambda: members(three)[node.name]["peer"] == node.peer, "the new address")
    assert f"Member {node.name} has moved to {node.url}" in three.leader().log
    alias = node.url.replace("127.0.0.1", "localhost")
    three.manage_here("raft_member", "move", node.name, "--advertise-url", alias)
    assert alias in three.manage_here("raft_member", "list").stdout
    other = next(other for other in three.nodes if other is not node)
    assert "already has the peer address" in three.refusal(
        "raft_member", "move", node.name, "--advertise-peer", other.peer
    )


def test_a_removed_leader_says_so_exits_and_never_runs_again(three):
    leader = three.leader()
    with Writers([three.client()]) as writers:
        writers.wait_for_more()
        three.manage_here("raft_member", "remove", leader.name, "--url", leader.url)
        assert leader.process.wait(30) == 0
        writers.wait_for_more()
    three.nodes.remove(leader)

    assert writers.errors == []
    assert "because it was removed from the cluster" in leader.log
    assert "must not run again" in leader.fails_to_start()
    assert "cannot survive a failure" in three.manage_here("raft_status", check=False).stdout
    new = three.join(three.new_node(leader.name, f"{leader.data_dir.name}-again"))
    three.heal()
    writers.check(*three.nodes)
    assert f"Member {new.name} is now a voter: it has caught up" in three.leader().log


def test_a_wiped_node_stops_is_told_how_to_rejoin_and_is_replaced_under_its_name(three):
    three.client().put("before/wipe", 1)
    node = three.followers()[0]
    node.freeze()
    shutil.rmtree(node.data_dir)
    node.data_dir.mkdir()
    node.thaw()

    assert node.process.wait(30) == 1
    assert "its storage failed" in node.log
    said = node.fails_to_start()
    assert "raft_member remove" in said and "raft_join" in said
    assert "first run raft_member remove" in three.refusal("raft_join", three.leader().peer, *node.options)

    assert replace(three, node).client().get("before/wipe", consistency="local").value == 1


def test_a_directory_that_was_copied_back_is_refused(three):
    node, earlier = three.followers()[0], three.root / "earlier"
    node.freeze()
    shutil.copytree(node.data_dir, earlier)
    node.thaw()
    three.heal()
    node.client().put("acknowledged", 1)
    node.stop()
    shutil.rmtree(node.data_dir)
    earlier.rename(node.data_dir)

    said = node.fails_to_start()

    assert "its directory was rolled back" in said and "raft_join with an empty directory" in said
    assert replace(three, node).client().get("acknowledged").value == 1


def test_a_node_whose_state_has_drifted_stops_and_the_status_names_it(three):
    node = three.followers()[0]
    node.stop()
    with closing(Checkpoint(node.data_dir / "state.sqlite3")) as checkpoint:
        state = checkpoint.load()
        state.set(SCHEMAS, "only/here", b"{}")
        checkpoint.save(*state.take_delta())

    assert "its state has drifted" in node.fails_to_start()

    warning = f"{node.name} has stopped because its state has drifted"
    wait_until(lambda: warning in three.manage_here("raft_status", check=False).stdout, "the warning")
    assert replace(three, node).client().call(requests.ListSchemas()).items == []


@pytest.mark.timeout(300)
def test_the_wal_stays_bounded_and_a_far_behind_node_catches_up_from_a_snapshot(three):
    absent = three.followers()[0]
    absent.stop()
    store, bound_bytes = (
        three.client(nodes=three.running, timeout=60),
        Tuning().keep_log_bytes + 2 * SEGMENT_BYTES,
    )
    count = bound_bytes // MIB + 8
    revisions = [store.put("large", f"{number:03}".ljust(MIB - 2, "x")).revision for number in range(count)]

    def is_trimmed(node):
        store.put("nudge", 0)  # segments are dropped with the next write
        return len(list(node.data_dir.glob("wal/*.wal"))) <= bound_bytes // SEGMENT_BYTES

    wait_until(lambda: all(map(is_trimmed, three.running)), "the WALs to be trimmed")
    said = len(absent.log)
    with Writers([store]) as writers:
        three.heal()
        writers.wait_for_more()

    assert "Installed a snapshot" in absent.log[said:]
    assert writers.errors == []
    absent.kill()
    three.heal()
    writers.check(*three.nodes)
    assert absent.client().get("large", revision=revisions[0], consistency="local").value.startswith("000x")
    assert list(absent.data_dir.glob("*.partial")) == []
