"""What 0.1.0 left on disk opens whole: this release answers from it all that 0.1.0 answered."""

import gzip
import json
import shutil
import subprocess
import sys
import tarfile
import time
from contextlib import closing

import pytest

from raftstore.storage.checkpoint import SqliteCheckpoint
from raftstore.storage.directory import DataDirectory
from tests.cluster import faults
from tests.cluster.harness import Cluster, environment, free_port, logged_in, manage_here, wait_until
from tests.earlier.freeze import APPLICATION, FROZEN, PASSWORD, READS, REPEATS, SECRET, TOKEN, repeat

THEN = json.loads(gzip.decompress((FROZEN / "answers.json.gz").read_bytes()))


def unpack_killed(path):
    with tarfile.open(FROZEN / "killed.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(path)


def from_directory(node):
    unpack_killed(node.data_dir)
    return ["--listen", node.listen, "--peer-listen", node.peer]


def from_backup(node):
    backup = node.cluster.root / "backup"
    backup.write_bytes(gzip.decompress((FROZEN / "backup.gz").read_bytes()))
    manage_here("raft_restore", backup, *node.options, env={"RAFTSTORE_SECRET": SECRET})
    return []


@pytest.fixture(scope="module", params=[from_directory, from_backup])
def node(request, tmp_path_factory):
    """Its clock is set back to when the files were made, so their receipts and timers have not run out."""
    offset_s = THEN["time_s"] - time.time()
    with Cluster(
        tmp_path_factory.mktemp("frozen"), serve_env=faults.environment(clock_s=offset_s)
    ) as cluster:
        node, cluster.token = cluster.new_node("n1"), TOKEN
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda: THEN["time_s"])
            patch.setattr(time, "time_ns", lambda: int(THEN["time_s"] * 1e9))
            options = request.param(node)
        node.start(*options)
        wait_until(node.status)
        yield node


def fields_of(then, now):
    """The answer without the fields that have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {name: now[name] if name == "value" else fields_of(then[name], now[name]) for name in then}
    if isinstance(then, list) and len(then) == len(now):
        return [fields_of(*pair) for pair in zip(then, now, strict=True)]
    return now


def test_the_killed_directory_has_a_log_that_its_checkpoint_lacks(tmp_path):
    unpack_killed(tmp_path)
    with DataDirectory(tmp_path) as directory, closing(SqliteCheckpoint(directory.database)) as checkpoint:
        summary = checkpoint.load().summary
        log = directory.wal().recover(summary.position, summary.members).log

    assert summary.revision > 10
    assert log.last.index - summary.position.index > 20


@pytest.mark.parametrize("path", READS)
def test_a_read_gives_what_it_gave(node, path):
    then, now = THEN["reads"][path]["items"], node.http.get(path).json()["items"]
    if path == "audit":  # newest first, and this start has added to it
        now = now[-len(then) :]

    assert then
    assert fields_of(then, now) == then


@pytest.mark.parametrize("name", REPEATS)
def test_a_repeat_gets_the_first_outcome(node, name):
    assert fields_of(THEN["repeats"][name], repeat(node, name)) == THEN["repeats"][name]


@pytest.mark.parametrize("part", ["saved", "unsaved"])
def test_passwords_and_schemas_are_still_in_force(node, part):
    with logged_in(node.url, f"{part}-editor", PASSWORD):
        assert node.http.put(f"keys/{part}/limit", json={"value": 11}).status_code == 422


def test_an_application_starts_from_the_cache_without_a_cluster(tmp_path):
    [cache] = FROZEN.glob("*.cache")
    shutil.copy(cache, tmp_path)
    url = f"http://127.0.0.1:{free_port()}"
    env = environment(RAFTSTORE_URL=url, RAFTSTORE_TOKEN=TOKEN, RAFTSTORE_CACHE_DIR=str(tmp_path))
    done = subprocess.run([sys.executable, APPLICATION], env=env, capture_output=True, text=True, timeout=60)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == THEN["application"] | {"source": "cache"}
