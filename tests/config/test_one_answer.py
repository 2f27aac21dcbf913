"""A person gets the same answer as a request, as a user and in a task, and no cache shares it."""

import asyncio
from copy import copy
from importlib import import_module
from itertools import count
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import AnonymousUser, User
from django.core import checks
from django.core.cache import cache
from django.core.cache.utils import make_template_fragment_key
from django.http import Http404, HttpResponse, StreamingHttpResponse
from django.middleware.cache import FetchFromCacheMiddleware, UpdateCacheMiddleware
from django.template import RequestContext, Template
from django.utils.asyncio import async_unsafe
from django.utils.functional import SimpleLazyObject
from django.views.decorators.cache import cache_page
from rest_framework.authentication import BaseAuthentication
from rest_framework.response import Response
from rest_framework.views import APIView

from raftstore.config import (
    Config,
    ConfigMiddleware,
    Context,
    Flag,
    Targeted,
    contexts,
    flag_required,
    pinned,
)
from raftstore.config.fields import schema_of
from raftstore.config.mirror.memory import memory
from raftstore.config.worker import worker
from raftstore.contrib.rest_framework import FlagRequired
from raftstore.model.canary_log import CanaryLog
from tests.cluster.harness import wait_until
from tests.config.declaring import declare

ANN, BOB = User(pk=1, username="ann", is_staff=True), User(pk=2, username="bob")
STAFF, ACME = ({"rules": [{"when": when}]} for when in ({"staff": True}, {"tenant": "acme"}))


def tenant_of(user):
    return {"tenant": async_unsafe(lambda: "acme" if user.pk == 1 else f"tenant{user.pk // 3}")}


class Header(BaseAuthentication):
    def authenticate(self, request):
        return {"ann": ANN, "bob": BOB}[request.headers["Authorization"]], None


class Api(APIView):
    authentication_classes, permission_classes = [Header], []

    def get(self, request):
        return Response()


@pytest.fixture
def shop(prefix, settings):
    class Shop(Config, prefix=prefix):
        new = Flag()
        billing = Flag(by="tenant", public=True)
        size = Targeted(1)
        banner: str = ""

    settings.ALLOWED_HOSTS = ["testserver"]
    settings.RAFTSTORE_USER_CONTEXT = tenant_of
    return Shop()


@pytest.fixture
def request_of(rf):
    def request_of(user, **options):
        request = rf.get("/", **options)
        request.user = SimpleLazyObject(async_unsafe(lambda: user))
        return request

    return request_of


def test_a_users_attributes_serve_requests_users_and_async_code(shop, request_of):
    async def in_async(who):
        return shop.new.enabled_for(who)

    with shop.override(new=ACME):
        for user, expected in ((ANN, True), (BOB, False), (AnonymousUser(), False)):
            assert shop.new.enabled_for(user) == shop.new.enabled_for(request_of(user)) == expected
            assert asyncio.run(in_async(request_of(user))) == expected


def test_a_request_follows_a_login(shop, request_of):
    with shop.override(new=ACME):
        request = request_of(AnonymousUser())
        assert not shop.new.enabled_for(request)
        request.user = ANN
        assert shop.new.enabled_for(request)


def test_a_function_that_raises_in_the_callers_context_is_logged_and_missing(shop, caplog):
    with shop.override(new={"rules": [{"when": {"plan": "pro"}, "value": False}, {"when": {"id": 7}}]}):
        assert shop.new.enabled_for(Context(7, plan=lambda: 1 / 0))
    assert "The attribute 'plan' cannot be loaded" in caplog.text


def test_a_dict_is_a_context(shop):
    with shop.override(new={"rules": [{"when": {"id": 7, "tenant": "acme"}}]}):
        assert shop.new.enabled_for({"id": "7", "tenant": "acme"})
        assert not shop.new.enabled_for({"id": "7"})


def test_a_user_without_a_request_lacks_its_attributes_and_the_log_says_so(
    shop, settings, request_of, caplog
):
    settings.RAFTSTORE_CONTEXT = lambda request: {"country": "DE"}
    contexts._warn_of_missing_request.cache_clear()
    page = ConfigMiddleware(lambda request: HttpResponse(shop.new.enabled_for(request.user)))

    with shop.override(new={"rules": [{"when": {"country": "DE"}}]}, billing=ACME):
        assert page(request_of(ANN)).content == b"True"
        assert not shop.billing.enabled_for(BOB)
        assert "without a request" not in caplog.text
        assert not shop.new.enabled_for(ANN)
    assert "'country', which is missing for a user without a request" in caplog.text


@pytest.mark.parametrize("option", ["RAFTSTORE_CONTEXT", "RAFTSTORE_USER_CONTEXT"])
@pytest.mark.parametrize(
    "broken", [lambda who: who.profile, lambda who: {"plan": lambda: who.profile}, lambda who: "profile"]
)
def test_an_attribute_that_raises_is_logged_and_missing(shop, settings, request_of, caplog, option, broken):
    setattr(settings, option, broken)

    with shop.override(size={"rules": [{"when": {"plan": {"not_in": []}}, "value": 2}], "otherwise": 1}):
        assert shop.size.value_for(request_of(ANN)) == 1
    assert caplog.text.count("AttributeError") == 1


@pytest.mark.parametrize(
    "who",
    [
        lambda r: r,
        lambda r: r.user,
        lambda r: r.user.pk,
        lambda r: Context(r.user.pk),
        lambda r: {"id": r.user.pk},
    ],
)
def test_a_page_is_private_however_the_person_is_passed(shop, request_of, who):
    def view(request):
        headers = {"Cache-Control": "public", "Surrogate-Control": "max-age=60"}
        return HttpResponse(shop.new.enabled_for(who(request)), headers=headers)

    cache.clear()
    page = ConfigMiddleware(cache_page(60)(view))
    with shop.override(new={"rules": [{"when": {"id": 1}}]}):
        first, second = page(request_of(ANN)), page(request_of(BOB))

    assert (first.content, second.content) == (b"True", b"False")
    assert (first["Cache-Control"], first.get("Surrogate-Control")) == ("private", None)


def test_a_streamed_body_is_private_if_it_could_depend_on_the_person(shop, store, write, prefix, request_of):
    def view(request):
        body = (str(shop.new.enabled_for(request)) for _ in "x")
        return StreamingHttpResponse(body, headers={"Cache-Control": "public"})

    def visit():
        response = ConfigMiddleware(view)(request_of(ANN))
        return response["Cache-Control"], b"".join(response)

    write(new=STAFF)
    assert visit() == visit() == ("private", b"True")  # the first comes before the values are loaded
    with shop.override(new=True):
        assert visit() == ("public", b"True")
    write(new=False)
    assert visit() == ("public", b"False")
    store.start_canary(shop.new.key, True, percent=50, seconds=30)
    wait_until(lambda: memory.canaries and memory.known_canaries)
    assert visit()[0] == "private"


def test_a_percentage_in_code_is_split_as_the_flag_declares(shop):
    with shop.override(billing={"rules": [{"percent": 50}]}):
        assert len({shop.billing.enabled_for(Context(pk, tenant="acme")) for pk in range(40)}) == 1


def test_only_a_fragment_that_depends_on_nobody_is_cached(shop, request_of):
    template = Template(
        "{% load cache raft_flags %}{% flag shop.new %} "
        "{% cache 60 same %}{{ request.user.pk }}{% endcache %} "
        "{% cache 60 outer %}{% cache 60 inner %}<{% flag shop.new %}>{% endcache %}{% endcache %}"
    )
    page = ConfigMiddleware(
        lambda request: HttpResponse(template.render(RequestContext(request, {"shop": shop})))
    )
    cache.clear()

    with shop.override(new=STAFF):
        assert [page(request_of(user)).text for user in (ANN, BOB)] == ["True 1 <True>", "False 1 <False>"]


def in_a_fragment(render):
    template = Template("{% load cache %}{% cache 60 part %}{{ render }}{% endcache %}")
    return ConfigMiddleware(
        lambda request: HttpResponse(
            template.render(RequestContext(request, {"render": lambda: render(request).text}))
        )
    )


CACHES = {
    "view": lambda view: ConfigMiddleware(cache_page(60)(view)),
    "site": lambda view: ConfigMiddleware(UpdateCacheMiddleware(FetchFromCacheMiddleware(view))),
    "outside": lambda view: UpdateCacheMiddleware(ConfigMiddleware(FetchFromCacheMiddleware(view))),
    "fragment": in_a_fragment,
}


@pytest.mark.parametrize("cached", CACHES.values(), ids=CACHES)
def test_what_is_cached_lasts_until_a_flag_changes(shop, store, write, request_of, cached):
    def visit(user=BOB):
        return page(request_of(user)).text

    cache.clear()
    renderings = count(1)
    page = cached(lambda request: HttpResponse(f"{shop.new.enabled_for(request)} {next(renderings)}"))
    write(new=True)
    assert visit() == "True 1"

    write(banner="Sale")
    worker.reset()  # as after a restart
    assert visit() == "True 1"

    write(new=False)
    assert visit() == visit() == "False 2"
    with shop.override(new=True):
        assert visit() == "True 3"
    write(new=STAFF)
    assert [visit(ANN), visit(BOB)] == ["True 4", "False 5"]

    write(new=False)
    assert visit() == "False 6"
    store.start_canary(shop.new.key, True, percent=50, seconds=30)
    wait_until(lambda: any(visit(User(pk=pk)).startswith("True") for pk in range(1, 30)))


@pytest.mark.parametrize("cached", CACHES.values(), ids=CACHES)
def test_a_plain_setting_is_also_tried_on_what_was_cached(shop, store, prefix, write, request_of, cached):
    cache.clear()
    page = cached(lambda request: HttpResponse(shop.banner))
    write(banner="Old")
    assert page(request_of(BOB)).text == "Old"

    store.start_canary(f"{prefix}/banner", "New", percent=50, seconds=30)

    wait_until(lambda: {page(request_of(User(pk=pk))).text for pk in range(1, 40)} == {"Old", "New"})


@pytest.mark.parametrize("cached", CACHES.values(), ids=CACHES)
def test_what_was_rendered_while_a_flag_changed_is_not_served_again(shop, store, write, request_of, cached):
    def view(request):
        if is_on := shop.new.enabled_for(request):
            revision = store.put(shop.new.key, False).revision
            wait_until(lambda: memory.revision >= revision)
        return HttpResponse(str(is_on))

    cache.clear()
    write(new=True)

    assert [cached(view)(request_of(BOB)).text for _ in range(2)] == ["True", "False"]


@pytest.mark.parametrize("cached", CACHES.values(), ids=CACHES)
def test_a_build_with_a_new_flag_shares_what_is_cached(shop, write, prefix, request_of, cached):
    cache.clear()
    renderings = count(1)
    page = cached(lambda request: HttpResponse(f"{shop.new.enabled_for(request)} {next(renderings)}"))
    write(new=True)
    assert page(request_of(BOB)).text == "True 1"

    class Later(Config, prefix=prefix):
        added = Flag()

    assert not Later().added
    assert page(request_of(BOB)).text == "True 1"
    write(added=True)
    assert page(request_of(BOB)).text == "True 2"


@pytest.mark.parametrize("cached", CACHES.values(), ids=CACHES)
def test_pages_are_cached_while_an_outage_suspends_a_canary(shop, store, request_of, monkeypatch, cached):
    cache.clear()
    renderings = count(1)
    page = cached(lambda request: HttpResponse(f"{shop.new.enabled_for(request)} {next(renderings)}"))
    assert not shop.new
    store.start_canary(shop.new.key, True, percent=50, seconds=30)
    wait_until(lambda: memory.canaries)
    monkeypatch.setattr(CanaryLog, "is_leased", lambda *_: False)

    assert page(request_of(BOB)).text == page(request_of(BOB)).text == "False 1"


def test_a_new_process_finds_its_flags_before_it_judges_a_cached_page(
    write, prefix, request_of, settings, monkeypatch, tmp_path
):
    (tmp_path / prefix).mkdir()
    (tmp_path / prefix / "config.py").write_text(
        f"from raftstore.config import *\nclass Shop(Config, prefix={prefix!r}): new = Flag()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    settings.ALLOWED_HOSTS, settings.INSTALLED_APPS = ["testserver"], [*settings.INSTALLED_APPS, prefix]
    cache.clear()
    renderings = count(1)
    page = CACHES["site"](
        lambda request: HttpResponse(
            f"{bool(import_module(f'{prefix}.config').Shop().new)} {next(renderings)}"
        )
    )
    write(new=True)

    assert page(request_of(BOB)).text == page(request_of(BOB)).text == "True 1"


@pytest.mark.parametrize("cached", CACHES.values(), ids=CACHES)
def test_a_cache_does_not_wait_for_the_cluster_if_there_are_no_flags(
    store, prefix, request_of, settings, cached
):
    settings.ALLOWED_HOSTS, settings.INSTALLED_APPS = ["testserver"], []
    declare(prefix, "size")

    cached(lambda request: HttpResponse())(request_of(BOB))

    assert not (worker.feed and worker.feed.awaited_at)


def test_a_copy_of_a_request_is_as_personal_as_the_original(shop, request_of):
    cache.clear()
    view = cache_page(60)(lambda request: HttpResponse(shop.new.enabled_for(request.user)))
    page = ConfigMiddleware(lambda request: view(copy(request)))

    with shop.override(new=STAFF):
        assert [page(request_of(user)).text for user in (ANN, BOB)] == ["True", "False"]


def test_a_fragment_can_still_be_deleted_by_its_key(shop, request_of):
    cache.clear()
    renderings = count(1)
    page = in_a_fragment(lambda request: HttpResponse(str(next(renderings))))
    assert page(request_of(BOB)).text == page(request_of(BOB)).text == "1"

    cache.delete(make_template_fragment_key("part"))

    assert page(request_of(BOB)).text == "2"


def test_the_page_cache_is_safe_without_the_middleware(shop, request_of):
    cache.clear()
    page = cache_page(60)(lambda request: HttpResponse(shop.new.enabled_for(request)))

    with shop.override(new=STAFF):
        assert [page(request_of(user)).content for user in (ANN, AnonymousUser())] == [b"True", b"False"]


def test_a_decorator_above_an_api_view_sees_the_user_that_the_view_will(shop, rf, settings):
    settings.RAFTSTORE_CONTEXT = lambda request: {"name": request.user.username}
    view = flag_required(shop.new)(Api.as_view())

    for rules in (STAFF, ACME, {"rules": [{"when": {"name": "ann"}}]}):
        with shop.override(new=rules):
            assert view(rf.get("/", headers={"Authorization": "ann"})).status_code == 200
            with pytest.raises(Http404):
                view(rf.get("/", headers={"Authorization": "bob"}))


def test_a_flag_is_a_permission_that_can_be_combined(shop, rf):
    def statuses(permission):
        view = Api.as_view(permission_classes=[permission])
        return [view(rf.get("/", headers={"Authorization": name})).status_code for name in ("ann", "bob")]

    with shop.override(new=STAFF):
        assert statuses(FlagRequired(shop.new)) == [200, 403]
        assert statuses(~FlagRequired(shop.new)) == [403, 200]
    with pytest.raises(TypeError, match="takes a flag"):
        FlagRequired(shop.size)


def test_a_canary_gives_a_person_the_same_side_in_any_task_and_a_tenant_one_side(shop, store, request_of):
    assert not shop.new
    for flag in (shop.new, shop.billing):
        store.start_canary(flag.key, True, percent=50, seconds=30)
    wait_until(lambda: len(memory.canaries) == len(memory.known_canaries) == 2)
    users = [User(pk=pk) for pk in range(3, 93)]

    for flag in (shop.new, shop.billing):
        page = ConfigMiddleware(lambda request, flag=flag: HttpResponse(flag.enabled_for(request)))
        with pinned():
            sides = [flag.enabled_for(user) for user in users]
        assert [page(request_of(user)).content == b"True" for user in users] == sides
        assert set(sides) == {True, False}
    assert sides[0::3] == sides[1::3] == sides[2::3]
    assert not pinned()(shop.billing.enabled_for)(SimpleNamespace(pk=5))


def test_the_rules_can_be_read_but_not_changed(shop, store):
    assert shop.size.rules == {"enabled": True, "rules": [], "otherwise": 1}
    with shop.override(new={"staff": True}):
        assert shop.new.rules["rules"] == [{"when": {"staff": [True]}, "value": True}]
        with pytest.raises(TypeError, match="read-only"):
            shop.new.rules["rules"].clear()
    with pytest.raises(AttributeError):
        shop.new.rules = {}


def test_the_schema_has_the_attributes_and_a_check_finds_a_split_by_another(shop, settings):
    assert "x-raftstore-attributes" not in schema_of(shop.new.field)
    settings.INSTALLED_APPS, settings.RAFTSTORE_ATTRIBUTES = [], ["plan", "country"]

    schema = schema_of(shop.billing.field)

    assert (schema["x-raftstore-attributes"], schema["x-raftstore-by"]) == (["country", "plan"], "tenant")
    assert "raftstore.W013" in [found.id for found in checks.run_checks(tags=["raftstore"])]
    settings.RAFTSTORE_ATTRIBUTES = [7]
    assert "raftstore.E005" in [found.id for found in checks.run_checks(tags=["raftstore"])]
