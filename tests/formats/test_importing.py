import json

import pytest

from raftstore.config.fields import Spec, TargetedField, schema_of
from raftstore.formats import apply_import, importing
from raftstore.model.errors import Conflict, Forbidden, Invalid, SchemaViolation, TooLarge


def test_an_import_is_one_revision_that_skips_what_is_unchanged(store, prefix, plan, stored):
    before = store.txn({f"{prefix}/same": "é", f"{prefix}/changed": 1, f"{prefix}/other": 1})

    planned = plan({"same": "é", "changed": "1", "rate 100%": {"a?b#c": None}})

    assert [(d.key, d.created, d.previous, d.value) for d in planned.differences] == [
        (f"{prefix}/changed", False, 1, "1"),
        (f"{prefix}/rate 100%/a?b#c", True, None, None),
    ]
    assert (planned.unchanged, stored()["changed"]) == (1, 1)
    revision = apply_import(store, planned, comment="From git")
    assert stored() == {"same": "é", "changed": "1", "other": 1, "rate 100%/a?b#c": None}
    assert store.get(f"{prefix}/same").revision == before
    changes = store.history(prefix=prefix, since=before + 1)
    assert [(change.revision, change.comment) for change in changes] == [(revision, "From git")] * 2


def test_other_digits_or_another_order_are_a_change(store, prefix, plan):
    store.txn({f"{prefix}/n": 1.5, f"{prefix}/o": {"a": 1, "b": 2}})

    assert len(plan('{"n": 1.50, "/o": {"b": 2, "a": 1}}').differences) == 2


@pytest.mark.parametrize("name", ["changed", "same", "new"])
def test_it_is_refused_if_one_of_its_keys_changes_after_the_plan(store, prefix, plan, stored, name):
    store.txn({f"{prefix}/changed": 1, f"{prefix}/same": 1})
    planned = plan({"changed": 2, "same": 1, "new": 2})

    store.put(f"{prefix}/{name}", 3)

    with pytest.raises(Conflict, match=rf"app\.json: The keys changed after.*/{name}'"):
        apply_import(store, planned)
    assert 2 not in stored().values()


def test_a_plan_can_be_made_again_as_it_was_previewed(store, prefix, plan):
    store.put(f"{prefix}/a", 1)
    previewed = plan({"a": 2})
    store.delete(f"{prefix}/a")

    again = plan({"a": 2}, revision=previewed.revision)

    assert again.differences == previewed.differences
    with pytest.raises(Conflict):
        apply_import(store, again)


def test_a_file_whose_percentage_takes_the_declared_split_is_unchanged_afterwards(
    store, prefix, plan, stored
):
    flag = TargetedField(Spec, prefix, "x", bool, Spec(False, by="tenant"), is_flag=True)
    store.set_schema(flag.key, schema_of(flag))
    content = {"x": {"rules": [{"percent": 5}]}}

    apply_import(store, plan(content))

    assert stored() == {"x": {"rules": [{"percent": 5, "by": "tenant"}]}}
    assert not plan(content).differences


def test_another_key_stops_only_an_import_that_prunes(store, prefix, plan, stored):
    adding, pruning = plan({"a": 1}), plan({"a": 1}, prune=True)

    store.put(f"{prefix}/b", 1)

    with pytest.raises(Conflict):
        apply_import(store, pruning)
    apply_import(store, adding)
    assert stored() == {"a": 1, "b": 1}


def test_a_repeat_with_the_same_idempotency_key_gets_the_first_revision(store, prefix, plan):
    planned = plan({"a": 1})

    assert len({apply_import(store, planned, idempotency_key=prefix) for _ in range(2)}) == 1


def test_prune_spares_secrets_and_neighbours(store, prefix, plan, stored):
    store.txn({f"{prefix}/test/old": 1, f"{prefix}/test2/old": 1})
    store.put(f"{prefix}/test/password", "hunter2", secret=True)

    apply_import(store, plan({"new": 1}, prefix=f"{prefix}/test", prune=True))

    assert stored() == {"test/new": 1, "test/password": "hunter2", "test2/old": 1}


def test_prune_needs_a_prefix_and_a_file_with_keys(plan):
    with pytest.raises(Invalid, match="needs a prefix"):
        plan({"a": 1}, prefix="/", prune=True)
    with pytest.raises(Invalid, match="holds no keys"):
        plan("# nothing yet\n", name="app.yaml", prune=True)


@pytest.mark.parametrize(("content", "prune"), [({"limit": 10}, False), ({"other": 1}, True)])
def test_a_temporary_change_is_overwritten_only_by_force(store, prefix, plan, stored, content, prune):
    seen = store.put(f"{prefix}/limit", 99, ttl=3600).revision
    store.put(f"{prefix}2", "moves the revision on")

    for revision in (None, seen):
        with pytest.raises(Conflict, match=r"temporary change of .*/limit'.*overwrite"):
            plan(content, prune=prune, revision=revision)

    apply_import(store, plan(content, prune=prune, force=True))
    assert stored() == content


def test_a_value_that_matches_only_for_a_time_is_named_and_made_permanent_by_force(store, prefix, plan):
    store.put(f"{prefix}/limit", 10, ttl=3600)
    spared = plan({"limit": 10})
    assert not spared.ops and "only until their temporary change ends" in spared.notes[0]

    apply_import(store, plan({"limit": 10}, force=True))

    assert (store.get(f"{prefix}/limit").value, list(store.temporary(prefix))) == (10, [])


def test_a_plan_shows_no_secret(store, prefix, plan):
    store.put(f"{prefix}/old", "hunter1", secret=True)
    store.put(f"{prefix}/DB_PASSWORD", "hunter2")
    store.set_schema(f"{prefix}/by_schema", {"writeOnly": True})

    planned = plan(dict.fromkeys(["old", "DB_PASSWORD", "by_schema"], "hunter2"), secret_globs=["db_pass*"])

    assert [(d.secret, bool(d.raw), bool(d.raw_previous)) for d in planned.differences] == [
        (True, False, False)
    ] * 3
    assert "hunter" not in repr(planned)
    apply_import(store, planned)
    assert [(item.secret, item.value) for item in store.list(prefix).items] == [(True, "hunter2")] * 3


def test_a_plan_does_not_show_the_new_value_of_a_deleted_secret(store, prefix, plan):
    for name in ("deleted", "declassified"):
        store.put(f"{prefix}/{name}", "hunter1", secret=True)
    store.put(f"{prefix}/declassified", "public", secret=False)
    store.txn(delete_prefixes=[prefix])

    planned = plan({"declassified": "public", "deleted": "hunter2"})

    assert [(d.secret, bool(d.raw)) for d in planned.differences] == [(False, True), (True, False)]


def test_an_import_neither_shows_nor_stores_in_clear_a_misspelt_secret(store, prefix, plan):
    store.set_schema(f"{prefix}/api_key", {"x-raftstore-declared": True, "writeOnly": True})

    apply_import(store, planned := plan({"api_kye": "hunter2"}))

    assert [(d.secret, bool(d.raw)) for d in planned.differences] == [(True, False)]
    assert store.get(f"{prefix}/api_kye").secret
    assert "is stored as a secret" in planned.notes[0]


def test_a_secret_glob_that_matches_nothing_is_taken_for_a_typing_error(plan):
    with pytest.raises(Invalid, match="matches no key"):
        plan({"password": "hunter2"}, secret_globs=["pasword"])


def test_a_plan_does_not_confirm_a_guess_of_a_secret(store, prefix, plan, limited):
    store.put(f"{prefix}/password", "hunter2", secret=True)

    assert plan({"password": "hunter2"}).unchanged == 1
    assert plan({"password": "hunter2"}, store=limited).unchanged == 0


def test_a_token_imports_within_its_scope_and_no_further(prefix, plan, limited, stored):
    apply_import(limited, plan({prefix: {"a": 1}}, prefix="", store=limited))

    with pytest.raises(Forbidden):
        apply_import(limited, plan({prefix: {"a": 2}, f"{prefix}2": 2}, prefix="", store=limited))
    assert stored() == {"a": 1}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (True, "50", "50"),
        ({"type": "integer"}, "9007199254740993", 9007199254740993),
        ({"type": ["integer", "string"]}, "50", "50"),
        ({"type": "boolean"}, "True", True),
        ({"type": "boolean"}, "0", False),
        ({"type": "array"}, '["a"]', ["a"]),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [{"type": "number"}, {"const": None}]}, "null", None),
        ({"allOf": [{"$ref": "#/$defs/n"}], "$defs": {"n": {"type": "number"}}}, "1.5", 1.5),
    ],
)
def test_text_is_converted_only_where_a_schema_wants_another_type(
    store, prefix, plan, stored, schema, text, value
):
    store.set_schema(prefix, schema)

    apply_import(store, plan(f"A={text}", name=".env"))

    assert json.dumps(stored()) == json.dumps({"A": value})


def test_one_value_that_breaks_a_schema_stops_them_all(store, prefix, plan, stored):
    store.set_schema(f"{prefix}/pin", {"type": "integer", "maximum": 9999})

    with pytest.raises(Invalid, match=r"\.env: For the key .*/pin': Must be a number") as unconverted:
        plan("a=1\npin=hunter2", name=".env")
    with pytest.raises(SchemaViolation, match=r"app\.json: .*/pin'.*'maximum'") as violated:
        apply_import(store, plan({"a": 1, "pin": 123456789}, secret_globs=["pin"]))

    assert "hunter2" not in str(unconverted.value)
    assert "123456789" not in str(violated.value)
    assert stored() == {}


def test_more_bytes_than_a_request_holds_need_batches(store, prefix, plan, stored, monkeypatch):
    monkeypatch.setattr(importing, "MAX_BATCH_BYTES", 2500)
    content = dict.fromkeys("abcde", "x" * 1000)
    store.put(f"{prefix}/old", 1)

    with pytest.raises(TooLarge, match="in batches"):
        apply_import(store, plan(content))
    apply_import(store, plan(content, prune=True), batches=True, idempotency_key=prefix)

    assert stored() == content
    assert len({item.revision for item in store.list(prefix).items}) == 3


def test_batches_that_stop_say_how_far_they_came(store, prefix, plan, stored, monkeypatch):
    monkeypatch.setattr(importing, "MAX_KEYS_PER_REVISION", 2)
    planned = plan(dict.fromkeys("abc", 1))
    store.put(f"{prefix}/c", 2)

    with pytest.raises(Conflict, match="made 2 of the 3 changes"):
        apply_import(store, planned, batches=True)

    assert stored() == {"a": 1, "b": 1, "c": 2}
