"""Clients that keep writing while a test breaks things, and remember what was acknowledged."""

import itertools
import threading
import uuid

from raftstore.client import StoreError
from tests.cluster.harness import wait_until

MAX_WRITES_EACH = 20_000


class Writers:
    """One thread for each client, for as long as the `with` block lasts."""

    def __init__(self, clients, pause_s=0.01):
        self.prefix = f"w{uuid.uuid4().hex[:8]}"
        self.acknowledged, self.errors = {}, []
        self._counts = [0] * len(clients)
        self._done, self._pause_s = threading.Event(), pause_s
        self._threads = [threading.Thread(target=self._write, args=pair) for pair in enumerate(clients)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()

    def wait_for_more(self, count=3):
        """From every client."""
        before = self._counts[:]
        wait_until(lambda: all(a >= b + count for a, b in zip(self._counts, before, strict=True)), "writes")

    def check(self, *nodes):
        """Every acknowledged write is on each node, and the nodes agree on the others too."""
        first, *others = (node.client().list(self.prefix).items for node in nodes)
        assert self.acknowledged
        assert self.acknowledged.items() <= {item.key: (item.value, item.revision) for item in first}.items()
        assert all(other == first for other in others)

    def _write(self, place, client):
        for number in itertools.takewhile(
            lambda _: not self._done.wait(self._pause_s), range(MAX_WRITES_EACH)
        ):
            key = f"{self.prefix}/{place}/{number}"
            try:
                self.acknowledged[key] = (number, client.put(key, number).revision)
                self._counts[place] += 1
            except StoreError as error:
                self.errors.append(error)
