from raftstore.model.requests import ListKeys


def publish(api, key, **schema):
    api.ok("PUT", f"schemas/{key}", {"schema": {"x-raftstore-declared": True, **schema}})


def test_a_published_setting_that_is_not_set_gives_its_default(api, prefix):
    for name, default in {"set": 1, "null": None, "large": 2**53 + 1}.items():
        publish(api, f"{prefix}/{name}", default=default)
    publish(api, f"{prefix}/required")
    publish(api, f"{prefix}/secret", default="x", writeOnly=True)
    publish(api, f"{prefix}2/neighbour", default=1)
    api.ok("PUT", f"schemas/{prefix}/unpublished", {"schema": {"default": 1}})
    api.put(f"{prefix}/set", 0)

    assert api.values(prefix, effective="true") == {"/large": 2**53 + 1, "/null": None, "/set": 0}
    assert api.values(prefix) == {"/set": 0}
    found = api.get(f"{prefix}/null", effective="true")
    assert (found["value"], found["revision"], found["default"]) == (None, 0, True)
    assert "default" not in api.get(f"{prefix}/set", effective="true")
    api.refused(404, "GET", f"keys/{prefix}/null")
    api.refused(404, "GET", f"keys/{prefix}/required", effective="true")


def test_defaults_fall_into_pages_and_keep_to_the_rights(fast, node, prefix):
    for name in "acdg":
        publish(fast, f"{prefix}/{name}", default=name)
    for name in "bdef":
        fast.put(f"{prefix}/{name}", name.upper())

    for limit in (1, 2, 3, 10):
        items = node.client().each(ListKeys(prefix, effective=True, limit=limit))
        assert "".join(item.value for item in items) == "aBcDEFg"
    assert fast.granted(read=[f"{prefix}/c"]).values(prefix, effective="true") == {"/c": "c"}
