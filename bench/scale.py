"""What must not grow with the number of keys or the length of the history."""

from bench.load import fill, key
from bench.systems import Ours, running
from bench.table import elapsed_ms, median_ms, memory_mb, number
from raftstore.model import requests
from raftstore.model.limits import MAX_VALUE_BYTES
from tests.admin.visitor import Visitor
from tests.cluster.harness import wait_until


def growth(options):
    """One node, which a new one then joins."""
    columns = {}
    with running(Ours, size=1) as cluster:
        store = cluster.client(timeout=60)
        first = store.put("quiet/key", 1).revision
        fill(store, range(100_000))
        columns["100,000 keys"] = _reads(store, first) | _lifecycle(cluster, "a")
        for round_number in range(9):
            fill(store, range(100_000), str(round_number) * 254)
        columns["100,000 keys, 1,000,000 changes"] = _reads(store, first) | _lifecycle(cluster, "b")
    with running(Ours, size=1) as cluster:
        store = cluster.client(timeout=60)
        first = store.put("quiet/key", 1).revision
        fill(store, range(1_000_000))
        columns["1,000,000 keys"] = _reads(store, first) | _lifecycle(cluster, "a")
    yield from side_by_side("measure", columns)


def pages(options):
    """Milliseconds for each admin page, the median of nine."""
    columns = {}
    with running(Ours) as cluster:
        store, visitor = cluster.client(), logged_in(cluster, cluster.nodes[0])
        for size in (1000, 10_000, 100_000):
            fill(store, range(size), folders=10)
            store.put("large/value", "y" * (MAX_VALUE_BYTES - 2))
            before = store.put(key(7, 10), "changed").revision - 1
            columns[f"{size:,} keys"] = {
                label: median_ms(lambda path=path: visitor.http.get(path).raise_for_status())
                for label, path in page_paths(before).items()
            }
    yield from side_by_side("page", columns)


def logged_in(cluster, node):
    visitor = Visitor(node.url)
    assert "Log out" in visitor.log_in(cluster.username, cluster.password)
    return visitor


def page_paths(revision):
    return {
        "cluster": "cluster/",
        "keys, top": "key/",
        "keys, a folder": "key/?prefix=app7",
        "keys, a search with many matches": "key/?q=key",
        "keys, a search with none": "key/?q=absent",
        "edit a key": f"key/change/?key={key(7, 10)}",
        "edit a 1 MiB value": "key/change/?key=large/value",
        "history": "history/",
        "history of a prefix": "history/?prefix=app7",
        "preview of an undo": f"history/undo/?revision={revision + 1}",
        "preview of putting a prefix back": f"history/restore/?prefix=app7&revision={revision}",
        "pending changes": "pending/",
        "schemas": "schema/",
        "tokens": "token/",
        "users": "account/",
        "audit log": "audit/",
    }


def side_by_side(title, columns):
    yield title, *columns
    for label in next(iter(columns.values())):
        yield label, *(number(column[label]) for column in columns.values())


def _reads(store, first):
    reads = {
        "history of a key": requests.History(key(7), limit=1),
        "history of everything, 100 changes": requests.History(limit=100),
        "history of a busy prefix, 100 changes": requests.History(prefix="app7", limit=100),
        "history of a quiet prefix": requests.History(prefix="quiet"),
        "history of an absent author": requests.History(author="user:nobody"),
        "a key as of a revision": requests.GetKey(key(7), first + 5),
        "100 keys as of a revision": requests.ListKeys("app7", first + 9, limit=100),
    }
    return {f"{label}, ms": median_ms(lambda read=read: store.call(read)) for label, read in reads.items()}


def _lifecycle(cluster, name):
    def wait_until_ready(node):
        wait_until(lambda: node.http.get(f"{node.url}/readyz").is_success, f"{node} to be ready", 300)

    [node] = cluster.running
    node.stop()
    figures = {"restart, s": elapsed_ms(lambda: wait_until_ready(node.start())) / 1000}
    figures["memory after the restart, MB"] = memory_mb([node])
    joiner = cluster.join(cluster.new_node(name))
    figures["a new node catches up, s"] = elapsed_ms(lambda: wait_until_ready(joiner.start())) / 1000
    figures["its memory then, MB"], figures["the leader's, MB"] = memory_mb([joiner]), memory_mb([node])
    cluster.client(nodes=[node]).call(requests.RemoveMember(name))
    joiner.kill()
    return figures
