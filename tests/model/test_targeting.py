import enum
from datetime import UTC, date, datetime, time
from hashlib import sha256
from types import SimpleNamespace
from uuid import UUID

import pytest
from django.utils.translation import gettext_lazy

from raftstore.model.errors import Invalid
from raftstore.model.flags.context import Context, warn_once
from raftstore.model.flags.evaluation import Decision, Targeting, _last_digest
from raftstore.model.flags.mistakes import mistakes_in
from raftstore.model.flags.rules import parse_stored
from raftstore.model.values import decode_value, encode_value

PEOPLE = range(2000)


class Plan(enum.Enum):
    PRO = "pro"


def compiled(value, *, is_flag=False):
    return Targeting(
        "shop/new", parse_stored(encode_value(value), is_flag=is_flag), decode_value, is_flag=is_flag
    )


def inside(value):
    flag = compiled(value, is_flag=True)
    return {number for number in PEOPLE if flag.evaluate(Context(number)).value}


@pytest.mark.parametrize(
    ("condition", "matching", "others"),
    [
        (["DE", "AT"], ["DE", ["FR", "AT"], gettext_lazy("DE")], ["de", "", [], {"DE": 1}]),
        ([42], [42, "42", 42.0], ["042", 42.5]),
        (["42", "pro", "2027-01-31"], [42, Plan.PRO, date(2027, 1, 31)], [True]),
        ([str(UUID(int=1))], [UUID(int=1)], [UUID(int=2)]),
        (True, [True], [False, 1]),
        ([], [], ["", []]),
        ({"not_in": ["DE"]}, ["AT", "", [], ["AT"]], ["DE", ["AT", "DE"]]),
        ({"starts_with": ["a", "4"]}, ["ab", 42, ["x", "ab"]], ["ba"]),
        ({"ends_with": "@example.com"}, ["ann@example.com"], ["ann@example.com.evil.test"]),
        ({"contains": "beta"}, ["a beta tester", ["beta"]], ["bet", ["no-beta"]]),
        ({">": 5, "<=": 7.5}, [6, "6", 7.5, [1, 6]], [5, 8, "many", "nan", True]),
        ({">=": 2**53 + 1}, [2**53 + 1], [2**53]),
        ({"<": 0}, [-0.5, "-1e3"], [0]),
        ({"version>=": "2.1"}, ["2.1", "2.1.0", "v2.10", "2.1+7", 3], ["2.0.9", "2.1.0-rc.1", "new", ""]),
        ({"version<": "2.1.0-rc.10"}, ["2.0", "2.1-rc.9", "2.1-beta"], ["2.1-rc.10", "2.1", "new"]),
        ({">": 5, "<": 10}, [[1, 7]], [[1, 20]]),
        ({"version>=": "2.9"}, ["2.10.0rc1", "V2.10", "2.9.post1"], ["2.9rc1", "2.9.dev3"]),
        ({"version>": "2.1rc9", "version<=": "2.1"}, ["2.1rc10", "2.1.0"], ["2.1-rc.9", "2.1b20", "2.1.1"]),
        ({"version=": "2.1"}, ["v2.1.0", "2.1+7"], ["2.1.1", "2.1rc1"]),
        (["Malm\u00f6"], ["Malmo\u0308", ["Malmo\u0308"]], ["Malmo", "malm\u00f6"]),
        ({"ends_with": "o\u0308"}, ["Malm\u00f6"], ["Malmo"]),
        ({"in": ["Stra\u00dfe"], "ignore_case": True}, ["STRASSE", ["x", "strasse"]], ["strase"]),
        ({"not_in": ["de"], "ignore_case": True}, ["AT", []], ["DE", ["De"], {"a": 1}]),
        ({"exists": True}, ["", 0, {"a": 1}], []),
        ({"<=": "2027-01-31"}, [date(2027, 1, 31), "2027-01-31T23:59:00+01:00"], ["2027-02-01", 20270101]),
        (
            {">": "2027-01-31T12:00:00+01:00"},
            [datetime(2027, 1, 31, 12, tzinfo=UTC)],
            ["2027-01-31", "12:00"],
        ),
        (
            {">=": "09:00", "<": "17:00"},
            [time(9), "2027-01-31T18:00+02:00"],
            ["17:00", "0001-01-01T00:00+01:00"],
        ),
        (
            {"in_network": ["192.0.2.0/24", "2001:db8::/32"]},
            ["192.0.2.7", "::ffff:192.0.2.7", "2001:DB8::1"],
            ["192.0.3.1", "nowhere", ""],
        ),
    ],
    ids=str,
)
def test_conditions(condition, matching, others):
    flag = compiled({"rules": [{"when": {"x": condition}}]}, is_flag=True)

    found = [x for x in (*matching, *others, None) if flag.evaluate(Context(x=x)).value]

    assert found == matching
    assert not flag.evaluate(Context("42")).value


@pytest.mark.parametrize("percent", [0, 1e-9, 0.1, 33.3, 50, 99.999999999])
def test_a_percentage_ends_exactly_at_the_last_place_below_it(percent):
    last = _last_digest(percent)
    places = int.from_bytes(last[:4]) + 1 if last else 0

    assert (places - 1) * 100 / 2**32 < percent <= places * 100 / 2**32
    assert last[4:] == b"\xff" * (28 if last else 0)


def test_the_first_rule_whose_conditions_all_hold_gives_the_value():
    rules = [{"when": {"a": [1], "b": [1]}, "value": "both"}, {"when": {"a": [1]}, "value": None}]
    layout = compiled({"rules": rules, "otherwise": "neither"})

    assert layout.evaluate(Context(a=1, b=1)) == Decision("both", "TARGETING_MATCH", 1)
    assert layout.evaluate(Context(a=1, b=2)) == Decision(None, "TARGETING_MATCH", 2)
    assert layout.evaluate(Context(b=1)) == Decision("neither", "DEFAULT", None)


def test_rules_that_are_not_enabled_give_otherwise_but_a_flag_gives_false():
    stored = {"enabled": False, "rules": [{"value": True}], "otherwise": True}

    assert compiled(stored).evaluate(Context()) == Decision(True, "DISABLED", None)
    assert compiled(stored, is_flag=True).evaluate(Context()) == Decision(False, "DISABLED", None)


def test_percentages_split_by_the_hash_of_the_first_release():
    def place(number):
        return int.from_bytes(sha256(b"shop/new\0%d" % number).digest()[:4]) * 100 / 2**32

    rules = [{"percent": 33, "value": "a"}, {"percent": 66, "value": "b"}]
    split = compiled({"rules": rules, "otherwise": "c"})

    expected = ["a" if place(n) < 33 else "b" if place(n) < 66 else "c" for n in PEOPLE]
    assert [split.evaluate(Context(number)).value for number in PEOPLE] == expected
    assert inside({"percent": 33}) == {number for number in PEOPLE if place(number) < 33}


def test_only_a_full_percentage_matches_someone_without_an_id():
    for percent, expected in ((99.99, False), (100, True)):
        assert (
            compiled({"rules": [{"percent": percent}]}, is_flag=True).evaluate(Context("")).value is expected
        )


def test_a_percentage_by_tenant_moves_all_its_people_together():
    flag = compiled({"rules": [{"percent": 50, "by": "tenant"}]}, is_flag=True)

    answers = [{flag.evaluate(Context(n, tenant=tenant)).value for n in range(9)} for tenant in range(40)]

    assert {tuple(found) for found in answers} == {(True,), (False,)}


def test_an_attribute_is_worked_out_once_and_only_if_a_rule_gets_to_it():
    asked = []
    rules = [{"when": {"groups": ["beta"], "country": ["DE"]}}, *[{"when": {"plan": ["pro"]}}] * 2]
    context = Context(country="AT", groups=lambda: asked.append("groups"), plan=lambda: asked.append("plan"))

    compiled({"rules": rules}, is_flag=True).evaluate(context)

    assert asked == ["plan"]


def test_a_number_in_the_short_form_names_an_id_and_never_a_user_name():
    flag = compiled({"users": [42]}, is_flag=True)

    assert flag.evaluate(Context("42")).value
    assert not flag.evaluate(Context("7", username="42")).value


@pytest.mark.parametrize(
    "rule",
    [
        {"percent": 101},
        *(
            {"when": {"a": bad}}
            for bad in (
                {"near": 1},
                {"<": "x"},
                {"<": "2027-02-30"},
                {"in_network": "x"},
                {"ignore_case": True},
            )
        ),
    ],
)
def test_rules_that_no_schema_checked_are_refused_with_a_reason(rule):
    with pytest.raises(Invalid, match=r"[Rr]ule"):
        compiled({"rules": [rule]}, is_flag=True)


def test_only_a_missing_attribute_meets_exists_false():
    flag = compiled({"rules": [{"when": {"x": {"exists": False}}}]}, is_flag=True)

    assert [flag.evaluate(Context(x=x)).value for x in (None, "", [])] == [True, False, False]


def test_a_dotted_name_reaches_into_a_nested_attribute_unless_one_has_that_name():
    context = Context.of(None, {"org": lambda: {"plan": {"tier": "pro"}, "id": 7}, "org.id": 8, "flat": "x"})

    assert [context.get(name) for name in ("org.plan.tier", "org.id", "org.no.such", "flat.x")] == [
        "pro",
        "8",
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("when", "given", "logged"),
    [
        ({"x.plan": "pro"}, SimpleNamespace(pk=1, plan="pro"), "'x' is not a dict"),
        ({"x.plan": "pro"}, {"plan": "free"}, None),
        ({"x.plan": "pro"}, None, None),
        ({"x": {">": 2026}}, datetime(2027, 1, 31, tzinfo=UTC), "a date with the number 2026"),
        ({"x": {">": 2026}}, "many", None),
    ],
)
def test_a_rule_that_cannot_fit_its_attribute_is_logged_once(caplog, when, given, logged):
    warn_once.cache_clear()
    flag = compiled({"rules": [{"when": when}]}, is_flag=True)

    assert not any(flag.evaluate(Context(x=given)).value for _ in range(2))
    assert [logged in message for message in caplog.messages] == ([True] if logged else [])


@pytest.mark.parametrize(
    ("rules", "mistake"),
    [
        ([{"when": {"staff": "Yes"}}], "true or false"),
        ([{"when": {"staff": ["True"]}}], "true or false"),
        ([{"when": {"age": {">": 65, "<": 18}}}], "no value of 'age'"),
        ([{"when": {"age": {">": 5, "<=": 5}}}], "no value of 'age'"),
        ([{"when": {"app": {"version=": "2", "version>=": "3"}}}], "no value of 'app'"),
        ([{"when": {"a": []}}], "no value of 'a'"),
        ([{"when": {"a": {"exists": False, ">": 1}}}], "no value of 'a'"),
        ([{"when": {"ip": ["192.0.2.1", "10.0.0.0/8"]}}], "use 'in_network'"),
        ([{"when": {"email": {"not_in": ["*@example.com"]}}}], "'*@example.com' as plain text"),
        ([{"when": {"plan": "pro,free"}}], "use a list"),
        ([{"when": {"country": {"not_in": ["DE, AT"]}}}], "use a list"),
        ([{"when": {"joined": "2026-02-01"}}], "time of day"),
        ([{"when": {"email": {"contains": ""}}}], "part of every text"),
        ([{"when": {"email": {"ends_with": ["@example.com", ""]}}}], "part of every text"),
        ([{"when": {"a": ["", "Acme, Inc."], "b": {"starts_with": "2026-02-01", "contains": "a,b"}}}], None),
        ([{"when": {"seats": ">10"}}], "For a range"),
        ([{"when": {"app": {"version=": "2.x"}}}], "not a wildcard"),
        ([{"when": {"ip": {"in_network": "10.0.0.0/8"}, "a": ["*", "1/2", "<b>"]}}], None),
        ([{"percent": 5, "by": "groups"}], "split by a list"),
        ([{}, {"when": {"a": 1}}], "rule 2 is never reached"),
        ([{"percent": 33}, {"percent": 33}], "33 and 66"),
        ([{"when": {"a": [1, 2]}}, {"when": {"a": "2", "b": 1}, "percent": 5}], "rule 2 is never reached"),
        ([{"when": {"age": {">": 18}}}, {"when": {"age": {">=": 65}}}], "rule 2 is never reached"),
        ([{"when": {"age": {">": 18}}}, {"when": {"age": {">=": 18}}}], None),
        ([{"when": {"age": {">=": 5, "<=": 5}}}, {"when": {"age": {">=": 1}}}], None),
        ([{"percent": 33}, {"percent": 66}, {"percent": 10, "by": "tenant"}], None),
        ([{"when": {"a": 1, "b": 1}}, {"when": {"a": 1}}, {"when": {"staff": {"not_in": [False]}}}], None),
    ],
    ids=str,
)
def test_a_rule_that_decides_for_nobody_is_found(rules, mistake):
    found = list(mistakes_in(parse_stored(encode_value({"rules": rules}), is_flag=True).rules))

    assert [mistake in each for each in found] == ([True] if mistake else [])


@pytest.mark.parametrize(
    ("rule", "place"), [({"percent": 101}, "'percent' of rule 2"), ({"share": 1}, "rule 2")]
)
def test_rules_that_cannot_be_read_are_counted_from_one(rule, place):
    with pytest.raises(Invalid, match=f"in {place}.$"):
        parse_stored(encode_value({"rules": [{}, rule]}), is_flag=True)
