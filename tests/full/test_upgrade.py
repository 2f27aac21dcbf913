"""A cluster of the previous release is upgraded on real processes, while applications of both use it."""

import json
import shutil
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from raftstore.formats import apply_import, plan_import, plan_promotion
from raftstore.model.errors import UpgradePending
from raftstore.model.rights import Acting
from raftstore.state.versions import LATEST_VERSION
from raftstore.storage import database
from tests.cluster.harness import ROOT, Cluster, manage, wait_until
from tests.cluster.writers import Writers
from tests.earlier.freeze import send
from tests.earlier.release import CLUSTER_VERSIONS, PREVIOUS, PROGRAMS, Release
from tests.earlier.test_frozen_files import fields_of
from tests.webhooks.receiver import Receiver

# Scheduled changes at short intervals, so that some fall due in every stage of an upgrade.
TICKS, TICK_S = 100, 3
DAY_S = 86_400


@contextmanager
def cluster_of(release, root):
    """Three nodes. They are patient, so that a busy machine does not choose the leader."""
    with Cluster(root, ("--election-ms", 2000)) as cluster:
        first = cluster.new_node("n1")
        made = json.loads(release.manage("raft_init", *first.options, "--json"))
        cluster.secret, cluster.token, first.checkout = made["secret"], made["token"], release.path
        cluster.nodes.append(first.start())
        for name in ("n2", "n3"):
            join(cluster, name, release.path)
        yield cluster.heal()


@pytest.fixture
def cluster(tmp_path, earlier):
    with cluster_of(earlier, tmp_path) as cluster:
        yield cluster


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


def stop_and_install_this_release(nodes):
    for node in nodes:
        assert node.stop() == 0, node.log
        node.checkout = ROOT


def make_leader(node):
    """A node that has just started may not be heard yet, and a slow handover has an unknown outcome."""

    def leads():
        if node.cluster.leader() is node:
            return True
        reply = node.http.post("transfer", json={"name": node.name})
        assert reply.status_code in (200, 409, 503, 504), reply.text
        return False

    wait_until(leads, f"{node.name} to lead")


def status(node):
    return wait_until(node.status, f"the status of {node.name}")


def wait_until_held_up(node, *, by):
    """The warning also names an upgraded node until the two have been in touch."""
    names = f"waiting for {', '.join(other.name for other in by)}."
    wait_until(lambda: any(names in warning for warning in status(node)["warnings"]), names)
    assert status(node)["cluster_version"] == CLUSTER_VERSIONS[PREVIOUS]


def wait_for_the_rise(*nodes):
    wait_until(lambda: all(status(node)["cluster_version"] == LATEST_VERSION for node in nodes), "the rise")


def assert_checksums_agree(cluster):
    """Compares what the nodes have saved at one log index, after a write that follows all earlier ones."""
    revision = cluster.client(timeout=20).put("compared", True).revision
    checksums = {}

    def at_one_index():
        for node in cluster.nodes:
            with closing(database.connect(node.data_dir / "state.sqlite3", "mode=ro")) as saved:
                summary = database.read_summary(saved)
            if summary.revision >= revision:
                checksums.setdefault(summary.position.index, {})[node] = summary.digest
        return next((found for found in checksums.values() if len(found) == len(cluster.nodes)), None)

    found = wait_until(at_one_index, "every node to save at one index")
    assert len(set(found.values())) == 1, found


class WorkUnderWay:
    """Begun on the previous release, and finished after the upgrade."""

    def __init__(self, cluster, receiver):
        self.node, self.store, self.receiver = cluster.nodes[0], cluster.client(timeout=20), receiver
        store, now = self.store, datetime.now(UTC)
        self.approver_token = store.create_token("approver", read=[""], approve=[""])
        self.approvers = [
            cluster.client(token, timeout=20).acting(Acting(name))
            for name, token in [
                ("Ann", self.approver_token),
                ("Bob", store.create_token("second-approver", read=[""], approve=[""])),
            ]
        ]
        receiver.secret = store.set_webhook("all", receiver.url)
        self.first_revision = store.put("slow/temporary", "usual").revision
        store.put("slow/temporary", "for a day", ttl=DAY_S)
        store.start_canary("slow/canary", "new", seconds=DAY_S)
        store.protect("slow/guarded", approvals=2)
        self.proposal = send(self.node, "PUT", "keys/slow/guarded", value="approved", propose=True)["id"]
        self.approvers[0].approve(self.proposal)
        self.lock_token = send(self.node, "POST", "locks/slow", ttl=300, holder="test-only-holder")["token"]
        assert store.claim_period("slow", 365 * DAY_S)
        for tick in range(TICKS):
            store.schedule("slow/tick", tick, now + timedelta(seconds=TICK_S * (tick + 1)))

    def ticks(self):
        return [item.value for item in self.store.history("slow/tick")][::-1]

    def renew_the_lock(self):
        send(self.node, "PUT", "locks/slow", holder="test-only-holder")

    def finish(self):
        store, wanted_ticks = self.store, min(len(self.ticks()) + 1, TICKS)
        self.approvers[1].approve(self.proposal)
        store.end_canary("slow/canary", keep=True)
        store.end_temporary("slow/temporary")
        last_revision = store.txn({"slow/fenced": "held"}, if_held={"slow": self.lock_token})
        values = [store.get(f"slow/{key}").value for key in ("guarded", "canary", "temporary")]
        assert values == ["approved", "new", "usual"]
        assert not store.claim_period("slow", 365 * DAY_S)

        wait_until(lambda: len(self.ticks()) >= wanted_ticks, "a scheduled change")
        ticks = self.ticks()
        assert ticks == list(range(len(ticks)))

        wait_until(lambda: store.webhook("all").revision >= last_revision, "the webhook")
        events = self.receiver.events
        revisions = [event["data"]["revision"] for event in events if event["type"] == "keys.changed"]
        changed = {item.revision for item in store.history()}
        expected = sorted(each for each in changed if self.first_revision <= each <= last_revision)
        assert revisions[: len(expected)] == expected
        applied = [event for event in events if event["type"] == "proposal.applied"]
        assert len(applied) == len(list(store.proposals(state="applied")))


@pytest.fixture
def under_way(cluster):
    with Receiver() as receiver:
        yield WorkUnderWay(cluster, receiver)


@contextmanager
def in_use(cluster, earlier, under_way):
    """Yields a function that waits for every application to get some more work done."""
    lines, program = cluster.root / "application.log", PROGRAMS / "busy_application.py"
    env = {"RAFTSTORE_CACHE_DIR": str(cluster.root / "cache"), "APPROVER_TOKEN": under_way.approver_token}
    with (
        lines.open("w") as output,
        Writers([cluster.client(timeout=20) for _ in range(2)], pause_s=0.05) as writers,
        earlier.start(program, output=output, **cluster.env | env) as application,
    ):

        def rounds():
            assert application.poll() is None, lines.read_text()
            return sum(line.isdigit() for line in lines.read_text().splitlines())

        def work():
            before = rounds()
            writers.wait_for_more()
            wait_until(lambda: rounds() >= before + 2, "a whole round of the earlier application")

        work()
        yield work
        work()
    assert application.returncode == 0, lines.read_text()
    assert writers.errors == []
    writers.check(*cluster.nodes)
    under_way.renew_the_lock()
    assert_checksums_agree(cluster)


def test_a_cluster_is_upgraded_one_node_at_a_time_and_no_request_fails(cluster, earlier, under_way):
    n1, n2, n3 = cluster.nodes
    with in_use(cluster, earlier, under_way) as work:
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

    with in_use(cluster, earlier, under_way) as work:
        make_leader(n2)
        work()
        restart(n2, earlier.path)  # back, with all that it wrote as leader
        make_leader(n2)
        work()
        restart(n1, ROOT)
        wait_until_held_up(n1, by=[n2])

    with in_use(cluster, earlier, under_way):
        restart(n2, ROOT)
        wait_for_the_rise(n1, n2, n3)
    under_way.finish()
    cluster.wait_until_healthy()


def test_either_release_joins_by_the_others_snapshot_and_holds_up_the_rise(cluster, earlier, under_way):
    n1, n2, n3 = cluster.nodes
    with in_use(cluster, earlier, under_way):
        make_leader(n1)
        n4 = join(cluster, "n4", ROOT)
        cluster.wait_until_healthy()
        make_leader(n4)
        n5 = join(cluster, "n5", earlier.path)
        cluster.wait_until_healthy()
    assert "Installed a snapshot" in n4.log and "Installed a snapshot" in n5.log

    n5.stop()
    stop_and_install_this_release([n1, n2, n3])
    for node in (n1, n2, n3):
        node.start(wait=False)
    for node in (n1, n2, n3):
        node.wait_until_up()
    wait_until_held_up(n4, by=[n5])
    # A removal is refused unless the others have caught up.
    wait_until(lambda: all(node.get("lag") == 0 for node in status(n4)["nodes"] if node["name"] != "n5"))

    cluster.manage_here("raft_member", "remove", "n5")
    wait_for_the_rise(n1, n2, n3, n4)
    under_way.finish()


def test_imports_work_during_an_upgrade_and_are_remembered_after_it(cluster, tmp_path):
    n1, n2, n3 = cluster.nodes
    restart(n2, ROOT)
    make_leader(n1)
    store = n2.client(timeout=20)

    def deploy(**values):
        plan = plan_import(store, json.dumps(values).encode(), name="a.json", prefix="shop", prune=True)
        apply_import(store, plan)
        return plan.kept

    for size in (1, 1, 2):
        assert not deploy(size=size, billing=True)
    with pytest.raises(UpgradePending):
        store.set_schemas({}, {"shop/size": {}})
    with Cluster(tmp_path / "staging") as other:
        ours = other.form(1).client()
        assert len(plan_promotion(ours, store, "shop", name="upgraded").ops) == 2
        assert len(plan_promotion(ours, n1.client(), "shop", name="earlier").ops) == 2
    assert_checksums_agree(cluster)

    for node in (n1, n3):
        restart(node, ROOT)
    wait_for_the_rise(n1, n2, n3)
    deploy(size=2, billing=True)
    store.put("shop/billing", False)
    assert deploy(size=3, billing=True) == ["shop/billing"]


def test_after_the_rise_the_previous_release_is_refused_with_the_reason(cluster, earlier):
    n1, n2, n3 = cluster.nodes
    stop_and_install_this_release(cluster.nodes)
    unmarked = shutil.copytree(n3.data_dir, cluster.root / "unmarked")
    wait_for_the_rise(*cluster.heal().nodes)

    n3.stop()
    n3.checkout = earlier.path
    assert f"has format {LATEST_VERSION}" in n3.fails_to_start()

    shutil.rmtree(n3.data_dir)
    unmarked.rename(n3.data_dir)
    n3.start()
    reason = f"supports only version {earlier.version}"
    wait_until(lambda: all(reason in node.log for node in (n1, n2)), "the reason")
    n1.client(timeout=20).put("after", 1)
    assert n3.is_running and status(n3)["leader"] is None

    n4, env = cluster.new_node("n4"), cluster.env
    refused = manage("raft_join", n1.peer, *n4.options, env=env, checkout=earlier.path, check=False)
    assert refused.returncode and f"version {LATEST_VERSION}" in refused.stderr, refused.stderr
    assert [node["name"] for node in status(n1)["nodes"]] == ["n1", "n2", "n3"]


def test_a_stopped_cluster_of_the_first_release_raises_itself(tmp_path_factory, tmp_path):
    def answers(node):
        return [send(node, "GET", path)["items"] for path in ("keys", "history", "scheduled")]

    with cluster_of(Release("0.1.0", tmp_path_factory.mktemp("first")), tmp_path) as cluster:
        leader, tomorrow = cluster.leader(), datetime.now(UTC) + timedelta(days=1)
        send(leader, "PUT", "keys/kept", value="Grüße")
        send(leader, "PUT", "keys/kept", value="for a day", ttl=DAY_S)
        send(leader, "PUT", "keys/password", value="test-only-password", secret=True)
        send(leader, "PUT", "keys/launch", value="live", apply_at=tomorrow.isoformat())
        before = answers(leader)
        stop_and_install_this_release(cluster.nodes)

        wait_for_the_rise(*cluster.heal().nodes)

        assert [fields_of(before, answers(node)) for node in cluster.nodes] == [before] * 3
        store = cluster.client(timeout=20)
        store.end_temporary("kept")
        assert [node.client().get("kept").value for node in cluster.nodes] == ["Grüße"] * 3
        with store.lock("newer-feature") as held:
            assert held.token
        assert_checksums_agree(cluster)
