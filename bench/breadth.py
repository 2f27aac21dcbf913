"""Every feature through every way in, on other data than the throughput runs use."""

import itertools
import json
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta

from bench.scale import side_by_side
from bench.systems import Ours, running
from bench.table import elapsed_ms, median_ms, number
from raftstore.client.messages import encode_request
from raftstore.model import requests
from raftstore.model.values import encode_value
from tests.cluster.harness import environment

SIZES = (10_000, 100_000)
SCHEMA = {
    "type": "object",
    "properties": {"hosts": {"items": {"pattern": "^[a-z0-9.]+$"}}},
    "required": ["hosts"],
}
# Nearly 1 MiB, in many small parts.
LARGE = {"hosts": [f"host{number}.example" for number in range(40_000)], "weights": [0.25] * 40_000}
FIRST_READ = """
import time
from raftstore.config import Config
names = [f"setting{number}" for number in range(200)]
namespace = {"__annotations__": dict.fromkeys(names, dict)} | {name: {} for name in names}
declared = type("Declared", (Config,), namespace, prefix="tenant-3/région-4")()
start = time.perf_counter()
declared.setting1
print((time.perf_counter() - start) * 1000)
"""


def breadth(options):
    """Milliseconds: the median of five requests at a follower, and one run of a command with start-up."""
    columns = {}
    for size in SIZES:
        with running(Ours) as cluster:
            node = cluster.followers()[0]
            store = node.client(timeout=60)
            for start in range(0, size, 10_000):
                store.txn(_settings(range(start, start + 10_000)))
            store.set_schema("typed", SCHEMA)
            columns[size] = dict(_requests(node, store)), dict(_commands(cluster, size))
    small, large = (columns[size][0] for size in SIZES)
    yield "measure", *(f"{size:,} keys" for size in SIZES)
    yield "**requests: fast lane / DRF / client**", "", ""
    for label in small:
        yield label, *(" / ".join(map(number, found[label])) for found in (small, large))
    yield "**commands**", "", ""
    yield from list(side_by_side("", {size: columns[size][1] for size in SIZES}))[1:]


def _settings(numbers):
    rng = random.Random(0)
    return {
        f"tenant-{n % 10}/région-{n // 10 % 10}/setting{n // 100}": {
            "hosts": ["a.example"] * rng.randrange(8),
            "n": n,
        }
        for n in numbers
    }


def _requests(node, store):
    small, large, counter = encode_value({"hosts": ["a.example"]}), encode_value(LARGE), itertools.count()
    tomorrow, key = datetime.now(UTC) + timedelta(days=1), "tenant-3/région-3/setting1"
    revision = store.cluster().revision

    def hundred_puts():
        return [requests.Put(f"many/{number}", small) for number in range(100)]

    made = {
        "put": lambda: requests.PutKey(small, "plain/a"),
        "put, with a schema": lambda: requests.PutKey(small, "typed/a"),
        "put, secret": lambda: requests.PutKey(small, "hidden/a", secret=True),
        "put, temporary": lambda: requests.PutKey(small, "plain/b", ttl=600),
        "put, scheduled": lambda: requests.PutKey(small, "plain/c", apply_at=tomorrow),
        "put 1 MiB": lambda: requests.PutKey(large, "plain/large"),
        "put 1 MiB, with a schema": lambda: requests.PutKey(large, "typed/large"),
        "get": lambda: requests.GetKey(key),
        "get 1 MiB": lambda: requests.GetKey("plain/large"),
        "get as of a revision": lambda: requests.GetKey(key, revision),
        "delete": lambda: requests.DeleteKey(store.put(f"gone/{next(counter)}", 1).key),
        "transaction of 100": lambda: requests.Txn(hundred_puts()),
        "the same, checking a tenth of the keys": lambda: requests.Txn(
            hundred_puts(), [requests.Check(prefix="tenant-3", revision=revision)]
        ),
        "list 1,000": lambda: requests.ListKeys("tenant-3"),
        "list 1,000 as of a revision": lambda: requests.ListKeys("tenant-3", revision),
        "history, 1,000 of a prefix": lambda: requests.History(prefix="tenant-3"),
        "difference of a prefix": lambda: requests.Diff(
            store.put(key, next(counter)).revision - 1, prefix="tenant-3"
        ),
        "undo": lambda: requests.Revert(store.put(key, next(counter)).revision),
        "put a prefix back": lambda: requests.Revert(
            prefix="tenant-3", to_revision=store.put(key, next(counter)).revision - 1
        ),
        "set a schema on a tenth of the keys": lambda: requests.PutSchema(encode_value(SCHEMA), "tenant-4"),
        "create a token": lambda: requests.CreateToken(f"token{next(counter)}"),
        "cluster": requests.GetCluster,
    }
    ways = (
        lambda request: _send(node, request, ""),
        lambda request: _send(node, request, "format=json"),
        store.call,
    )
    for label, make in made.items():
        yield label, [median_ms(way, 5, make) for way in ways]


def _send(node, request, query):
    target, body = encode_request(request)
    url = node.url + target + (("&" if "?" in target else "?") + query if query else "")
    node.http.request(request.route.method, url, content=body).raise_for_status()


def _commands(cluster, size):
    root, key = cluster.root, "tenant-3/région-3/setting1"

    def run(*args):
        return elapsed_ms(lambda: cluster.manage(*args))

    flat = {f"group{n % 100}": {f"name{m}": f"text {m}" for m in range(n, 10_000, 100)} for n in range(100)}
    (root / "in.json").write_text(json.dumps(flat))
    (root / "in.yaml").write_text(
        "".join(
            f"{name}:\n" + "".join(f"  {k}: {v}\n" for k, v in group.items()) for name, group in flat.items()
        )
    )
    for args in (
        ("raft_status",),
        ("raft_member", "list"),
        ("raft_token", "list"),
        ("raft_config", "get", key),
        ("raft_config", "set", "plain/d", "1"),
        ("raft_config", "history", "--prefix", "tenant-3"),
        ("raft_config", "list"),
        ("raft_config", "export"),
    ):
        yield " ".join(args[:2]), run(*args)
    yield "raft_config export, YAML", run("raft_config", "export", "--format", "yaml")
    for name in ("json", "yaml"):
        yield (
            f"raft_config import, 10,000 keys, {name}",
            run("raft_config", "import", root / f"in.{name}", "--prefix", name),
        )
    yield "raft_backup", run("raft_backup", root / "backup")
    yield "raft_restore", run("raft_restore", root / "backup", *cluster.new_node("restored").options)
    yield "raft_config compact", run("raft_config", "compact", "--before", cluster.revision())
    variables = environment(**cluster.env, RAFTSTORE_CACHE_DIR=str(root))
    yield (
        "an application's first read, of 200 declared",
        float(subprocess.check_output([sys.executable, "-c", FIRST_READ], env=variables)),
    )
