import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.lanes import Wire
from tests.cluster.harness import wait_until


def take(api, name, ttl=30, **fields):
    return api.ok("POST", f"locks/{name}", {"ttl": ttl, **fields})


def wait_for_line(api, name, length):
    wait_until(lambda: api.items("locks", prefix=name)[0]["waiters"] == length, f"{length} in line")


def test_a_lock_has_one_holder_and_makes_no_revision(api, prefix):
    name, revision = f"{prefix}/a b/✈", api.revision
    first = take(api, name)

    assert api.refused(409, "POST", f"locks/{name}", {"ttl": 30})["lock"] == name
    api.refused(409, "PUT", f"locks/{name}", {"holder": "another"})
    api.refused(409, "DELETE", f"locks/{name}", holder="another")
    api.ok("PUT", f"locks/{name}", {"holder": first["holder"]})
    [item] = api.items("locks", prefix=prefix)
    assert (item["name"], item["token"], item["ttl"]) == (name, first["token"], 30)
    assert first["holder"] not in json.dumps(item)

    api.ok("DELETE", f"locks/{name}", holder=first["holder"])
    api.refused(409, "PUT", f"locks/{name}", {"holder": first["holder"]})
    assert take(api, name)["token"] > first["token"]
    assert (api.revision, api.items("history", prefix=prefix)) == (revision, [])


def test_waiters_are_granted_it_in_order(api, fast, prefix):
    held = take(api, prefix)
    with ThreadPoolExecutor() as pool:
        waiting = []
        for length in (1, 2):
            waiting.append(pool.submit(take, api, prefix, wait=4))
            wait_for_line(fast, prefix, length)
        for waiter in waiting:
            assert not waiter.done()
            fast.ok("DELETE", f"locks/{prefix}", holder=held["holder"])
            held = waiter.result()


def test_a_waiter_that_is_refused_is_not_granted_it_later(fast, prefix):
    held = take(fast, prefix)
    fast.refused(409, "POST", f"locks/{prefix}", {"ttl": 30, "wait": 0.05})

    fast.ok("DELETE", f"locks/{prefix}", holder=held["holder"])

    assert fast.items("locks", prefix=prefix) == []


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
def test_a_waiter_that_hangs_up_leaves_the_line(fast, node, prefix, connection):
    held, body = take(fast, prefix), '{"ttl": 300, "wait": 4, "stay": true, "holder": "0123456789abcdef"}'
    with Wire(node) as wire:
        head = f"POST /api/v1/locks/{prefix} HTTP/1.1\r\nAuthorization: Bearer {node.cluster.token}\r\n"
        wire.socket.sendall(
            f"{head}Connection: {connection}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        wait_for_line(fast, prefix, 1)

    fast.ok("DELETE", f"locks/{prefix}", holder=held["holder"])

    wait_until(lambda: not fast.items("locks", prefix=prefix), "the lock to be free")


def test_a_repeated_acquire_gets_the_same_grant(api, prefix):
    repeating = api.using(Idempotency_Key=uuid.uuid4().hex)

    assert take(repeating, prefix) == take(repeating, prefix)


def test_a_transaction_is_fenced_by_a_grant(api, prefix):
    held, put = take(api, prefix), {"op": "put", "key": prefix, "value": 1}
    checks = [{"lock": prefix, "token": held["token"]}]
    api.txn(put, checks=checks)

    api.ok("DELETE", f"locks/{prefix}", force="true")
    take(api, prefix)

    assert api.refused(409, "POST", "txn", {"ops": [put], "checks": checks})["lock"] == prefix
    api.refused(400, "POST", "txn", {"ops": [put], "checks": [{"lock": prefix}]})
    api.refused(400, "POST", "txn", {"ops": [put], "checks": [{"key": prefix}]})
    assert api.items("audit", subject=prefix)[0]["action"] == "lock.force"


def test_locks_need_their_own_right(fast, prefix):
    writer, locker = fast.granted(write=[prefix]), fast.granted(lock=[f"{prefix}/jobs"])
    take(fast, f"{prefix}/jobs2")

    writer.refused(403, "POST", f"locks/{prefix}/jobs/a", {"ttl": 1})
    writer.refused(403, "POST", f"once/{prefix}/jobs/a", {"every": 60})
    writer.refused(403, "GET", "locks", prefix=prefix)
    locker.refused(403, "POST", f"locks/{prefix}/jobs2", {"ttl": 1})
    locker.refused(403, "GET", f"keys/{prefix}/jobs/a")
    take(locker, f"{prefix}/jobs/a")
    locker.refused(403, "DELETE", f"locks/{prefix}/jobs/a", force="true")
    assert [item["name"] for item in locker.items("locks")] == [f"{prefix}/jobs/a"]


def test_the_list_has_pages(fast, prefix):
    for name in "cab":
        take(fast, f"{prefix}/{name}")

    first = fast.ok("GET", "locks", prefix=prefix, limit=2)
    rest = fast.items("locks", prefix=prefix, after=first["next"])

    assert [item["name"][-1] for item in first["items"] + rest] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("locks/a", {}),
        ("locks/a", {"ttl": 0.5}),
        ("locks/a", {"ttl": 301}),
        ("locks/a", {"ttl": 1, "wait": 5}),
        ("locks/a", {"ttl": 1, "holder": "me"}),
        ("locks/a", {"ttl": 1, "stay": True}),
        ("locks/a//b", {"ttl": 1}),
        ("once/a", {"every": 0}),
        ("once/a", {"every": 60, "period": 1}),
        ("once/a", {"every": 60, "period": 2**40}),
    ],
)
def test_bad_input_is_refused(fast, path, body):
    fast.refused(400, "POST", path, body)


def test_a_period_is_taken_once(api, prefix):
    body, repeating = {"every": 10**8}, api.using(Idempotency_Key=uuid.uuid4().hex)

    repeating.ok("POST", f"once/{prefix}", body)
    repeating.ok("POST", f"once/{prefix}", body)
    api.refused(409, "POST", f"once/{prefix}", body)
