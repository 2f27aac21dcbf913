"""Input that is valid, but not what its writer meant."""

import json
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from raftstore.model.errors import Invalid
from raftstore.operations.naming import check_new_keys
from raftstore.state.documents import KeyOp
from tests.api.lanes import put
from tests.state.applying import Applying


@pytest.mark.parametrize("name", ["banner ", " banner", "a /banner", "banner\xa0", "banner\u200b"])
def test_a_space_at_the_end_of_a_segment_makes_no_twin(fast, prefix, name):
    key = f"{prefix}/{name}"

    for request in (
        ("PUT", f"keys/{quote(key)}", {"value": 1}),
        ("POST", "txn", {"ops": [put(key, 1)]}),
        ("PUT", f"schemas/{quote(key)}", {"schema": True}),
        ("POST", "tokens", {"name": prefix, "read": [key]}),
    ):
        assert "banner'." in fast.refused(400, *request)["detail"]
    assert fast.values(prefix) == {}


def test_such_a_key_from_an_earlier_release_can_still_be_written_and_deleted():
    earlier = Applying()
    earlier.put("banner ", b"1")
    attempt = SimpleNamespace(node=earlier, require_fresh=lambda: None)

    assert check_new_keys(attempt, [KeyOp("banner ", b"2"), KeyOp("gone ", None)]) is None
    with pytest.raises(Invalid, match="has a space"):
        check_new_keys(attempt, [KeyOp("other ", b"2")])


def test_a_list_or_a_wildcard_is_no_right_unless_keys_have_that_name(fast, prefix):
    def refusal(path, scope, **more):
        return fast.refused(400, "POST", path, {"name": prefix, "write": [scope], **more})["detail"]

    assert "Give each prefix separately" in refusal("tokens", "shop, mail")
    assert "'shop' covers every key under it" in refusal("users", "shop/*", password="long-and-odd")
    assert "'/' covers every key" in refusal("tokens", "*")
    fast.put(f"{prefix}/a,b/c", 1)
    assert fast.granted(read=[f"{prefix}/a,b"]).values(f"{prefix}/a,b") == {"/c": 1}


@pytest.mark.parametrize(
    ("schema", "meant"),
    [
        ({"maximun": 5}, "maximum"),
        ({"max": 5}, "maximum"),
        ({"writeonly": True}, "writeOnly"),
        ({"properties": {"a": {"anyOf": [{"tpye": "string"}]}}}, "type"),
        ({"items": {"max_length": 5}}, "maxLength"),
    ],
)
def test_a_misspelt_keyword_is_refused(fast, prefix, schema, meant):
    problem = fast.refused(400, "PUT", f"schemas/{prefix}", {"schema": schema})

    assert f"Did you mean {meant!r}?" in problem["detail"]


def test_annotations_and_names_inside_values_are_not_taken_for_keywords(fast, prefix):
    schema = {"properties": {"max": True}, "default": {"maximun": 1}, "x-max": 1, "unit": "MB", "example": 1}

    fast.ok("PUT", f"schemas/{prefix}", {"schema": schema})

    assert fast.ok("GET", f"schemas/{prefix}")["schema"] == schema


def test_a_key_that_is_nearly_a_setting_gets_its_name_as_a_warning(fast, prefix):
    setting = f"{prefix}/page_size"
    fast.ok("PUT", f"schemas/{setting}", {"schema": {"x-raftstore-declared": True}})

    def warning(key, api=fast, **fields):
        return api.ok("PUT", f"keys/{key}", {"value": 1, **fields}).get("warning", "")

    for key in (f"{prefix}/page_sise", f"{prefix}/Page-Size", f"{prefix}s/page_size", f"{prefix}.page_size"):
        assert f"Did you mean {setting!r}?" in warning(key, dry_run=True)
    assert setting in fast.ok("POST", "txn", {"ops": [put(f"{prefix}/pagesize", 1)]})["warning"]
    assert [warning(key) for key in (setting, f"{prefix}/banner", f"{prefix}/pagesize")] == [""] * 3
    assert warning(f"{prefix}/page_sise", fast.granted(write=[f"{prefix}/page_sise"])) == ""


def test_a_slip_in_a_published_secrets_name_is_stored_as_a_secret(fast, prefix):
    secret = {"schema": {"x-raftstore-declared": True, "writeOnly": True}}
    for name in ("api_key", "database_pass", "pin", "stripe_sk"):
        fast.ok("PUT", f"schemas/{prefix}/{name}", secret)
    fast.ok("PUT", f"schemas/{prefix}/api_keys", {"schema": {"x-raftstore-declared": True}})
    slips = [f"{prefix}/{name}" for name in ("api_kye", "API-KEY", "apikey", "api_ke", f"{prefix}/api_key")]
    slips += [f"{prefix}s/api_key", f"{prefix}.api_key", f"{prefix}/PIN"]
    others = [f"{prefix}/{name}" for name in ("api_keys", "api_key_id", "api_key2", "database_port", "min")]
    others.append(f"{prefix}/stripe_pk")

    found = fast.ok("POST", "lookup", {"keys": [*slips, "database_pass", *others]})
    warning = fast.ok("PUT", f"keys/{slips[0]}", {"value": "hunter2"})["warning"]
    fast.ok("POST", "txn", {"ops": [put(key, "hunter2") for key in slips[1:] + others]})
    fast.put(public := f"{prefix}/api_kex", 1, secret=False)
    fast.put(public, 2)

    assert found["unset_secrets"] == [*slips, "database_pass"]
    assert f"Did you mean '{prefix}/api_key'?" in warning and "is stored as a secret" in warning
    items = fast.ok("POST", "lookup", {"keys": [*slips, *others, public]})["items"]
    assert [item["key"] for item in items if item.get("secret")] == slips


def test_a_slip_is_named_among_many_new_keys_while_its_secret_is_published(fast, prefix):
    fast.ok("PUT", f"schemas/{prefix}/api_key", {"schema": {"x-raftstore-declared": True, "writeOnly": True}})
    keys = [f"{prefix}/{name}" for name in (*range(20), "api_kye")]

    warning = fast.ok("POST", "txn", {"ops": [put(key, 1) for key in keys]})["warning"]
    fast.ok("DELETE", f"schemas/{prefix}/api_key")

    assert f"is stored as a secret: '{prefix}/api_kye'." in warning
    assert not fast.ok("POST", "lookup", {"keys": [f"{prefix}/apikey"]}).get("unset_secrets")


def test_a_password_may_not_be_the_user_name(fast, prefix):
    def is_refused(*request):
        return "same as the user name" in fast.refused(400, *request)["detail"]

    assert is_refused("POST", "users", {"name": prefix, "password": prefix.upper()})
    fast.ok("POST", "users", {"name": prefix, "password": "long-and-odd"})
    assert is_refused("PUT", f"passwords/{prefix}", {"password": prefix})


def test_a_name_alone_finds_a_token_and_a_person(fast, prefix):
    writer = fast.granted(write=[prefix])
    acting = json.dumps({"person": writer.name})
    writer.put(prefix, 1)
    fast.put(prefix, 2)
    fast.using(Raftstore_Acting=acting).put(prefix, 3)
    writer.using(writer.headers["Authorization"].split()[1], Raftstore_Acting=acting).put(prefix, 4)

    def values(author):
        return [item["value"] for item in fast.items("history", author=author)]

    assert values(writer.name) == [4, 3, 1]
    assert [item["value"] for item in fast.items("history", author=writer.name, limit=2)] == [4, 3]


def test_the_history_takes_a_time_of_day(fast, prefix):
    fast.put(prefix, 1)
    minute = fast.get(prefix)["updated_at"][11:16]

    assert len(fast.items("history", key=prefix, since=minute, until=minute)) == 1
    assert "URL" not in fast.refused(400, "GET", "history", since="soon")["detail"]
    assert "write + as %2B" in fast.refused(400, "GET", "history?since=2027-01-31T12:00:00+01:00")["detail"]


def test_the_clusters_activity_shows_only_applications_within_the_readers_rights(fast, prefix):
    ours, theirs, reader = (fast.granted(read=[f"{prefix}/{name}"]) for name in ("a/app", "b", "a"))

    def seen(api):
        [node] = api.ok("GET", "cluster", activity="true")["nodes"]
        return {each["author"].removeprefix("token:") for each in node["activity"]["applications"]}

    with ours.watch(prefix=f"{prefix}/a/app"), theirs.watch(prefix=f"{prefix}/b"):
        assert seen(reader) == {ours.name}
        assert seen(fast) >= {ours.name, theirs.name}


def test_the_root_of_the_api_is_an_index(api):
    index = api.ok("GET", "")

    assert {"method": "PUT", "path": "/api/v1/keys/{key}"} in index["endpoints"]
    assert api.ok("GET", index["openapi"].removeprefix("/api/v1/"))["openapi"]
