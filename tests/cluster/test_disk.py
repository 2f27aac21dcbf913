"""One node and what can happen to its directory: a torn or damaged WAL, a failing disk, a lack of space."""

import errno
import json
import shutil
import sqlite3
from contextlib import closing, suppress

import httpx
import pytest

from raftstore.client import Compacted, QuotaExceeded
from raftstore.model import requests
from raftstore.model.limits import MIB
from raftstore.storage.wal import HEADER_BYTES
from tests.cluster.harness import Cluster, refusal, wait_until
from tests.cluster.writers import Writers

QUOTAS = ("--quota-mb", 2, "--history-quota-mb", 6)
LARGE = "x" * (MIB // 2)


@pytest.fixture(scope="module")
def _alone(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("alone"), QUOTAS, has_faults=True) as cluster:
        yield cluster.found(1)


@pytest.fixture
def node(_alone):
    _alone.nodes[0].inject()
    return _alone.heal().nodes[0]


@pytest.fixture
def copy(node, tmp_path):
    """A copy of the node's directory at one moment, to be spoiled."""
    for number in range(3):
        node.client().put("copied", number)
    spoiled = node.cluster.new_node("n1", tmp_path.name)
    node.freeze()
    shutil.copytree(node.data_dir, spoiled.data_dir)
    node.thaw()
    return spoiled


def last_segment(node):
    return max((node.data_dir / "wal").glob("*.wal"))


def warnings(node):
    return " ".join(node.status()["warnings"])


@pytest.mark.parametrize(
    "tear", [lambda frame: frame[:-3], lambda frame: frame[:20] + bytes(4096)], ids=["cut", "zeros"]
)
def test_a_torn_tail_is_cut_and_all_before_it_is_kept(node, tear, prefix):
    written = node.client().put(prefix, "kept")
    node.kill()
    whole = last_segment(node).read_bytes()
    last_frame = whole[whole.rindex(whole[HEADER_BYTES : HEADER_BYTES + 8]) :]
    last_segment(node).write_bytes(whole + tear(last_frame))

    node.start()

    assert f"from {last_segment(node)} at offset {len(whole)}" in node.log
    assert node.client().get(prefix).revision == written.revision
    assert node.client().put(prefix, "more").revision == written.revision + 1


def test_a_flipped_byte_before_the_tail_is_refused_by_file_and_offset_until_recovery(copy):
    data = bytearray(last_segment(copy).read_bytes())
    data[HEADER_BYTES + 18] ^= 1
    last_segment(copy).write_bytes(data)

    assert f"{last_segment(copy)} is damaged at offset {HEADER_BYTES}" in copy.fails_to_start()
    assert last_segment(copy).read_bytes() == data

    recovered = copy.cluster.manage_here("raft_recover", "--data-dir", copy.data_dir, "--noinput")
    assert "writes since the last checkpoint are missing" in recovered.stderr
    assert [path.read_bytes() for path in copy.data_dir.glob("wal-damaged-*/*")] == [data]
    copy.start("--listen", copy.listen, "--peer-listen", copy.peer)
    assert copy.client().put("after", 1).revision > 1_000_000_000
    copy.kill()


def test_a_failed_fsync_stops_the_node_without_an_acknowledgement(node):
    store = node.client()
    before = store.put("fsync", "durable").revision
    node.inject(fsync_errno=errno.EIO)

    with suppress(httpx.TransportError):
        assert node.http.put("keys/fsync", json={"value": "doubtful"}).status_code in (503, 504)

    assert node.process.wait(30) == 1
    assert "n1 has stopped because its storage failed: [Errno 5] Input/output error" in node.log
    assert "Traceback" not in node.log
    node.start()
    assert store.get("fsync", revision=before).value == "durable"


def test_a_second_process_is_refused_with_the_pid_of_the_first(node):
    twin = node.cluster.new_node("twin")
    twin.data_dir = node.data_dir
    in_use = f"in use by process {node.process.pid}"

    assert in_use in twin.fails_to_start()
    assert in_use in refusal("raft_recover", "--data-dir", node.data_dir, "--noinput")
    assert "already holds a node" in refusal("raft_init", *node.options)
    node.client().put("still", "serving")


def test_a_node_from_a_later_release_is_refused_and_left_as_it_is(copy):
    identity = copy.data_dir / "node.json"
    known = identity.read_text()
    identity.write_text(json.dumps(json.loads(known) | {"version": 99}))
    assert "node.json has format 99" in refusal("raft_recover", "--data-dir", copy.data_dir, "--noinput")

    identity.write_text(known)
    with closing(sqlite3.connect(copy.data_dir / "state.sqlite3")) as db:
        db.execute("PRAGMA user_version = 99")
    assert "state.sqlite3 has format 99" in copy.fails_to_start()
    with closing(sqlite3.connect(copy.data_dir / "state.sqlite3")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (99,)


def test_kills_while_the_checkpoint_is_written_skip_and_repeat_nothing(node):
    store = node.client()
    start = store.put("start", 0).revision
    with Writers([node.client(timeout=0.2) for _ in range(3)], pause_s=0.002) as writers:
        for reads in (5, 12):
            node.cluster.heal()
            writers.wait_for_more()
            # A read of the history makes the node save its checkpoint at once.
            for _ in range(reads):
                store.call(requests.History(prefix=writers.prefix, limit=1))
            node.kill()
    node.start()

    writers.check(node)
    page = store.list(writers.prefix)
    revisions = [change.revision for change in store.history(prefix=writers.prefix)]
    assert revisions == list(range(page.revision, start, -1))
    assert len(revisions) == len(page.items)


def test_the_quota_of_live_values_warns_then_refuses_and_a_delete_makes_room(node):
    store = node.client()
    for name in "abc":
        store.put(f"live/{name}", LARGE)
    store.put("live/small", LARGE[: MIB // 4])
    assert "Current values take" in warnings(node)

    with pytest.raises(QuotaExceeded, match="raise the nodes' quota"):
        store.put("live/d", LARGE)

    store.delete("live/a")
    store.put("live/d", LARGE)
    store.txn(delete_prefixes=["live"])
    assert "Current values take" not in warnings(node)


def test_history_fills_its_quota_and_compaction_frees_the_space(node):
    store, database = node.client(), node.data_dir / "state.sqlite3"
    first = store.put("churn", LARGE).revision
    wait_until(lambda: node.http.put("keys/churn", json={"value": LARGE}).status_code == 507, "the quota")
    assert "Compact the history" in warnings(node)
    assert database.stat().st_size + len(LARGE) > 6 * MIB - 100  # with its key, the write does not fit
    latest = store.get("churn").revision

    store.call(requests.Compact(latest))

    assert database.stat().st_size < 2 * MIB
    assert store.get("churn").value == LARGE
    store.put("churn", LARGE)
    with pytest.raises(Compacted):
        store.get("churn", revision=first)
    store.call(requests.Compact(store.delete("churn")))  # the other tests of this node need the room


def test_a_filling_disk_warns_then_refuses_writes_but_not_reads_and_deletes(node, tmp_path):
    store = node.client()
    node.inject(free_bytes=600 * MIB)
    wait_until(lambda: "The disk of n1 has 600.0 MiB free" in warnings(node), "the warning")
    store.put("disk", 1)

    node.inject(free_bytes=100 * MIB)
    wait_until(lambda: "100.0 MiB free" in warnings(node), "the measurement")
    with pytest.raises(QuotaExceeded, match="writes stop at 256"):
        store.put("disk", 2)
    assert "enough disk space" in node.cluster.refusal("raft_backup", tmp_path / "backup")
    assert list(tmp_path.iterdir()) == []
    assert store.get("disk").value == 1
    store.delete("disk")

    node.inject()
    wait_until(lambda: node.http.put("keys/disk", json={"value": 3}).is_success, "room again")
