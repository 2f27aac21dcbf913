from datetime import datetime

from tests.api.lanes import before_deadline, delete, later, put
from tests.cluster.harness import wait_until


def schedule(api, key, value, seconds, **fields):
    reply = api.send("PUT", f"keys/{key}", {"value": value, "apply_at": later(seconds), **fields})
    assert reply.status_code == 202, reply.text
    return reply.json()["id"]


def test_at_its_deadline_a_key_goes_back_or_away_as_an_ordinary_revision(fast, prefix):
    fast.put(f"{prefix}/old", "before")
    with fast.watch(prefix=prefix) as events:
        fast.put(f"{prefix}/old", "meanwhile", ttl=0.1)
        fast.put(f"{prefix}/new", "meanwhile", ttl=0.1)
        events.take(4)

    assert fast.values(prefix) == {"/old": "before"}
    assert "expires_at" not in fast.get(f"{prefix}/old")
    ended, began, _ = (
        datetime.fromisoformat(item["at"]) for item in fast.items("history", key=f"{prefix}/old")
    )
    assert (ended - began).total_seconds() >= 0.1


def test_a_second_temporary_change_replaces_the_deadline_and_keeps_the_way_back(api, prefix):
    api.put(prefix, "before")
    api.put(prefix, "first", ttl=600)
    item = api.get(prefix)
    lasts = datetime.fromisoformat(item["expires_at"]) - datetime.fromisoformat(item["updated_at"])
    assert lasts.total_seconds() == 600
    assert [way_back["value"] for way_back in api.items("temporary", prefix=prefix)] == ["before"]

    api.put(prefix, "second", ttl=0.05)

    wait_until(lambda: api.get(prefix)["value"] == "before")
    assert api.items("temporary", prefix=prefix) == []


def test_a_write_a_delete_or_a_decision_ends_a_temporary_change(api, prefix):
    names = ("put", "deleted", "cleared", "kept", "ended")
    api.txn(*(put(f"{prefix}/{name}", "before") for name in names))
    for name in names:
        api.put(f"{prefix}/{name}", "meanwhile", ttl=600)

    api.put(f"{prefix}/put", "after")
    api.ok("DELETE", f"keys/{prefix}/deleted")
    api.txn(delete(prefix=f"{prefix}/cleared"))
    api.ok("DELETE", f"temporary/{prefix}/kept", keep="true")
    api.ok("DELETE", f"temporary/{prefix}/ended")

    assert api.items("temporary", prefix=prefix) == []
    assert api.values(prefix) == {"/put": "after", "/kept": "meanwhile", "/ended": "before"}
    api.refused(404, "DELETE", f"temporary/{prefix}/put")


def test_a_scheduled_change_is_listed_until_it_is_cancelled(api, prefix):
    before = api.revision
    first, second = (schedule(api, prefix, value, 600, comment="Sale") for value in (1, 2))

    page = api.ok("GET", "scheduled", prefix=prefix, limit=1)
    assert [(item["id"], item["value"], item["status"]) for item in page["items"]] == [(first, 1, "pending")]
    assert [item["id"] for item in api.items("scheduled", prefix=prefix, after=page["next"])] == [second]
    api.ok("DELETE", f"scheduled/{first}")
    api.refused(404, "DELETE", f"scheduled/{first}")
    assert [item["id"] for item in api.items("scheduled", prefix=prefix)] == [second]
    assert api.revision == before


def test_a_scheduled_change_applies_at_its_time_and_may_be_temporary(fast, prefix):
    due = later(0.1)
    with fast.watch(prefix=prefix) as events:
        fast.ok("PUT", f"keys/{prefix}", {"value": 1, "apply_at": due, "ttl": 0.05, "comment": "Sale"})
        events.take(2)

    ended, applied = fast.items("history", key=prefix)
    assert (applied["value"], applied["comment"], ended["op"]) == (1, "Sale", "delete")
    assert (datetime.fromisoformat(due) - datetime.fromisoformat(applied["at"])).total_seconds() < 0.001
    assert fast.items("scheduled", prefix=prefix) == []


def test_a_scheduled_change_fails_with_its_reason_and_a_way_back_never_does(fast, prefix):
    def prepare(seconds):
        folder, writer = f"{prefix}/{seconds}", fast.granted(write=[prefix])
        fast.put(f"{folder}/changed", 1)
        schedule(fast, f"{folder}/changed", 2, 0, if_revision=0)
        schedule(writer, f"{folder}/revoked", 2, seconds)
        writer.put(f"{folder}/temporary", 2, ttl=seconds)
        fast.ok("DELETE", f"tokens/{writer.name}")
        return folder

    folder = before_deadline(prepare)

    wait_until(lambda: not fast.items("temporary", prefix=folder))

    changed, revoked = fast.items("scheduled", prefix=folder)
    assert changed["status"] == revoked["status"] == "failed"
    assert "expects" in changed["reason"] and "revoked" in revoked["reason"]
    assert fast.values(folder) == {"/changed": 1}
