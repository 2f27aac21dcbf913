import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Literal

import pytest
from msgspec import Raw

from raftstore.config.fields import Spec, TargetedField, schema_of
from raftstore.config.types.rule_schemas import FLAG_WITHOUT_RULES
from raftstore.editing.flags import FlagState
from raftstore.editing.stale import staleness
from raftstore.model.flags.edits import FlagEdit
from raftstore.model.schemas import KeySchema

ROLLOUT = {
    "enabled": True,
    "rules": [
        {"when": {"country": ["DE"]}, "percent": 10, "value": True},
        {"when": {"staff": [True]}, "value": True},
    ],
    "otherwise": False,
}


def schema(kind=bool, default=False, **options):
    return schema_of(TargetedField(Spec, "", "x", kind, Spec(default, **options), is_flag=kind is bool))


@pytest.fixture
def key(store, prefix):
    store.set_schema(f"{prefix}/new", schema())
    return f"{prefix}/new"


def test_a_flag_is_shown_in_words_and_turned_off_in_two_clicks_keeping_its_rules(admin, store, key):
    store.put(key, ROLLOUT)
    store.schedule(key, True, datetime.now(UTC) + timedelta(days=1))
    page = admin.open("flag/", q=key)
    assert "On for 10% in DE, and all staff" in page

    page.follow(f"Turn off {key}").press("Turn off")

    assert store.get(key).value == ROLLOUT | {"enabled": False}
    page = admin.open("flag/", q=key)
    assert "Off, with its rules kept" in page
    page.follow("schedule paused").follow("Resume").press("Resume")
    assert [item.status for item in store.scheduled(key)] == ["pending"]
    page.follow(f"Turn on {key}").press("Turn on")
    assert store.get(key).value == ROLLOUT


def test_a_flag_whose_readers_know_no_rules_gets_none(admin, store, key):
    store.set_schema(key, FLAG_WITHOUT_RULES | {"x-raftstore-flag": True})
    store.put(key, {"percent": 5})

    assert "On for 5% of users" in admin.open("history/", key=key)
    assert "k0-percent" in admin.open("flag/change/", key=key).controls
    admin.open("flag/switch/", key=key).press("Turn off")
    assert store.get(key).value is False


def test_the_folder_and_the_flags_page_lead_to_the_same_editor(admin, store, key, prefix):
    store.put(key, {"users": [42], "percent": 5})
    folder = admin.open("key/", prefix=prefix)
    pages = [folder.follow("new"), folder.follow("Rules of new"), admin.open("flag/", q=key).follow(key)]
    assert len({page.url for page in pages}) == 1 and "k0-state" not in folder.controls

    pages[0].press("Review", r1_percent="50").press("Save")

    assert [rule.get("percent") for rule in store.get(key).value["rules"]] == [None, 50]


@pytest.mark.parametrize("timing", [{}, {"apply_at": "tomorrow 9:00"}])
def test_a_reviewed_percentage_does_not_undo_a_later_turn_off(admin, store, key, timing):
    store.put(key, ROLLOUT)
    review = admin.open("flag/change/", key=key).press("Review", r0_percent="50", **timing)
    store.put(key, False)

    assert "changed this while you were editing" in review.press("Schedule" if timing else "Save")
    assert store.get(key).value is False and list(store.scheduled(key)) == []


def test_a_split_is_typed_as_shares(admin, store, prefix):
    store.set_schema(key := f"{prefix}/side", schema(Literal["a", "b", "c"], "a"))
    page = admin.open("flag/change/", key=key).press("Add rule").press("Add rule").press("Add rule")
    shares = {"r0_percent": "33.1", "r1_percent": "33.2", "r1_value": '"b"', "r2_value": '"c"'}
    assert "add up to 116.3%" in page.press("Review", **shares, r2_percent="50")

    page.press("Review", **shares, r2_percent="the rest").press("Save")

    assert [rule["percent"] for rule in store.get(key).value["rules"]] == [33.1, 66.3, 100]
    fields = admin.open("flag/change/", key=key).fields("Review")
    assert [fields[f"r{slot}-percent"] for slot in range(3)] == ["33.1", "33.2", "rest"]


def test_a_proposed_switch_is_described_and_outlasts_other_changes(admin, store, key):
    store.put(key, ROLLOUT | {"enabled": False})
    store.protect(key)
    page = admin.open("flag/switch/", key=key, on=1)
    assert "The change: turn on." in page

    page.press("Ask for approval")
    store.unprotect(key)
    store.put(key, ROLLOUT | {"rules": ROLLOUT["rules"][:1]})

    assert [proposal.state for proposal in store.proposals(key)] == ["open"]
    store.put(key, False)
    assert [proposal.state for proposal in store.proposals(key)] == ["outdated"]


def test_a_step_from_the_editor_is_an_edit_that_can_be_paused(admin, store, key):
    store.put(key, ROLLOUT)
    at = f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%dT%H:%M}"

    editor = (
        admin.open("flag/change/", key=key).press("Review", r0_percent="50", apply_at=at).press("Schedule")
    )
    assert "Cancel that one first" in editor.press("Review", r0_percent="60", apply_at=at)
    editor = editor.follow("Pause").press("Pause")

    [step] = store.scheduled(key)
    assert (step.status, step.edit.percent, step.edit.when) == ("paused", 50, {"country": ["DE"]})
    assert (
        "turn on for 50% by id where country in DE" in editor
        and "Planned steps" in editor
        and editor.follow("Resume")
    )


def test_the_review_shows_the_clusters_warning_about_a_rule(admin, key):
    page = admin.open("flag/change/", key=key).press("Add rule")

    assert "matches nobody" in page.press("Review", r0_attribute0="staff", r0_values0="Yes")


def test_rules_are_built_from_rows_tried_and_saved(admin, store, key):
    page = admin.open("flag/change/", key=key).press("Add rule")
    page = page.press("Add rule", r0_attribute0="staff", r0_values0="true")
    page = page.press("Move up", r1_attribute0="country", r1_values0="DE", r1_percent="10")

    assert "This person gets On, from rule 2: all staff." in page.press("Try it", try_staff="true")
    assert "This person gets Off, because no rule matches." in page.press(
        "Try it", try_id="7", try_country="FR"
    )
    review = page.press("Review")
    assert "After this change: On for 10% in DE, and all staff." in review
    review.press("Back to editing").press("Review").press("Save")
    assert store.get(key).value == ROLLOUT
    history = admin.open("history/", key=key)
    assert "On for 10% in DE" in history and '"country"' in history.follow("Show the full change")
    assert "On for 10% in DE" in admin.open("key/", prefix=key.rpartition("/")[0])


def test_opening_and_saving_keeps_the_meaning_of_every_kind_of_rule(admin, store, prefix):
    store.set_schema(key := f"{prefix}/fee", schema(Decimal, Decimal(1)))
    when = {
        "name": ["a, b", ' "c" ', "", "<script>\r\n", "é"],
        "user_id": {"not_in": []},
        "seats": {">=": 5, "<": 7.5},
        "app": {"version>=": "2.1", "version<=": "3"},
        "city": {"in": ["Oslo"], "ignore_case": True},
        "ip": {"in_network": "192.0.2.0/24"},
        "joined": {"<": "2030-01-31"},
        "plan": {"exists": False},
        "email": {"ends_with": ["@a.test", "@b.test"], "contains": "+"},
    }
    rules = {"enabled": False, "rules": [{"when": when, "percent": 12.5, "by": "tenant", "value": "4.90"}]}
    store.put(key, rules | {"otherwise": "1"})

    admin.open("flag/change/", key=key).press("Review", else_value="2.50").press("Save")

    assert store.get(key).value == rules | {"otherwise": "2.50"}


def test_more_rules_than_django_takes_fields_are_edited_one_at_a_time(admin, store, key):
    rules = [{"when": {f"a{n}": [f"v{number}"] for n in range(4)}, "value": True} for number in range(100)]
    store.put(key, {"rules": rules})
    page = admin.open("flag/change/", key=key)
    assert "Everyone whose a0 is one of v99 and a1" in page and "Add rule" not in page.buttons

    page = page.press("Edit rule 100", r0_values0="first").press("Edit rule 50", r99_percent="101")
    assert "r49-percent" in page.controls and "r98-percent" not in page.controls
    refused = page.press("Review")
    assert "from 0% to 100%" in refused
    refused.press("Review", r99_percent="5").press("Back to editing").press("Review").press("Save")

    rules[0]["when"]["a0"], rules[99]["percent"] = ["first"], 5
    assert store.get(key).value["rules"] == rules


def test_a_folded_rule_with_a_mistake_is_opened(admin, store, key):
    store.put(key, {"rules": [{"percent": number} for number in range(60)]})
    page = admin.open("flag/change/", key=key).press("Edit rule 55", r49_percent="101")
    assert "r49-percent" not in page.controls

    assert page.press("Review").controls["r49-percent"]["aria-invalid"] == "true"
    assert "The form is incomplete" in page.press("Review", r49_folded="[")


def test_a_form_with_too_many_fields_is_refused_in_words(admin):
    reply = admin.http.post("flag/change/", data=dict.fromkeys(map(str, range(1001)), ""))

    assert (reply.status_code, "Go back" in reply.text) == (413, True)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({}, "Add a condition or a percentage"),
        ({"r0_percent": "101"}, "from 0% to 100%"),
        ({"r0_values0": "DE"}, "Enter the attribute"),
        ({"r0_attribute0": "country"}, "Enter a value"),
        ({"r0_attribute0": "seats", "r0_operator0": ">", "r0_values0": "many"}, "Enter a number"),
        ({"r0_attribute0": "app", "r0_operator0": "version<", "r0_values0": "new"}, "Enter one version"),
        ({"r0_percent": "5", "r0_value": "501"}, "at most 500"),
    ],
)
def test_a_mistake_is_named_and_what_was_typed_stays(admin, store, prefix, typed, message):
    store.set_schema(key := f"{prefix}/mb", schema(int, 10, max=500))

    page = admin.open("flag/change/", key=key).press("Add rule").press("Review", **typed)

    assert message in page
    assert all(page.fields("Review")[name.replace("_", "-")] == text for name, text in typed.items())


@pytest.mark.parametrize("when", ["editing", "reviewing"])
def test_a_second_editor_sees_the_conflict_and_keeps_their_rules(admin, store, key, when):
    page = admin.open("flag/change/", key=key).press("Add rule")
    review = page.press("Review", r0_percent="25")
    store.put(key, True)

    page = page.press("Review", r0_percent="25") if when == "editing" else review.press("Save")

    assert "changed this while you were editing" in page and store.get(key).value is True
    page = page.press("Try it").press("Review")
    assert "This has changed since you opened it" in page and "Save" not in page.buttons
    page.press("Review", replaces=page.controls["replaces"]["value"]).press("Save")
    assert store.get(key).value["rules"] == [{"percent": 25, "value": True}]


@pytest.mark.parametrize(
    ("value", "days", "marked"),
    [
        (True, 31, "on for everyone for 31 days"),
        (ROLLOUT | {"enabled": False}, 30, "off for everyone for 30 days"),
        (True, 29, None),
        (ROLLOUT, 400, None),
    ],
)
def test_a_flag_that_has_long_been_fully_on_or_off_is_marked(value, days, marked):
    at = datetime.now(UTC) - timedelta(days=days)
    item = SimpleNamespace(raw=Raw(json.dumps(value)), secret=False, updated_at=at)

    stale = staleness(FlagState("new", item, KeySchema(schema())), None)

    assert (stale and stale.detail) == marked


def test_a_split_is_described_by_its_shares(admin, store, prefix):
    store.set_schema(key := f"{prefix}/side", schema(Literal["a", "b", "c"], "a"))
    rules = [{"when": {"id": list(range(10_000))}, "value": "c"}, {"percent": 33, "value": "a"}]
    store.put(key, {"rules": [*rules, {"percent": 66, "value": "b"}], "otherwise": "c"})

    words = "c for everyone whose id is 0, 1 or 9,998 others; a for 33%; b for the next 33%; otherwise c"
    assert words in admin.open("flag/", q=key)


@pytest.mark.parametrize("typed", ["DE; AT", "DE\tAT"])
def test_values_with_another_separator_are_refused_unless_quoted(admin, store, key, typed):
    store.put(key, ROLLOUT)
    page = admin.open("flag/change/", key=key).press("Review", r0_values0=typed)
    assert "Separate the values with commas or line breaks" in page

    page.press("Review", r0_values0=f"SE,\t{json.dumps(typed)}").press("Save")
    admin.open("flag/change/", key=key).press("Review", r0_percent="20").press("Save")

    assert store.get(key).value["rules"][0]["when"] == {"country": ["SE", typed]}


def test_excluding_someone_in_the_editor_leaves_a_rollout_running_and_the_review_says_so(admin, store, key):
    store.put(key, {"rules": [{"when": {"tenant": ["acme"]}, "value": False}], "otherwise": False})
    store.start_canary(key, store.get(key).value | {"otherwise": True})

    review = admin.open("flag/change/", key=key).press("Review", r0_values0="acme, globex")
    assert "also applies to that value" in review
    review.press("Save")

    canary = store.canary(key)
    assert canary.state == "running"
    assert canary.value["rules"] == store.get(key).value["rules"]
    assert canary.value["rules"][0]["when"] == {"tenant": ["acme", "globex"]}


def test_the_review_says_that_a_new_percentage_leaves_an_inclusion_temporary(admin, store, key):
    store.put(key, {"rules": [{"percent": 5}]})
    store.edit_flag(key, FlagEdit("include", attribute="tenant", values=("trial",)), ttl=600)

    review = admin.open("flag/change/", key=key).press("Review", r1_percent="20")
    assert "also holds after that" in review
    review.press("Save")

    assert store.get(key).expires_at


def test_giving_a_flag_rules_is_no_change_of_type(admin, store, key):
    store.put(key, False)

    review = admin.open("flag/change/", key=key).press("Add rule").press("Review", r0_percent="20")

    assert "Adds a rule" in review and "The type changes" not in review
