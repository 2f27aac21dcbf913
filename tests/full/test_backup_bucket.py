"""Nodes that run as the files of deploy/ say, with a bucket, lose every disk."""

import socket
import time

import pytest

from raftstore.client import Unauthenticated
from raftstore.config import Config, status
from raftstore.model.limits import MIB
from raftstore.model.requests import WhoAmI
from raftstore.node.lifecycle.restoring import SILENCE_S
from tests.cluster.harness import wait_until
from tests.cluster.writers import Writers
from tests.config.conftest import fresh_process  # noqa: F401
from tests.full.bucket import Bucket, s3_server
from tests.full.containers import Containers, from_compose, from_kubernetes

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def endpoint():
    with s3_server() as started:
        yield started


@pytest.fixture
def bucket(endpoint):
    return Bucket(endpoint).create()


def single(root, env):
    root.mkdir(exist_ok=True)
    return Containers(root, from_compose("compose.single.yaml"), backups_env=env)


def wait_for_backup(store):
    since = time.time()
    wait_until(lambda: (made := store.cluster().last_backup_at) and made.timestamp() > since, "a backup")
    wait_until(lambda: not store.cluster().backups.behind_s, "a backup of every change")


def is_waiting(node):
    return node.probe("/readyz") == 503 and not (node.data_dir / "node.json").exists()


def test_three_nodes_lose_every_disk_under_writes_and_return(bucket, tmp_path, monkeypatch, record_property):
    class Site(Config, prefix="site"):
        maintenance: bool = False

    with Containers(tmp_path, from_kubernetes(), backups_env=bucket.env) as cluster:
        store, site = cluster.heal().client(), Site()
        lost_id = store.cluster().cluster_id
        for name, value in cluster.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("RAFTSTORE_CA_FILE", str(cluster.ca_file))
        with Writers([cluster.client(timeout=2)], pause_s=0.05) as writers:
            writers.wait_for_more()
            for _ in range(2):
                made = bucket.backups()[-1:]
                assert all(node.status()["backups"]["error"] is None for node in cluster.nodes)
                wait_until(lambda: bucket.backups()[-1:] != made, "another backup")  # noqa: B023
            # The next backup is seconds away, so this change is lost.
            store.put("site/maintenance", True)
            wait_until(lambda: site.maintenance)
            for node in cluster.nodes:
                node.kill()
            lost_at = time.time()
        for node in cluster.nodes:
            node.wipe()
        for node in cluster.nodes:
            node.start(wait=False)

        wait_until(
            lambda: all((n.status() or {}).get("failures_tolerated") for n in cluster.nodes), "three", 60
        )

        record_property("seconds to return", round(time.time() - lost_at))
        restored = store.cluster()
        assert (restored.health, restored.ancestors) == ("degraded", (lost_id,))
        assert restored.restored_backup_at.timestamp() > lost_at - 10
        kept = {item.key: (item.value, item.revision) for item in store.list(writers.prefix).items}
        backed_up = store.call(WhoAmI()).unconfirmed_restores[lost_id]
        assert kept and kept == {key: it for key, it in writers.acknowledged.items() if it[1] <= backed_up}
        wait_until(lambda: "raft_confirm_restore" in status().error, "the application to refuse")
        assert site.maintenance

        store.confirm_restore()

        wait_until(lambda: not site.maintenance, "the application to follow")
        cluster.wait_until_healthy()
        wait_until(lambda: [path for path in bucket.backups() if restored.cluster_id in path], "new backups")


def test_a_bucket_that_does_not_answer_or_does_not_exist_is_not_taken_to_be_empty(endpoint, tmp_path):
    absent = Bucket(endpoint)
    with socket.socket() as closed, single(tmp_path, absent.env) as cluster:
        closed.bind(("127.0.0.1", 0))
        [node] = cluster.nodes
        cluster.backups_env = absent.env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        node.start().wait_to_say("cannot be used")
        assert is_waiting(node)

        node.wipe()
        cluster.backups_env = absent.env
        node.start().wait_to_say("cannot be used")
        assert is_waiting(node) and node.log.count("cannot be used") == 1

        absent.create()
        cluster.wait_until_healthy()


def test_nobody_restores_a_running_cluster_or_passes_over_a_damaged_backup(bucket, tmp_path):
    with single(tmp_path, bucket.env) as cluster, single(tmp_path / "copy", bucket.env) as copy:
        store, [node], [twin] = cluster.heal().client(), cluster.nodes, copy.nodes
        (copy.root / "secrets" / "secret").write_text(cluster.secret)
        leaked = cluster.client(store.create_token("leaked", read=[""]))
        store.put("a", "earlier")
        wait_for_backup(store)
        twin.start().wait_to_say("no sign of life")
        tempted_at = time.monotonic() + 1.5 * SILENCE_S
        # Large enough for an upload in several parts.
        for number in range(100):
            store.put("large", f"{number:x<60000}")
        store.put("a", "later")
        wait_for_backup(store)
        wait_until(lambda: time.monotonic() > tempted_at, "the copy to have had its chance", 60)
        assert is_waiting(twin)
        twin.kill()
        store.revoke_token("leaked")
        wait_for_backup(store)

        node.wipe()
        *_, previous, newest = bucket.backups()
        whole = bytes(bucket.store.get(newest).bytes())
        assert len(whole) > 5 * MIB
        bucket.store.put(newest, whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:])
        node.start().wait_to_say(f"The newest backup, {newest}")
        assert is_waiting(node)

        bucket.store.delete(newest)

        cluster.wait_until_healthy("degraded")
        assert f"Restored {previous}" in node.log and store.get("a")
        with pytest.raises(Unauthenticated):
            leaked.get("a")
