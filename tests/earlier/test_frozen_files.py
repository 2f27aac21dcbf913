"""What an earlier release left on disk opens whole: this one answers from it all that the earlier one did."""

import gzip
import json
import shutil
import subprocess
import sys
import tarfile
import time
from contextlib import closing, contextmanager
from unittest.mock import ANY

import pytest

from raftstore.model.facts import describe, fact
from raftstore.state.versions import LATEST_VERSION
from raftstore.storage.checkpoint import Checkpoint
from raftstore.storage.directory import DataDirectory
from tests.cluster import faults
from tests.cluster.harness import Cluster, environment, free_port, logged_in, manage_here, wait_until
from tests.earlier.freeze import (
    APPLICATION,
    FROZEN,
    HOLDER,
    PASSWORD,
    REPEATS,
    SECRET,
    TOKEN,
    repeat,
    wait_until_nobody_waits,
)
from tests.earlier.release import CLUSTER_VERSIONS

PARTS = ("saved", "unsaved")


def answers_of(release):
    return json.loads(gzip.decompress((FROZEN / release / "answers.json.gz").read_bytes()))


def unpack_killed(release, path):
    with tarfile.open(FROZEN / release / "killed.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(path)


def from_directory(release, node):
    unpack_killed(release, node.data_dir)
    return ["--listen", node.listen, "--peer-listen", node.peer]


def from_backup(release, node):
    backup, secret = node.cluster.root / "backup", answers_of(release).get("secret", SECRET)
    backup.write_bytes(gzip.decompress((FROZEN / release / "backup.gz").read_bytes()))
    manage_here("raft_restore", backup, *node.options, env={"RAFTSTORE_SECRET": secret})
    return []


@contextmanager
def opened(release, source, root):
    """A node whose clock is set back to when the files were made, so receipts and timers have not run out."""
    then_s = answers_of(release)["time_s"]
    with Cluster(root, serve_env=faults.environment(clock_s=then_s - time.time())) as cluster:
        node, cluster.token = cluster.new_node("n1"), TOKEN
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda: then_s)
            patch.setattr(time, "time_ns", lambda: int(then_s * 1e9))
            options = source(release, node)
        node.start(*options)
        wait_until(
            lambda: (node.status() or {}).get("cluster_version") == LATEST_VERSION, "the latest version"
        )
        wait_until_nobody_waits(node)
        yield node


def fields_of(then, now):
    """The answer without the fields that have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {name: now[name] if name == "value" else fields_of(then[name], now[name]) for name in then}
    if isinstance(then, list) and len(then) == len(now):
        return [fields_of(*pair) for pair in zip(then, now, strict=True)]
    return now


def after_a_restore(path, item):
    """A restore pauses the webhooks, stops the changes that wait, and reserves each lock that was held."""
    stopped = {"reason": describe(fact("cluster.restored"))}
    if path == "proposals" and item["state"] in ("open", "outdated"):
        return item | stopped | {"state": "outdated", "approvals_needed": len(item["approved_by"])}
    if path == "scheduled" and item["status"] == "pending":
        return item | stopped | {"status": "paused"}
    if path == "canaries" and item["state"] == "running":
        return item | stopped | {"state": "inconclusive", "ends_at": ANY}
    if path == "webhooks":
        return item | {"state": "paused"}
    if path == "locks":
        return {"name": item["name"], "ttl": item["ttl"], "held_by": "system:restore", "token": 0}
    return item


@pytest.fixture(scope="module", params=CLUSTER_VERSIONS)
def release(request):
    return request.param


@pytest.fixture(scope="module", params=[from_directory, from_backup])
def source(request):
    return request.param


@pytest.fixture(scope="module")
def node(release, source, tmp_path_factory):
    with opened(release, source, tmp_path_factory.mktemp("frozen")) as node:
        yield node


def test_every_read_gives_what_it_gave(release, source, node):
    for path, answer in answers_of(release)["reads"].items():
        then, now = answer["items"], node.http.get(path).json()["items"]
        if path == "audit":  # newest first, and this start has added to it
            now = now[-len(then) :]
        if source is from_backup:
            then = [after_a_restore(path, item) for item in then]

        assert then, path
        assert fields_of(then, now) == then, path


@pytest.mark.parametrize("name", REPEATS)
def test_a_repeat_gets_the_first_outcome(release, node, name):
    then = answers_of(release)["repeats"][name]
    assert fields_of(then, repeat(node, name)) == then


@pytest.mark.parametrize("part", PARTS)
def test_passwords_and_schemas_are_still_in_force(node, part):
    with logged_in(node.url, f"{part}-editor", PASSWORD):
        assert node.http.put(f"keys/{part}/limit", json={"value": 11}).status_code == 422


def test_work_that_was_under_way_in_0_2_0_can_be_finished(tmp_path):
    with opened("0.2.0", from_directory, tmp_path) as node:
        store = node.client()
        approver = node.http.post("users", json={"name": "approver", "password": PASSWORD, "admin": True})
        assert approver.is_success, approver.text
        proposals = node.http.get("proposals?state=open").json()["items"]
        with logged_in(node.url, "approver", PASSWORD) as browser:
            headers = {
                "X-CSRFToken": next(browser.cookies[name] for name in browser.cookies if "csrf" in name)
            }
            for proposal in proposals:
                reply = browser.post("/api/v1/approve", json={"id": proposal["id"]}, headers=headers)
                assert reply.is_success, reply.text

        for part in PARTS:
            assert [store.get(f"{part}/guarded/{key}").value for key in ("open", "twice")] == [1, 1]
            assert node.http.post("reveal", json={"key": f"{part}/guarded/secret"}).json()["value"] == 1
            assert node.http.get(f"scheduled?prefix={part}/guarded/later").json()["items"]
            assert store.canary(f"{part}/guarded/tried").state == "running"
            assert node.http.delete(f"canaries/{part}/canary/running?keep=true").is_success
            assert store.get(f"{part}/canary/running").value == "new"
            assert node.http.delete(f"locks/{part}/held?holder={HOLDER}").is_success


def test_the_killed_directory_has_a_log_that_its_checkpoint_lacks(release, tmp_path):
    unpack_killed(release, tmp_path)
    with DataDirectory(tmp_path) as directory, closing(Checkpoint(directory.database)) as checkpoint:
        summary = checkpoint.load().summary
        log = directory.wal().recover(summary.position, summary.members).log

    assert summary.version == CLUSTER_VERSIONS[release]
    assert summary.revision > 10
    assert log.last.index - summary.position.index > 20


def test_an_application_starts_from_the_cache_without_a_cluster(release, tmp_path):
    [cache] = (FROZEN / release).glob("*.cache")
    shutil.copy(cache, tmp_path)
    url = f"http://127.0.0.1:{free_port()}"
    env = environment(RAFTSTORE_URL=url, RAFTSTORE_TOKEN=TOKEN, RAFTSTORE_CACHE_DIR=str(tmp_path))
    done = subprocess.run([sys.executable, APPLICATION], env=env, capture_output=True, text=True, timeout=60)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == answers_of(release)["application"] | {"source": "cache"}
