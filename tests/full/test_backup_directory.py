"""One node that backs itself up to a directory."""

import shutil

import pytest

from raftstore.client import Conflict, Unauthenticated
from raftstore.model import requests
from raftstore.node.lifecycle.founding import check_backup
from tests.cluster.harness import Cluster, logged_in, wait_until
from tests.cluster.test_unattended import CREDENTIALS


def newest_revision(directory):
    files = sorted(directory.glob("*/*.backup"), key=lambda file: file.name)
    return check_backup(files[-1], None).summary.revision if files else -1


def metrics(node):
    lines = node.http.get(f"{node.url}/metrics").text.splitlines()
    return dict(line.split(" ") for line in lines if line.startswith("raftstore_") and "{" not in line)


@pytest.fixture
def node(tmp_path):
    with Cluster(tmp_path, serve_env=CREDENTIALS) as cluster:
        cluster.token, cluster.secret = CREDENTIALS["RAFTSTORE_INIT_TOKEN"], CREDENTIALS["RAFTSTORE_SECRET"]
        cluster.nodes.append(node := cluster.new_node("n1"))
        cluster.serve_options = (*node.options, "--peers", node.peer, "--backup-to", tmp_path / "backups")
        yield node


def test_a_node_backs_itself_up_says_when_it_cannot_and_returns_from_a_lost_disk(node, tmp_path):
    backups, store = tmp_path / "backups", node.client()
    node.start()
    wait_until(lambda: "does not exist" in node.log, "the wait for the directory")
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign" / "Mon.backup").touch()
    (tmp_path / "foreign").rename(backups)
    wait_until(lambda: "is not empty: it has 'Mon.backup'" in node.log, "the wait for an empty directory")
    (backups / "Mon.backup").unlink()
    node.cluster.wait_until_healthy()
    first = wait_until(lambda: (status := store.cluster()).last_backup_at and status)
    assert first.backups.location == str(backups) and not first.warnings

    backups.rename(tmp_path / "unmounted")
    leaked = node.client(store.create_token("leaked", read=[""]))
    revision = store.put("maintenance", True).revision
    wait_until(lambda: "Backups are failing on n1" in str(store.cluster().warnings), "the warning")
    assert metrics(node)["raftstore_backup_troubled"] == "1.0" and not backups.exists()
    shown = node.cluster.manage_here("raft_status", check=False)
    assert shown.returncode == 1 and "A change reaches" not in shown.stdout
    assert node.http.get(f"{node.url}/readyz").is_success
    (tmp_path / "unmounted").rename(backups)
    wait_until(lambda: newest_revision(backups) == revision and not store.cluster().warnings, "the backup")
    assert not store.call(requests.Audit(action="cluster.backup")).items

    store.revoke_token("leaked")
    node.kill()
    shutil.rmtree(node.data_dir)
    node.start().cluster.wait_until_healthy("degraded")

    status = store.cluster()
    assert (store.get("maintenance").value, status.ancestors) == (True, (first.cluster_id,))
    with pytest.raises(Unauthenticated):
        leaked.get("maintenance")
    assert f"the backup of {status.restored_backup_at:%Y-%m-%d %H:%M:%S} UTC" in status.warnings[0]
    assert metrics(node)["raftstore_restore_unconfirmed"] == "1.0"
    with logged_in(node.url, "admin", CREDENTIALS["RAFTSTORE_INIT_PASSWORD"]) as browser:
        assert "cluster/confirm-restore/" in browser.get("/admin/").text
        assert "Later changes are lost" in browser.get("/admin/cluster_admin/cluster/confirm-restore/").text
    node.cluster.manage_here("raft_confirm_restore")
    assert store.cluster().health == "ok"
    assert store.call(requests.Audit()).items[0].action == "cluster.confirm_restore"
    with pytest.raises(Conflict, match="No restore is waiting"):
        store.confirm_restore()


def test_a_script_keeps_its_later_values_until_a_restore_is_confirmed(node, tmp_path):
    def started_with():
        env = {"RAFTSTORE_CACHE_DIR": str(tmp_path / "cache")}
        command = ("raft_config", "run", "--prefix", "app", "--", "sh", "-c", "echo $SIZE")
        return node.cluster.manage(*command, env=env).stdout.strip()

    backups, store = tmp_path / "backups", node.client()
    backups.mkdir()
    node.start().cluster.wait_until_healthy()
    revision = store.put("app/size", 1).revision
    wait_until(lambda: newest_revision(backups) == revision, "the backup")
    backups.rename(tmp_path / "unmounted")
    store.put("app/size", 2)
    assert started_with() == "2"
    node.kill()
    shutil.rmtree(node.data_dir)
    (tmp_path / "unmounted").rename(backups)
    node.start().cluster.wait_until_healthy("degraded")

    assert (store.get("app/size").value, started_with()) == (1, "2")
    store.confirm_restore()
    assert started_with() == "1"
