"""Edits of flags, and the cluster's checks of rules."""

from datetime import UTC, datetime, timedelta

import pytest

from raftstore.client import Client
from raftstore.config.fields import Spec, TargetedField, schema_of
from raftstore.model.api.canaries import CanaryOptions
from raftstore.model.errors import Conflict, Invalid
from raftstore.model.flags.edits import FlagEdit
from raftstore.model.requests import Put, PutKey, Txn
from raftstore.model.rights import Acting
from raftstore.model.schemas import ATTRIBUTES, BY
from raftstore.model.values import encode_value
from tests.cluster.harness import wait_until

SCHEMA = schema_of(TargetedField(Spec, "", "x", bool, Spec(False), is_flag=True))
ACME = {"when": {"tenant": ["acme"]}, "value": True}
NOT_ACME = ACME | {"value": False}


@pytest.fixture
def key(store, prefix):
    store.set_schema(f"{prefix}/billing", SCHEMA)
    return f"{prefix}/billing"


def naming(op, tenant="acme"):
    return FlagEdit(op, attribute="tenant", values=(tenant,))


def share(percent, **more):
    return {"percent": percent, "value": True} | more


def rules(*given, enabled=True, otherwise=False):
    return {"enabled": enabled, "rules": list(given), "otherwise": otherwise}


def paused_step(store, key, edit):
    """A step that is paused before it is due."""
    at = datetime.now(UTC) + timedelta(seconds=2)
    step = store.edit_flag(key, edit, apply_at=at).id
    store.pause_scheduled(step)
    return step


@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        (None, naming("include"), rules(ACME)),
        (False, naming("include"), rules(ACME, enabled=False)),
        (True, naming("exclude"), rules(NOT_ACME, otherwise=True)),
        (rules(share(5), ACME), naming("exclude"), rules(NOT_ACME, share(5))),
        (rules(ACME), naming("include", "b"), rules(ACME | {"when": {"tenant": ["acme", "b"]}})),
        (rules(NOT_ACME, share(5)), naming("forget"), rules(share(5))),
        (rules(ACME | {"when": {"tenant": {"in": ["acme"]}}}), naming("forget"), rules()),
        (rules(share(0), enabled=False), FlagEdit("on"), rules(share(0))),
        ({"percent": 0}, FlagEdit("on"), rules(share(0))),
        (rules(NOT_ACME, enabled=False), FlagEdit("on"), rules(NOT_ACME, otherwise=True)),
        (False, FlagEdit("on"), True),
        (True, FlagEdit("off"), False),
        ({"percent": 5}, FlagEdit("off"), rules(share(5, by="user_id"), enabled=False)),
        ({"percent": 5}, FlagEdit("percent", 20), rules(share(20))),
        (rules(share(5, by="tenant"), ACME), FlagEdit("percent", 7.5), rules(share(7.5, by="tenant"), ACME)),
        (
            rules(NOT_ACME, otherwise=True),
            FlagEdit("percent", 20, "org"),
            rules(NOT_ACME, share(20, by="org")),
        ),
    ],
    ids=str,
)
def test_an_edit_changes_one_thing(store, key, before, edit, after):
    if before is not None:
        store.put(key, before)

    store.edit_flag(key, edit)

    assert store.get(key).value == after


def test_a_percentage_is_split_as_the_flag_declares(store, key):
    store.set_schema(key, SCHEMA | {BY: "tenant"})

    assert store.edit_flag(key, FlagEdit("percent", 20)).warning is None
    assert store.get(key).value == rules(share(20, by="tenant"))
    store.put(key, rules(share(30), ACME))
    assert store.get(key).value == rules(share(30, by="tenant"), ACME)
    store.txn({key: rules(share(40), share(50, by="id"))})
    assert store.get(key).value == rules(share(40, by="tenant"), share(50, by="id"))
    store.edit_flag(key, FlagEdit("percent", 20, "id"))
    store.put(key, store.get(key).value)
    assert store.get(key).value == rules(share(20, by="id"))


def test_a_rollout_keeps_its_people_when_the_flag_declares_a_split_later(store, key):
    store.put(key, rules(share(5)))
    store.set_schema(key, SCHEMA | {BY: "tenant"})

    store.put(key, rules(share(30)))

    assert store.get(key).value == rules(share(30))


def test_forgetting_someone_who_is_not_listed_is_refused_unless_it_is_for_later(store, key):
    revision = store.put(key, rules(ACME)).revision

    with pytest.raises(Invalid, match="nothing to forget"):
        store.edit_flag(key, naming("forget", "nobody"))
    store.edit_flag(key, naming("forget", "nobody"), apply_at=datetime.now(UTC) + timedelta(days=1))
    assert store.get(key).revision == revision

    store.put(key, False, ttl=600)
    store.edit_flag(key, naming("forget"))
    store.end_temporary(key)
    assert store.get(key).value == rules()


def test_turning_on_rules_that_are_for_nobody_warns_that_it_is_for_everyone(store, key):
    store.put(key, False)
    assert "switched off" in store.edit_flag(key, naming("include")).warning
    store.edit_flag(key, naming("forget"))

    assert "for everyone" in store.edit_flag(key, FlagEdit("on")).warning

    for before in (False, rules(ACME, enabled=False), rules(NOT_ACME, enabled=False, otherwise=True)):
        store.put(key, before)
        assert store.edit_flag(key, FlagEdit("on")).warning is None


def test_a_step_keeps_an_exclusion_that_was_made_after_it_was_planned(store, key):
    store.put(key, False)
    step = paused_step(store, key, FlagEdit("percent", 50))
    store.edit_flag(key, FlagEdit("percent", 90), apply_at=datetime.now(UTC) + timedelta(days=1))

    assert store.edit_flag(key, naming("exclude")).warning is None
    store.resume_scheduled(step)

    wait_until(lambda: [item.status for item in store.scheduled(key)] == ["pending"])
    assert store.get(key).value == rules(NOT_ACME, share(50))


def test_a_step_whose_result_fails_a_schema_is_paused_and_holds_up_nothing(store, prefix, key):
    step = paused_step(store, key, naming("include"))
    store.set_schema(prefix, {"properties": {"rules": {"maxItems": 1}}})
    store.edit_flag(key, FlagEdit("percent", 5))
    store.schedule(f"{prefix}/later", 1, next(store.scheduled(key)).apply_at)
    store.resume_scheduled(step)

    [item] = wait_until(
        lambda: (items := list(store.scheduled(prefix)))[0].reason and not items[1:] and items
    )

    assert item.status == "paused" and "at most 1 item" in item.reason
    assert store.get(key).value == rules(share(5))
    store.delete_schema(prefix)
    store.resume_scheduled(step)
    wait_until(lambda: store.get(key).value == rules(ACME, share(5)))


@pytest.mark.parametrize("apply_at", [None, datetime(2020, 1, 1, tzinfo=UTC)])
def test_an_exclusion_outlasts_a_temporary_value_and_does_not_make_it_permanent(store, key, apply_at):
    store.put(key, rules(share(5)))
    store.edit_flag(key, FlagEdit("percent", 50), ttl=600)

    store.edit_flag(key, naming("exclude"), apply_at=apply_at)
    wait_until(lambda: store.get(key).value == rules(NOT_ACME, share(50)))

    store.end_temporary(key)
    assert store.get(key).value == rules(NOT_ACME, share(5))


@pytest.mark.parametrize("apply_at", [None, datetime(2020, 1, 1, tzinfo=UTC)])
@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        (rules(share(5)), FlagEdit("percent", 60), rules(share(60))),
        (rules(share(5)), FlagEdit("off"), rules(share(5), enabled=False)),
        (rules(share(5), enabled=False), FlagEdit("on"), rules(share(5))),
        (False, FlagEdit("on"), False),
    ],
)
def test_a_temporary_inclusion_still_ends_after_another_edit(store, key, before, edit, after, apply_at):
    store.put(key, before)
    included = store.edit_flag(key, naming("include"), ttl=600).revision

    store.edit_flag(key, edit, apply_at=apply_at)
    wait_until(lambda: store.get(key).revision > included)

    assert ACME in store.get(key).value["rules"]
    store.end_temporary(key)
    assert store.get(key).value == after


def test_a_lasting_percentage_replaces_a_temporary_one(store, key):
    store.put(key, rules(ACME, share(5)))
    store.edit_flag(key, FlagEdit("percent", 50), ttl=600)

    store.edit_flag(key, FlagEdit("percent", 60))

    assert store.get(key).expires_at is None


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (FlagEdit("off"), naming("include")),
        (naming("include"), naming("exclude", "globex")),
        (naming("include"), FlagEdit("percent", 50)),
    ],
)
def test_a_temporary_edit_does_not_move_the_end_of_a_different_one(store, key, first, second):
    store.put(key, rules(share(5)))
    store.edit_flag(key, first, ttl=300)
    extended = store.edit_flag(key, first, ttl=600).revision

    with pytest.raises(Invalid, match="another temporary change"):
        store.edit_flag(key, second, ttl=1)
    store.edit_flag(key, second, ttl=1, apply_at=datetime(2020, 1, 1, tzinfo=UTC))
    wait_until(lambda: [each.status for each in store.scheduled(key)] == ["paused"])

    assert store.get(key).revision == extended
    assert store.edit_flag(key, FlagEdit("off"), ttl=900).revision > extended


@pytest.mark.parametrize("apply_at", [None, datetime(2020, 1, 1, tzinfo=UTC)])
def test_a_short_switch_off_does_not_end_a_longer_listing(store, key, apply_at):
    store.put(key, rules(share(5)))
    excluded = store.edit_flag(key, naming("exclude"), ttl=600).revision
    ends_at = store.get(key).expires_at

    if apply_at:
        store.edit_flag(key, FlagEdit("off"), ttl=60, apply_at=apply_at)
        wait_until(lambda: [each.status for each in store.scheduled(key)] == ["paused"])
        assert store.get(key).revision == excluded
    else:
        assert "stays off for longer" in store.edit_flag(key, FlagEdit("off"), ttl=60).warning
        assert store.get(key).value["enabled"] is False

    assert store.get(key).expires_at == ends_at
    store.end_temporary(key)
    assert store.get(key).value == rules(share(5))


def test_a_rollout_cannot_make_a_temporary_value_permanent(store, prefix, key):
    store.edit_flag(key, naming("include"), ttl=600)

    with pytest.raises(Conflict, match="has a temporary change"):
        store.start_canary(key, True)
    with pytest.raises(Conflict, match="has a temporary change"):
        store.call(
            Txn([Put(f"{prefix}/a", encode_value(1)), Put(key, encode_value(True))], canary=CanaryOptions())
        )

    store.end_temporary(key)
    store.start_canary(key, True)
    store.end_canary(key)


def test_a_proposed_rollout_does_not_start_over_a_later_temporary_inclusion(store, prefix, key):
    reviewer = Client(store.urls, store.create_token(prefix, approve=[prefix])).acting(Acting("bob"))
    store.put(key, rules(share(5)))
    id = store.propose(PutKey(key=key, edit=FlagEdit("percent", 60), canary=CanaryOptions()))
    store.edit_flag(key, naming("include"), ttl=600)

    with pytest.raises(Conflict):
        reviewer.approve(id)

    assert list(store.canaries(key)) == []


def test_a_temporary_inclusion_does_not_end_a_rollout(store, key):
    store.start_canary(key, True)

    with pytest.raises(Invalid, match="is being rolled out"):
        store.edit_flag(key, naming("include"), ttl=600)

    assert store.canary(key).state == "running"
    store.end_canary(key)


def test_an_approved_edit_applies_to_the_rules_as_they_are_then(store, prefix, key):
    store.protect(prefix)
    reviewer = Client(store.urls, store.create_token(prefix, approve=[prefix])).acting(Acting("bob"))
    edits = FlagEdit("percent", 20), naming("exclude")
    first, second = (store.acting(Acting("ann")).propose(PutKey(key=key, edit=edit)) for edit in edits)

    reviewer.approve(second)
    waiting = store.proposal(first)
    assert (waiting.state, waiting.changes[0].value) == ("open", rules(NOT_ACME, share(20)))
    assert "turn on for 20%" in waiting.summary
    reviewer.approve(first)

    assert store.get(key).value == rules(NOT_ACME, share(20))

    step = store.propose(PutKey(key=key, edit=FlagEdit("percent", 50), apply_at=datetime.now(UTC)))
    reviewer.approve(step)
    wait_until(lambda: store.proposal(step).state == "applied")
    assert store.get(key).value == rules(NOT_ACME, share(50))


@pytest.mark.parametrize(
    "fields",
    [{}, {"edit": FlagEdit("percent")}, {"edit": FlagEdit("include")}, {"edit": FlagEdit("on", by="a")}],
)
def test_an_incomplete_edit_is_refused(store, key, fields):
    with pytest.raises(Invalid, match="need"):
        store.call(PutKey(key=key, **fields))


def test_only_a_published_flag_takes_edits_and_a_secret_one_none_that_waits(store, prefix, key):
    with pytest.raises(Invalid, match="not a published flag"):
        store.edit_flag(f"{prefix}/typo", FlagEdit("off"))
    store.set_schema(key, SCHEMA | {"writeOnly": True})
    with pytest.raises(Invalid, match="stored in clear"):
        store.edit_flag(key, naming("include"), apply_at=datetime.now(UTC))


@pytest.mark.parametrize(
    ("name", "meant"), [("contry", "country"), ("is_staff", "staff"), ("targetingKey", "id")]
)
def test_a_misspelt_attribute_gets_a_warning_in_every_kind_of_write(store, key, name, meant):
    value = encode_value({"rules": [{"when": {name: "x"}}]})
    later = PutKey(value, key, apply_at=datetime.now(UTC) + timedelta(days=1))

    for reply in (store.preview(PutKey(value, key)), store.call(later), store.call(Txn([Put(key, value)]))):
        assert f"misspelling of {meant!r}" in reply.warning


def test_a_listed_project_refuses_only_new_rules_with_other_attributes(store, key):
    store.put(key, {"rules": [{"when": {"legacy": 1}}]})
    store.set_schema(key, SCHEMA | {ATTRIBUTES: ["tenant", "org"]})

    assert store.edit_flag(key, FlagEdit("include", attribute="org.plan", values=("pro",))).warning is None
    with pytest.raises(Invalid, match=r"'tenent' is not built in.*Did you mean 'tenant'"):
        store.edit_flag(key, FlagEdit("percent", 5, "tenent"))


def test_a_rule_that_cannot_be_evaluated_is_refused(store, key):
    with pytest.raises(Invalid, match="Rule 1 has a condition on 'ip'"):
        store.put(key, {"rules": [{"when": {"ip": {"in_network": "10.0.0.0/99"}}}]})
