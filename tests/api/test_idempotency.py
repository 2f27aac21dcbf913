from concurrent.futures import ThreadPoolExecutor

from tests.api.lanes import LANES, Api, delete, later, put


def test_a_repeat_of_any_write_gets_the_first_reply_on_any_lane(api, prefix):
    created = api.put(f"{prefix}/undone", 1)
    for name in ("deleted", "cleared"):
        api.put(f"{prefix}/{name}", 1)
    api.put(f"{prefix}/temporary", 1, ttl=600)
    waiting = api.ok("PUT", f"keys/{prefix}/later", {"value": 1, "apply_at": later(600)})["id"]
    writes = [
        ("PUT", f"keys/{prefix}/new", {"value": 1, "if_revision": 0}),
        ("PUT", f"keys/{prefix}/later", {"value": 2, "apply_at": later(600)}),
        ("DELETE", f"keys/{prefix}/deleted"),
        ("DELETE", f"temporary/{prefix}/temporary"),
        ("DELETE", f"scheduled/{waiting}"),
        ("POST", "txn", {"ops": [delete(key=f"{prefix}/cleared"), put(f"{prefix}/txn", 1)]}),
        ("POST", "revert", {"revision": created}),
        ("POST", "revert", {"prefix": prefix, "to_revision": created}),
        ("POST", "revert", {"revision": created + 4}),
        ("PUT", f"schemas/{prefix}", {"schema": True}),
        ("DELETE", f"schemas/{prefix}"),
        ("DELETE", f"tokens/{api.granted().name}"),
    ]
    firsts = [api.using(Idempotency_Key=f"{prefix} {n}").send(*write) for n, write in enumerate(writes)]
    assert [first.status_code for first in firsts] == [200, 202, *[200] * 6, 409, *[200] * 3]
    after = api.put(f"{prefix}/new", 2)

    for n, (write, first) in enumerate(zip(writes, firsts, strict=True)):
        repeat = Api(api.node, LANES[n % 3]).using(Idempotency_Key=f"{prefix} {n}").send(*write)
        assert (repeat.status_code, repeat.json()) == (first.status_code, first.json()), write

    assert api.revision == after
    assert len(api.items("scheduled", prefix=prefix)) == 1


def test_a_refusal_by_the_cluster_is_remembered_too(api, prefix):
    once = api.using(Idempotency_Key=prefix)
    once.refused(404, "DELETE", f"keys/{prefix}")
    api.put(prefix, 1)

    once.refused(404, "DELETE", f"keys/{prefix}")


def test_a_repeat_is_answered_though_a_new_schema_would_refuse_it(api, prefix):
    once = api.using(Idempotency_Key=prefix)
    first = once.put(prefix, "text")
    api.put(prefix, 1)
    api.ok("PUT", f"schemas/{prefix}", {"schema": {"type": "integer"}})

    assert once.put(prefix, "text") == first
    assert api.get(prefix)["value"] == 1


def test_the_same_key_with_another_request_is_a_conflict(api, prefix):
    once = api.using(Idempotency_Key=prefix)
    first = once.put(prefix, 1)

    for other in (("PUT", f"keys/{prefix}", {"value": 2}), ("PUT", f"keys/{prefix}2", {"value": 1})):
        assert "Idempotency-Key" in once.refused(409, *other)["detail"]
    once.refused(409, "DELETE", f"keys/{prefix}")
    assert api.revision == first


def test_a_token_is_not_shown_a_second_time(api, prefix):
    once = api.using(Idempotency_Key=prefix)
    assert once.send("POST", "tokens", {"name": prefix}).status_code == 201

    once.refused(409, "POST", "tokens", {"name": prefix})
    api.ok("DELETE", f"tokens/{prefix}")
    once.refused(409, "POST", "tokens", {"name": prefix})


def test_keys_are_per_caller_and_a_name_given_anew_is_another_caller(api, prefix):
    revisions = {api.using(Idempotency_Key=prefix).put(prefix, 1)}
    for _ in range(2):
        token = api.ok("POST", "tokens", {"name": prefix, "write": [prefix]})["token"]
        caller = api.using(token, Idempotency_Key=prefix)
        revisions.add(caller.put(prefix, 1))
        api.ok("DELETE", f"tokens/{prefix}")
        caller.refused(401, "PUT", f"keys/{prefix}", {"value": 1})

    assert len(revisions) == 3


def test_a_key_is_any_short_string(api, prefix):
    for key in (f'"{prefix}" /?%é'.encode(), prefix.ljust(255, "x")):
        once = api.using(Idempotency_Key=key)
        assert once.put(prefix, 1) == once.put(prefix, 1)

    api.using(Idempotency_Key="x" * 256).refused(413, "PUT", f"keys/{prefix}", {"value": 1})


def test_repeats_during_the_first_attempt_on_every_node_get_its_reply(shared_cluster, prefix):
    callers = [
        Api(node, lane).using(Idempotency_Key=prefix) for node in shared_cluster.nodes for lane in LANES
    ]

    with ThreadPoolExecutor(len(callers)) as pool:
        revisions = set(pool.map(lambda caller: caller.put(prefix, 1), callers))

    assert {item["revision"] for item in callers[0].items("history", key=prefix)} == revisions
    assert len(revisions) == 1
