"""Backups, restores, and recovery from a lost majority."""

import io
import stat
from contextlib import contextmanager

import pytest

from raftstore.client import Client, Compacted, Unauthenticated
from raftstore.model import requests
from raftstore.node.lifecycle.origin import REVISION_JUMP
from tests.cluster.harness import Cluster, logged_in, manage_here, refusal, wait_until
from tests.cluster.writers import Writers

PASSWORD = "correct horse battery"


@pytest.fixture
def backup(three, tmp_path):
    three.client().put("db/password", PASSWORD, secret=True)
    three.manage_here("raft_backup", tmp_path / "backup")
    return tmp_path / "backup"


def test_a_backup_is_private_whole_and_holds_no_secret(three, backup):
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert list(backup.parent.iterdir()) == [backup]
    assert three.cluster_id in manage_here("raft_restore", backup, "--check").stdout
    for secret in (PASSWORD, three.secret, three.token, three.password):
        assert secret.encode() not in backup.read_bytes()


def test_a_backup_replaces_an_earlier_one_but_no_other_file(three, backup):
    earlier = backup.read_bytes()
    three.manage_here("raft_backup", backup)
    assert backup.read_bytes() != earlier

    (notes := backup.with_name("notes.txt")).write_text("mine")
    assert "was not replaced" in three.refusal("raft_backup", notes)
    assert "was not replaced" in three.refusal("raft_backup", backup.parent)
    assert "not a directory" in three.refusal("raft_backup", backup.parent / "missing" / "backup")
    assert notes.read_text() == "mine"


def test_a_backup_that_fails_leaves_the_earlier_one(three, backup, monkeypatch):
    earlier = backup.read_bytes()
    reader = three.client().call(requests.CreateToken("reader", read=("",))).token
    assert "backup" in three.refusal("raft_backup", backup, env={"RAFTSTORE_TOKEN": reader})

    @contextmanager
    def garbled(_):
        yield len(earlier), [earlier[:100], b"?", earlier[101:]]

    monkeypatch.setattr(Client, "backup", garbled)
    assert "arrived damaged" in three.refusal("raft_backup", backup)

    assert backup.read_bytes() == earlier
    assert list(backup.parent.iterdir()) == [backup]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:],
        lambda data: data[:-4096],
        lambda _: b"",
    ],
    ids=["flipped", "cut", "empty"],
)
def test_a_damaged_backup_is_refused_before_anything_is_written(three, backup, spoil):
    backup.write_bytes(spoil(backup.read_bytes()))
    new = three.new_node("restored")

    assert "damaged, cut short or not a raftstore backup" in three.refusal(
        "raft_restore", backup, *new.options
    )
    assert "damaged" in refusal("raft_restore", backup, "--check")
    assert not new.data_dir.exists()


def test_a_restore_needs_the_secret_of_the_backup(three, backup):
    new = three.new_node("restored")

    assert "RAFTSTORE_SECRET" in refusal("raft_restore", backup, *new.options)
    assert "another cluster secret" in refusal(
        "raft_restore", backup, *new.options, env={"RAFTSTORE_SECRET": "x"}
    )
    assert not new.data_dir.exists()


def test_a_restore_brings_back_one_moment_with_history_secrets_and_accounts(three, backup):
    store = three.client()
    with Writers([three.client(), three.client()]) as writers:
        writers.wait_for_more()
        before = store.put("marker", "before", comment="Kept in history").revision
        three.manage_here("raft_backup", backup)
    lost = store.put("marker", "after").revision
    later_token = store.call(requests.CreateToken("later", read=("",))).token
    new = three.new_node("restored")

    three.manage_here("raft_restore", backup, *new.options)

    restored, status = new.start().client(), new.status()
    assert status["cluster_id"] != three.cluster_id and [node["name"] for node in status["nodes"]] == [
        "restored"
    ]
    saved = next(restored.history()).revision
    assert restored.list().items == store.list(revision=saved).items
    assert status["revision"] >= saved + REVISION_JUMP and status["ancestors"] == [three.cluster_id]
    assert [(change.revision, change.comment) for change in restored.history("marker")] == [
        (before, "Kept in history")
    ]
    for ask in (restored.in_effect, restored.undo):
        with pytest.raises(Compacted, match=f"Revision {lost} was lost"):
            ask(lost)
    assert restored.get("db/password").value == PASSWORD
    with logged_in(new.url, three.username, three.password):
        pass
    with pytest.raises(Unauthenticated):
        new.client(later_token).get("marker")
    assert new.http.get("watch", params={"after": before}).status_code == 410
    assert three.client(nodes=[*three.nodes, new]).cluster().cluster_id == status["cluster_id"]
    assert "another cluster" in three.refusal("raft_join", new.peer, *three.nodes[0].options)
    new.kill()


def test_restoring_one_backup_twice_uses_no_revision_twice(three, backup):
    first, second = three.new_node("first"), three.new_node("second")
    three.manage_here("raft_restore", backup, *first.options)
    seen = first.start().client().put("k", "first life").revision
    first.kill()

    three.manage_here("raft_restore", backup, *second.options)

    assert second.start().client().put("k", "second life").revision > seen
    assert second.http.get("watch", params={"after": seen}).status_code == 410
    assert second.http.put("keys/k", json={"value": 1, "if_revision": seen}).status_code == 409
    second.kill()


def test_a_survivor_of_a_lost_majority_becomes_a_new_cluster(three, monkeypatch):
    survivor, old, lost = three.nodes
    store = survivor.client()
    watch = store.watch("shop")
    written = store.put("shop/page_size", 50)
    assert next(watch).revision == written.revision
    for node in three.nodes:
        node.kill()
    recover = ("raft_recover", "--data-dir", survivor.data_dir)

    monkeypatch.setattr("sys.stdin", io.StringIO("no\n"))
    declined = manage_here(*recover, check=False)
    assert declined.returncode == 1 and "latest writes may be missing" in declined.stdout
    monkeypatch.setattr("sys.stdin", io.StringIO("yes\n"))
    manage_here(*recover)
    old.start(wait=False)
    survivor.start()

    with pytest.raises(Compacted):
        next(watch)
    assert store.get("shop/page_size").revision == written.revision
    assert store.put("shop/page_size", 60).revision > written.revision + REVISION_JUMP
    assert survivor.status()["cluster_id"] != three.cluster_id
    old.wait_until_up()
    wait_until(
        lambda: f"it belongs to cluster {three.cluster_id}" in survivor.log, "the old member's refusal"
    )
    assert old.status()["health"] == "no_quorum"

    old.kill()
    survivor.kill()
    three.nodes = [survivor.start()]
    for node in (old, lost):
        three.join(three.new_node(node.name, f"{node.name}-again"))
    assert three.heal().nodes[-1].client().get("shop/page_size", consistency="local").value == 60


def test_an_older_backup_gives_nobody_back_what_they_have_lost_since(tmp_path):
    (location := tmp_path / "location").mkdir()
    with Cluster(tmp_path / "cluster", serve_options=("--backup-to", location)) as cluster:
        store, new = cluster.form(1).client(), cluster.new_node("restored")
        tokens = {name: store.create_token(name, read=[""]) for name in ("kept", "leaked")}
        store.call(requests.CreateUser("ann", PASSWORD, admin=True))
        cluster.manage_here("raft_backup", backup := tmp_path / "backup")
        store.revoke_token("leaked")
        store.call(requests.UpdateUser(name="ann", read=("shop",)))
        cluster.nodes[0].kill()

        unmounted = cluster.refusal("raft_restore", backup, "--backup-to", tmp_path / "gone", *new.options)
        assert "does not exist" in unmounted
        cluster.manage_here("raft_restore", backup, "--backup-to", location, *new.options)

        assert new.start().client(tokens["kept"]).list().items == []
        with pytest.raises(Unauthenticated):
            new.client(tokens["leaked"]).list()
        [ann] = [user for user in new.client().call(requests.ListUsers()).items if user.name == "ann"]
        assert (ann.rights.admin, ann.rights.read) == (False, ("shop",))
        new.kill()
