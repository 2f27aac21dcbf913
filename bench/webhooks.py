"""What webhooks cost the writers, and how soon and how fast they deliver."""

import time
from collections import defaultdict
from contextlib import contextmanager

from bench.load import TEXT, Load, keys
from bench.systems import Ours, running
from bench.table import elapsed_ms, spread
from raftstore.model.limits import MAX_WEBHOOKS
from tests.cluster.harness import wait_until
from tests.webhooks.receiver import HANG, Receiver

# The number of webhooks, their prefix, and what their receiver answers.
CASES = {
    "no webhook": (0, "", 204),
    "one that hangs": (1, "", HANG),
    "one that gets every change": (1, "", 204),
    f"{MAX_WEBHOOKS} for another prefix": (MAX_WEBHOOKS, "other", 204),
}
SINGLE_CHANGES = 10


def webhooks(options):
    """The cases alternate. The receiver is a Python server on the same cores."""
    found = defaultdict(list)
    with running(Ours) as cluster:
        store, leader = cluster.client(), cluster.leader()
        writes = Load(cluster.put(name, TEXT) for name in keys(10_000))
        for _ in range(options.rounds):
            for label, (count, prefix, status) in CASES.items():
                with _hooked(store, count, prefix, status) as receiver:
                    found[f"writes/s, 64 clients, {label}"].append(
                        writes.run(leader, 64, options.seconds).rate
                    )
                    if (count, status) == (1, 204):
                        found["deliveries/s from the backlog, to one receiver"].append(_rate(receiver))
        with _hooked(store, 1, "", 204) as receiver:
            found["from a lone write to its delivery, ms"] = [
                _delay_ms(store, receiver, number) for number in range(SINGLE_CHANGES)
            ]
    yield "measure", "result"
    for label, values in sorted(found.items()):
        yield label, spread(values)


@contextmanager
def _hooked(store, count, prefix, status):
    with Receiver(status) as receiver:
        for number in range(count):
            store.set_webhook(str(number), receiver.url, prefix=prefix)
        yield receiver
        for number in range(count):
            store.delete_webhook(str(number))


def _rate(receiver):
    before, start = len(receiver.requests), time.perf_counter()
    time.sleep(1)
    return (len(receiver.requests) - before) / (time.perf_counter() - start)


def _delay_ms(store, receiver, number):
    time.sleep(1 + number / 50)  # so that the writes meet the leader's polling at different moments
    return elapsed_ms(lambda: (store.put("lone", number), wait_until(lambda: receiver.requests[number:])))
