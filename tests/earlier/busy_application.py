"""A program for 0.1.0: writes with its client and reads through its mirror, until its input closes.

It prints a line for each round, and stops at the first request that fails or answer that is wrong.
"""

import os
import select
import sys
import time
from datetime import UTC, datetime
from itertools import count

from application import shop

from raftstore.client import Client, Conflict


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "a change did not arrive"
        time.sleep(0.01)


def one_round(store, watch, number):
    text = f"round {number}"
    revision = store.txn({"shop/banner": text, "shop/api_key": text}, secret=["shop/api_key"])
    eventually(lambda: (shop.banner, shop.api_key) == (text, text))
    assert next(watch).revision == revision
    assert store.get("shop/banner").value == next(store.history("shop/banner")).value == text
    try:
        store.put("shop/banner", "late", if_revision=revision - 1)
    except Conflict as conflict:
        assert conflict.revision == revision
    else:
        raise AssertionError("an outdated write was taken")

    store.set_schema("app/size", {"type": "integer", "minimum": 0})
    store.undo(store.put("app/size", number).revision)
    store.put("app/brief", number, ttl=0.05)
    store.schedule("app/later", number, datetime.now(UTC))
    eventually(lambda: {item.key: item.value for item in store.list("app").items} == {"app/later": number})
    assert next(store.audit()).author
    assert store.tokens() and store.cluster().nodes


if __name__ == "__main__":
    client = Client(os.environ["RAFTSTORE_URL"], os.environ["RAFTSTORE_TOKEN"], timeout=20)
    with client, client.watch("shop") as changes:
        for number in count():
            one_round(client, changes, number)
            print(number, flush=True)
            if select.select([sys.stdin], [], [], 0.05)[0]:
                break
