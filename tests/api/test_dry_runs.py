import pytest

from tests.api.lanes import delete, later, put


def test_a_dry_run_shows_every_change_and_makes_none(api, prefix):
    a, b, c = (f"{prefix}/{name}" for name in "abc")
    api.put(a, 1)
    revision = api.put(b, 2)

    one = api.ok("PUT", f"keys/{a}", {"value": 5, "dry_run": True})
    timed = api.ok("PUT", f"keys/{a}", {"value": 5, "dry_run": True, "apply_at": later(60)})
    gone = api.ok("DELETE", f"keys/{a}", dry_run="true")
    many = api.ok("POST", "txn", {"ops": [delete(prefix=prefix), put(c, 3)], "dry_run": True})
    undone = api.ok("POST", "revert", {"revision": revision, "dry_run": True})

    assert one["changes"] == timed["changes"] == [{"key": a, "op": "put", "value": 5, "previous": 1}]
    assert gone["changes"] == [{"key": a, "op": "delete", "previous": 1}]
    assert [(change["key"], change["op"]) for change in many["changes"]] == [
        (a, "delete"),
        (b, "delete"),
        (c, "put"),
    ]
    assert undone["changes"] == [{"key": b, "op": "delete", "previous": 2}]
    assert api.values(prefix) == {"/a": 1, "/b": 2}
    assert api.items("scheduled", prefix=prefix) == []


def test_a_dry_run_is_refused_exactly_as_its_write_is(api, prefix):
    key, reader = f"{prefix}/a", api.granted(read=[prefix])
    first = api.put(key, 1)
    api.put(key, 2)
    api.ok("PUT", f"schemas/{key}", {"schema": {"type": "integer"}})

    for who, status, method, path, body in (
        (reader, 403, "PUT", f"keys/{key}", {"value": 3}),
        (api, 422, "PUT", f"keys/{key}", {"value": "text"}),
        (api, 409, "PUT", f"keys/{key}", {"value": 3, "if_revision": first}),
        (api, 413, "PUT", f"keys/{key}", {"value": "x" * 1_100_000}),
        (api, 409, "POST", "txn", {"ops": [put(key, 3)], "checks": [{"prefix": prefix, "revision": first}]}),
        (api, 409, "POST", "revert", {"revision": first}),
    ):
        assert who.refused(status, method, path, body | {"dry_run": True}) == who.refused(
            status, method, path, body
        )
    api.refused(404, "DELETE", f"keys/{prefix}/absent", dry_run="true")


def test_a_dry_run_masks_secrets_and_leaves_its_idempotency_key_unused(api, prefix):
    key = f"{prefix}/a"
    api.put(key, "old", secret=True)
    writer = api.granted(write=[prefix])
    writer.headers["Idempotency-Key"] = prefix

    preview = writer.ok("PUT", f"keys/{key}", {"value": "new", "dry_run": True})
    writer.put(key, "new")

    assert preview["changes"] == [{"key": key, "op": "put", "secret": True}]
    assert api.get(key)["value"] == "new"


@pytest.mark.parametrize("count", [7, 10])
def test_a_preview_names_every_key_but_bounds_the_previous_values(fast, prefix, count):
    for number in range(count):
        fast.put(f"{prefix}/{number}", "x" * 1_000_000)

    preview = fast.ok("POST", "txn", {"ops": [delete(prefix=prefix)], "dry_run": True})
    fast.txn(delete(prefix=prefix))

    assert ["previous" in change for change in preview["changes"]] == [number < 8 for number in range(count)]
    assert preview.get("is_abridged", False) == (count > 8)
