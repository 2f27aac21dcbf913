"""`python -m tests.earlier.freeze` makes the files in `frozen/` again, with a real node of 0.1.0.

They stand for data that users already have, so there is no reason to run it but to put more into them.
"""

import gzip
import json
import shutil
import sqlite3
import tarfile
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.cluster.harness import Cluster, wait_until
from tests.earlier.release import Release

FROZEN = Path(__file__).parent / "frozen"
APPLICATION = Path(__file__).parent / "application.py"
SECRET = "test-only-cluster-secret-0123456789abcdef"
TOKEN = "test-only-admin-token-0123456789abcdefgh"
PASSWORD = "test-only-password"
YEAR_S = 365 * 86_400
NEXT_YEAR = (datetime.now(UTC) + timedelta(seconds=YEAR_S)).isoformat()
# Requests with an idempotency key: one that was applied, and one that was refused.
REPEATS = {
    "applied": ("PUT", "keys/counter", {"value": 1, "if_revision": 0}),
    "refused": ("PUT", "keys/late", {"value": 1, "if_revision": 1}),
}
READS = (
    "keys",
    "keys?revision=4",
    "secrets",
    "history",
    "diff?from_revision=4",
    "audit",
    "schemas",
    "scheduled",
    "temporary",
    "tokens",
    "users",
)


def repeat(node, name):
    method, path, body = REPEATS[name]
    reply = node.http.request(method, path, json=body, headers={"Idempotency-Key": name})
    return [reply.status_code, reply.json()]


def _send(node, method, path, **body):
    reply = node.http.request(method, path, json=body or None)
    assert reply.is_success, reply.text
    return reply.json()


def _fill(node, part):
    """Some of everything, so that both the checkpoint and the unsaved log hold every kind."""

    def put(key, value, **options):
        return _send(node, "PUT", f"keys/{part}/{key}", value=value, **options)

    put("nested", {"price": 4.9, "tags": ["größe", "名前", None], "big": 2**70}, comment="Ünïcode")
    put("gone", "soon")
    _send(node, "DELETE", f"keys/{part}/gone")
    put("password", "test-only-first", secret=True)
    put("password", "test-only-second")
    put("once_secret", "test-only-third", secret=True)
    put("once_secret", "open", secret=False)
    put("maintenance", False)
    put("maintenance", True, ttl=YEAR_S)
    put("password", "test-only-fourth", ttl=YEAR_S)
    put("launch", "live", apply_at=NEXT_YEAR, ttl=60)
    _send(node, "DELETE", f"scheduled/{put('cancelled', 1, apply_at=NEXT_YEAR)['id']}")
    _send(node, "PUT", f"schemas/{part}/limit", schema={"type": "integer", "maximum": 10})
    ops = [{"op": "put", "key": f"{part}/{key}", "value": 7} for key in ("limit", "old/a", "old/b")]
    _send(node, "POST", "txn", ops=ops)
    _send(node, "POST", "txn", ops=[{"op": "delete", "prefix": f"{part}/old"}])
    _send(node, "POST", "reveal", key=f"{part}/password")
    _send(node, "POST", "tokens", name=f"{part}-reader", read=[part], expires_at=NEXT_YEAR)
    _send(node, "POST", "tokens", name=f"{part}-revoked")
    _send(node, "DELETE", f"tokens/{part}-revoked")
    _send(node, "POST", "users", name=f"{part}-editor", password=PASSWORD, write=[part], secrets=True)


def _write_and_kill(node):
    for key, value in {"page_size": 20, "banner": "Grüße", "new_checkout": True}.items():
        _send(node, "PUT", f"keys/shop/{key}", value=value)
    _send(node, "PUT", "keys/shop/api_key", value="test-only-api-key", secret=True)
    _fill(node, "saved")
    _send(node, "PUT", "keys/saved/failed", value=1, apply_at="2001-01-01T00:00:00Z", if_revision=1)
    wait_until(lambda: "failed" in {item["status"] for item in _send(node, "GET", "scheduled")["items"]})
    outcomes = {"refused": repeat(node, "refused")}
    _send(node, "POST", "compact", before=3)
    with closing(sqlite3.connect(node.data_dir / "state.sqlite3")) as database:
        database.execute("BEGIN IMMEDIATE")  # from here on the node cannot save its checkpoint
        _fill(node, "unsaved")
        outcomes["applied"] = repeat(node, "applied")
        node.kill()
        with tarfile.open(FROZEN / "killed.tar.xz", "w:xz") as archive:
            archive.add(node.data_dir, ".", filter=_anonymous)
    return outcomes


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(root):
    (root / "release").mkdir()
    release = Release(root / "release")
    with Cluster(root) as cluster:
        node, cluster.token = cluster.new_node("n1"), TOKEN
        release.manage("raft_init", *node.options, RAFTSTORE_SECRET=SECRET, RAFTSTORE_INIT_TOKEN=TOKEN)
        node.checkout = release.path
        notes = {"repeats": _write_and_kill(node.start()), "time_s": time.time()}
        node.start()
        notes["reads"] = {path: _send(node, "GET", path) for path in READS}
        env = {"RAFTSTORE_URL": node.url, "RAFTSTORE_TOKEN": TOKEN}
        release.manage("raft_backup", root / "backup", **env)
        read = release.python(APPLICATION, RAFTSTORE_CACHE_DIR=str(root / "cache"), **env)
    notes["application"] = json.loads(read)
    [cache] = root.glob("cache/*.cache")
    shutil.copyfile(cache, FROZEN / cache.name)
    (FROZEN / "backup.gz").write_bytes(gzip.compress((root / "backup").read_bytes()))
    (FROZEN / "answers.json.gz").write_bytes(gzip.compress(json.dumps(notes).encode()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
