from raftstore.model.limits import MAX_LOOKUP_KEYS, MAX_VALUE_BYTES
from tests.api.lanes import put


def look_up(api, prefix, names, **fields):
    reply = api.ok("POST", "lookup", {"keys": [f"{prefix}/{name}" for name in names], **fields})
    return reply, {item["key"].rpartition("/")[2]: item.get("value", "masked") for item in reply["items"]}


def test_a_lookup_gives_the_named_keys_now_or_as_they_were(api, prefix):
    then = api.txn(put(f"{prefix}/a", 1), put(f"{prefix}/a/b", 1), put(f"{prefix}/other", 1))
    now = api.txn(put(f"{prefix}/a", 2), put(f"{prefix}/b", None))

    reply, values = look_up(api, prefix, ["b", "a", "unset", "a"])

    assert (reply["revision"], values, reply["next"]) == (now, {"a": 2, "b": None}, None)
    assert reply["me"] == api.ok("GET", "me")
    assert look_up(api, prefix, ["b", "a"], revision=then)[1] == {"a": 1}
    assert api.revision == now


def test_a_lookup_shows_only_what_the_token_may_see(api, prefix):
    then = api.txn(put(f"{prefix}/a", "x", secret=True), put(f"{prefix}/b", 1), put(f"{prefix}/b2", 1))
    api.put(f"{prefix}/c", 1)
    reader = api.granted(read=[f"{prefix}/a", f"{prefix}/b"])

    for fields in ({}, {"revision": then}):
        assert look_up(reader, prefix, ["a", "b", "b2"], **fields)[1] == {"a": "masked", "b": 1}


def test_a_bad_lookup_is_refused(api):
    api.refused(400, "POST", "lookup", {"keys": ["a//b"]})
    api.refused(400, "POST", "lookup", {"keys": ["a"], "revision": api.revision + 1})
    assert "1,000" in api.refused(413, "POST", "lookup", {"keys": ["a"] * (MAX_LOOKUP_KEYS + 1)})["detail"]


def test_a_full_reply_says_where_to_go_on(fast, prefix):
    names = [f"k{number}" for number in range(10)]
    for name in names[:-1]:
        fast.put(f"{prefix}/{name}", "x" * (MAX_VALUE_BYTES - 2))
    fast.put(f"{prefix}/k9", 1)

    reply, values = look_up(fast, prefix, names)

    assert (list(values), reply["next"]) == (names[:8], f"{prefix}/k7")
    assert list(look_up(fast, prefix, names[8:], revision=reply["revision"])[1]) == names[8:]
