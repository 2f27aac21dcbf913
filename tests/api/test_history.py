from datetime import UTC, datetime, timedelta

from tests.api.lanes import LANES, Api, delete, put
from tests.cluster.harness import Cluster, wait_until


def steps(items):
    return [(item["key"][-1], item.get("previous", "-"), item.get("value", "-")) for item in items]


def test_history_says_who_when_why_before_and_after(api, prefix):
    writer = api.granted(write=[prefix])
    first = writer.put(prefix, None, comment="<b>New</b>")
    api.put(prefix, 2)
    api.ok("DELETE", f"keys/{prefix}", comment="Gone")
    api.txn(put(f"{prefix}/a", 0), put(prefix, 3), comment="Both")

    again, gone, changed, made = api.items("history", key=prefix)

    assert datetime.fromisoformat(made["at"]).tzinfo
    assert (made["revision"], made["author"], made["comment"]) == (
        first,
        f"token:{writer.name}",
        "<b>New</b>",
    )
    assert "previous" not in made and made["value"] is None
    assert (changed["op"], changed["previous"], changed["value"], changed["comment"]) == ("put", None, 2, "")
    assert (gone["op"], gone["previous"], gone["comment"]) == ("delete", 2, "Gone") and "value" not in gone
    assert again["comment"] == "Both" and "previous" not in again


def test_history_is_filtered_and_paged(api, prefix):
    writer = api.granted(write=[prefix])
    first = api.txn(put(f"{prefix}/a", 1), put(f"{prefix}/b", 2))
    made_at = datetime.fromisoformat(api.get(f"{prefix}/a")["updated_at"])
    wait_until(lambda: datetime.now(made_at.tzinfo) > made_at + timedelta(milliseconds=2))
    writer.put(f"{prefix}/a", 3)
    api.put(f"{prefix}/b", 4)

    def values(**query):
        return [item["value"] for item in api.items("history", prefix=prefix, **query)]

    assert values() == [4, 3, 2, 1]
    assert values(author=f"token:{writer.name}") == [3]
    assert values(author="user:nobody") == []
    assert values(since=first + 1, until=first + 1) == [3]
    assert values(until=made_at.isoformat()) == [2, 1]
    assert values(since=(made_at + timedelta(milliseconds=1)).isoformat()) == [4, 3]
    page = api.ok("GET", "history", prefix=prefix, limit=3)
    assert values(after=page["next"]) == [1]
    for bad in ({"since": "last week"}, {"after": "x"}, {"key": prefix, "prefix": prefix}):
        api.refused(400, "GET", "history", **bad)


def test_keys_are_read_and_compared_as_of_a_revision(api, prefix):
    old = api.txn(*(put(f"{prefix}/{name}", 1) for name in "abc"))
    new = api.txn(
        put(f"{prefix}/a", 2), delete(key=f"{prefix}/b"), put(f"{prefix}/c", 1), put(f"{prefix}/d", 2)
    )
    api.put(f"{prefix}/a", 3)

    assert api.values(prefix, revision=old) == {"/a": 1, "/b": 1, "/c": 1}
    assert api.get(f"{prefix}/a", revision=new)["value"] == 2
    api.refused(404, "GET", f"keys/{prefix}/b", revision=new)
    api.refused(400, "GET", f"keys/{prefix}/a", revision=new + 1000)
    forth = api.items("diff", prefix=prefix, from_revision=old, to_revision=new)
    assert steps(forth) == [("a", 1, 2), ("b", 1, "-"), ("d", "-", 2)]
    back = api.items("diff", prefix=prefix, from_revision=new, to_revision=old, after=f"{prefix}/a")
    assert steps(back) == [("b", "-", 1), ("d", 2, "-")]
    assert steps(api.items("diff", prefix=prefix, from_revision=new)) == [("a", 2, 3)]


def test_a_revision_is_undone_as_a_new_one(api, prefix):
    api.txn(put(f"{prefix}/a", 1), put(f"{prefix}/b", 1))
    mistake = api.txn(put(f"{prefix}/a", 2), delete(key=f"{prefix}/b"), put(f"{prefix}/c", 2))
    api.put(f"{prefix}/d", 3)

    assert api.ok("POST", "revert", {"revision": mistake}) == {"revision": mistake + 2}

    assert api.values(prefix) == {"/a": 1, "/b": 1, "/d": 3}
    api.refused(409, "POST", "revert", {"revision": mistake})
    api.refused(400, "POST", "revert", {"revision": mistake, "if_revision": mistake})
    for bad in ({}, {"prefix": prefix}, {"revision": 1, "prefix": prefix}, {"revision": mistake + 1000}):
        api.refused(400, "POST", "revert", bad)


def test_a_deletion_is_not_undone_if_the_key_came_and_went_since(fast, prefix):
    fast.put(prefix, 1)
    deleted = fast.txn(delete(key=prefix))
    fast.put(prefix, 2)
    again = fast.txn(delete(key=prefix))

    assert fast.refused(409, "POST", "revert", {"revision": deleted})["revision"] == again


def test_a_prefix_is_put_back_and_its_neighbour_is_not(api, prefix):
    good = api.txn(put(f"{prefix}/a", 1), put(f"{prefix}/b", 1), put(f"{prefix}/same", 1))
    bad = api.txn(
        put(f"{prefix}/a", 2), delete(key=f"{prefix}/b"), put(f"{prefix}/c", 2), put(f"{prefix}2", 2)
    )

    api.refused(409, "POST", "revert", {"prefix": prefix, "to_revision": good, "if_revision": good})
    assert api.ok("POST", "revert", {"prefix": prefix, "to_revision": good}) == {"revision": bad + 1}

    assert api.values(prefix) == {"/a": 1, "/b": 1, "/same": 1}
    assert (api.get(f"{prefix}/same")["revision"], api.get(f"{prefix}2")["value"]) == (good, 2)


def test_the_audit_log_lists_what_is_not_a_key_s_change(api, prefix):
    api.ok("PUT", f"schemas/{prefix}", {"schema": True, "comment": "Why"})
    api.ok("POST", "tokens", {"name": prefix})
    api.put(prefix, 1, secret=True)
    api.ok("POST", "reveal", {"key": prefix})
    api.ok("DELETE", f"tokens/{prefix}")

    page = api.ok("GET", "audit", limit=3)
    items = page["items"] + api.items("audit", limit=1, after=page["next"])

    assert [item["action"] for item in items] == [
        "token.revoke",
        "secret.reveal",
        "token.create",
        "schema.put",
    ]
    assert {(item["subject"], item["author"]) for item in items} == {(prefix, api.ok("GET", "me")["author"])}
    assert items[-1]["comment"] == "Why"


def test_a_new_cluster_is_empty_and_compaction_drops_only_the_past(tmp_path):
    with Cluster(tmp_path) as cluster:
        api = Api(cluster.form(1).nodes[0])
        assert api.ok("GET", "keys") == {"revision": 0, "items": [], "next": None}
        api.ok("PUT", "schemas/", {"schema": {"type": "integer"}})
        api.txn(put("a", 1), put("b", 1), put("c", 1))
        api.txn(put("a", 2), delete(key="b"))
        assert [api.put("a", 3), api.put("a", 4)] == [3, 4]

        with api.watch(after=4) as live:
            assert api.ok("POST", "compact", {"before": 3}) == {"revision": 3}
            api.put("a", 5)
            assert live.take(1)[0]["revision"] == 5

        for lane in LANES:
            for request in (
                *[("GET", path) for path in ("keys/a?revision=2", "keys?revision=2", "diff?from_revision=2")],
                *[("POST", "revert", body) for body in ({"revision": 2}, {"prefix": "", "to_revision": 2})],
                ("GET", "watch?after=1"),
            ):
                problem = Api(api.node, lane).refused(410, *request)
                assert (problem["code"], problem["oldest_revision"]) == ("compacted", 3)
        assert steps(api.items("history")) == [("a", 4, 5), ("a", 3, 4), ("a", 2, 3)]
        assert api.values("", revision=3) == {"a": 3, "c": 1}
        with api.watch(after=2) as resumed:
            assert [event["revision"] for event in resumed.take(3)] == [3, 4, 5]
        assert [item["action"] for item in api.items("audit", limit=2)] == ["history.compact", "schema.put"]
        api.refused(400, "POST", "compact", {"before": 6})
        assert cluster.client().compact(datetime(2200, 1, 1, tzinfo=UTC)) == 5
        assert api.values("") == {"a": 5, "c": 1}


def test_compaction_drops_the_audit_log_only_when_asked(tmp_path):
    with Cluster(tmp_path) as cluster:
        api = Api(cluster.form(1).nodes[0])
        api.granted(read=["a"])
        wait_until(lambda: api.put("a", 1) and api.get("a")["updated_at"] > api.items("audit")[0]["at"])
        api.ok("POST", "compact", {"before": api.revision})
        assert "token.create" in [item["action"] for item in api.items("audit")]

        api.ok("POST", "compact", {"before": api.revision, "audit": True})

        assert [item["action"] for item in api.items("audit")] == ["history.compact"] * 2


def test_folding_counts_what_it_leaves_out_and_pages_past_it(api, prefix):
    api.put(f"{prefix}/first", 1)
    api.txn(*(put(f"{prefix}/{n}", n) for n in range(9)), put(f"{prefix}2", 0))
    api.txn(put(f"{prefix}/a", 1), put(f"{prefix}/b", 1))

    for limit in (2, 4, 100):
        pages = [api.ok("GET", "history", prefix=prefix, fold=2, limit=limit)]
        while after := pages[-1]["next"]:
            pages.append(api.ok("GET", "history", prefix=prefix, fold=2, limit=limit, after=after))

        assert [item.get("folded", 0) for page in pages for item in page["items"]] == [0, 0, 0, 7, 0]
