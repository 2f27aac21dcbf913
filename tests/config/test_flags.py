import asyncio
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import AnonymousUser, User
from django.http import Http404, HttpResponse
from django.template import Context, RequestContext, Template, TemplateSyntaxError

from raftstore.config import Config, Flag, flag_required, status

ANN, BOB = User(pk=1, username="ann"), User(pk=2, username="bob", is_staff=True)


@pytest.fixture
def shop(prefix):
    class Shop(Config, prefix=prefix):
        new = Flag(default=False)
        other = Flag({"percent": 30})

    return Shop()


@pytest.fixture
def request_of(rf):
    def request_of(user):
        request = rf.get("/")
        request.user = user
        return request

    return request_of


def test_a_flag_follows_the_cluster_and_ignores_a_misspelt_rule(shop, write):
    flag = shop.new
    assert not flag and not flag.enabled_for(ANN)

    write(new=True)
    assert flag and flag.enabled_for(None)

    write(new={"users": ["ann"]})
    write(new={"procent": 100})
    assert not flag and flag.enabled_for(ANN) and not flag.enabled_for(BOB)
    assert "procent" in status().problems[flag.key]


def test_a_percentage_only_grows_and_differs_from_flag_to_flag():
    class Shop(Config, prefix="shop"):
        new = Flag()
        other = Flag({"percent": 30})

    def chosen(flag, percent):
        with Shop().override(new={"percent": percent}):
            return {number for number in range(5000) if flag.enabled_for(str(number))}

    none, few, more, everyone = (chosen(Shop.new, percent) for percent in (0, 0.5, 30, 100))

    assert set() == none < few < more < everyone == set(range(5000))
    assert len(more) == pytest.approx(1500, abs=100)
    assert len(more & chosen(Shop.other, 0)) == pytest.approx(450, abs=75)
    # The same in every process and release, or an upgrade would reshuffle each rollout.
    assert sorted(few)[:3] == [421, 581, 1097]


def test_someone_is_the_same_as_a_user_a_request_or_an_id(shop, request_of):
    with shop.override(new={"percent": 50}):
        for pk in range(1, 30):
            user = User(pk=pk, username=f"u{pk}")
            assert len({shop.new.enabled_for(who) for who in (user, request_of(user), pk, str(pk))}) == 1


def test_a_rule_is_off_for_someone_with_no_id(shop, rf, request_of):
    with shop.override(new={"percent": 100, "users": ["", "None"], "groups": ["beta"], "staff": True}):
        for who in (
            None,
            "",
            AnonymousUser(),
            User(username="None"),
            request_of(AnonymousUser()),
            rf.get("/"),
        ):
            assert shop.new.enabled_for(who) is False


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"users": ["ann"]}, [True, False]),
        ({"users": [2]}, [False, True]),
        ({"users": ["2"]}, [False, True]),
        ({"staff": True}, [False, True]),
        ({"users": ["ann"], "staff": True}, [True, True]),
        ({}, [False, False]),
    ],
)
def test_named_users_and_staff(shop, rule, expected):
    with shop.override(new=rule):
        assert [shop.new.enabled_for(user) for user in (ANN, BOB)] == expected


def test_the_decorator_hides_sync_and_async_views(shop, request_of):
    async def async_view(request):
        return HttpResponse("new")

    guarded = flag_required(shop.new)(async_view)
    views = flag_required(shop.new)(lambda _: HttpResponse("new")), lambda r: asyncio.run(guarded(r))

    with shop.override(new={"staff": True}):
        for view in views:
            assert view(request_of(BOB)).content == b"new"
            with pytest.raises(Http404):
                view(request_of(ANN))


def test_the_tag_takes_a_key_or_a_flag_and_the_requests_user_or_another(shop, prefix, request_of):
    template = Template(
        "{% load raft_flags %}{% flag key as a %}{% flag shop.new other as b %}{{ a }} {{ b }}"
    )
    values = {"key": f"{prefix}/new", "shop": shop, "other": SimpleNamespace(pk=9)}

    with shop.override(new={"users": ["ann"]}):
        assert template.render(RequestContext(request_of(ANN), values)) == "True False"
        assert template.render(Context(values | {"other": ANN})) == "False True"
        with pytest.raises(TemplateSyntaxError, match="shop/typo"):
            template.render(Context(values | {"key": "shop/typo"}))
