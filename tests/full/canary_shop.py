"""The example shop under gunicorn, with steady traffic to its checkout. The benchmark uses it too."""

import threading
import time
from collections import Counter
from contextlib import contextmanager

from tests.cluster.harness import ROOT, environment, wait_until
from tests.config.running import serving

KEY = "shop/shipping"
# It is a valid amount, but adding it to the basket overflows.
HARMFUL = "1e1000000"
RATE, SENDERS, MOST_S = 100, 4, 60


@contextmanager
def shop(cluster, folder):
    """Gives a function that gets a page."""
    with cluster.client() as store:
        store.txn({"shop/new_checkout": True, KEY: "4.90"})
    (folder / "live.py").write_text("from shop.settings import *\nDEBUG = False\nLOGGING = {}\n")
    env = environment(**cluster.env, RAFTSTORE_CACHE_DIR=str(folder), PYTHONPATH=f"{ROOT}:{folder}")
    command = "gunicorn --bind 127.0.0.1:{port} --workers 2 --log-level warning shop.wsgi"
    with serving(command, env | {"DJANGO_SETTINGS_MODULE": "live"}, ROOT / "examples/shop") as get:
        yield get


@contextmanager
def traffic(get):
    """Each request is from a new visitor. Gives the counts of the statuses."""
    statuses, is_over, counting = Counter(), threading.Event(), threading.Lock()

    def send(number):
        start = time.monotonic()
        for sent in range(number, RATE * MOST_S, SENDERS):
            if is_over.wait(start + sent / RATE - time.monotonic()):
                return
            status = get("/checkout", headers={"Cookie": "none=1"}).status_code
            with counting:
                statuses[status] += 1

    senders = [threading.Thread(target=send, args=(number,)) for number in range(SENDERS)]
    for sender in senders:
        sender.start()
    try:
        wait_until(lambda: statuses[200] >= RATE // 2, "the shop serves its checkout")
        yield statuses
    finally:
        is_over.set()
        for sender in senders:
            sender.join()


def try_out(cluster, value, *, kill_after_s=None, **terms):
    """The canary once it has ended, and the seconds from its start until a client saw that."""
    leader = cluster.leader()
    with cluster.client(nodes=[node for node in cluster.nodes if node is not leader]) as store:
        start = time.monotonic()
        store.start_canary(KEY, value, **terms)
        if kill_after_s is not None:
            time.sleep(kill_after_s)
            leader.kill()
        canary = wait_until(lambda: (found := store.canary(KEY)).state != "running" and found)
        took_s = time.monotonic() - start
    if kill_after_s is not None:
        leader.start()
        cluster.wait_until_healthy()
    return canary, took_s
