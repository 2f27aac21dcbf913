"""One person gets one answer, everywhere in the example portal."""

import json
import re
import subprocess
import sys
from contextlib import suppress
from uuid import uuid4

import httpx
import pytest

from tests.cluster.harness import Cluster, environment, free_port, wait_until
from tests.config.running import running
from tests.full.portal import PORTAL, Portal

# Each walk through the people makes 3,600 requests.
pytestmark = pytest.mark.timeout(600)
FLAG, PRICE = "portal/new_billing", "portal/seat_price"
RULES = {"rules": [{"when": {"staff": True}}, {"when": {"plan": "pro"}}, {"percent": 30, "by": "tenant"}]}
PAGES = [
    "view",
    "user",
    "template",
    "async",
    "async-template",
    "passed",
    "required-cached",
    "cached-required",
]
API = ["cached-api", "api-cached", "required-api", "api-required", "permission", "passed"]
MIDDLEWARE = {
    "config": "raftstore.config.ConfigMiddleware",
    "session": "django.contrib.sessions.middleware.SessionMiddleware",
    "auth": "django.contrib.auth.middleware.AuthenticationMiddleware",
    "reader": "orders.middleware",
    "store": "django.middleware.cache.UpdateCacheMiddleware",
    "fetch": "django.middleware.cache.FetchFromCacheMiddleware",
}
DEPLOYMENTS = {
    "gunicorn": "config store reader session auth fetch",
    "uvicorn": "store config session auth reader fetch",
}


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    with (
        Cluster(tmp_path_factory.mktemp("cluster")) as cluster,
        Portal(cluster.form(1), tmp_path_factory.mktemp("portal")) as portal,
        portal.worker(),
    ):
        yield portal


@pytest.fixture
def store(portal):
    with portal.cluster.client() as store:
        yield store


@pytest.fixture(scope="module", params=DEPLOYMENTS)
def http(request, portal):
    middleware = [MIDDLEWARE[name] for name in DEPLOYMENTS[request.param].split()]
    with portal.web(request.param, f"ROOT_URLCONF = 'orders'\nMIDDLEWARE = {middleware}") as http:
        yield http


def write(portal, http, store, values):
    revision = store.txn(values)
    wait_until(lambda: http.get("/health", params={"at": uuid4()}).json()["revision"] >= revision)
    portal.cache.flushdb()
    portal.query("DELETE FROM portal_invoice")


def answers(portal, http):
    """Each person's flag and price, after checking that every place agrees about them."""
    found = {}
    for person in portal.people:
        quote = http.get("/api/quote", headers=person.api).json()
        is_on, price = found[person.pk] = quote["new_billing"], quote["seat_price"]
        assert http.post("/api/invoices", headers=person.api).status_code == 202
        assert http.get("/flags/", headers=person.browser).json()[FLAG] == is_on
        assert http.get("/flags/", headers=person.api).json()[FLAG] == is_on
        urls = {f"/page/{name}": person.browser for name in PAGES} | {
            f"/drf/{name}": person.api for name in API
        }
        for url, headers in urls.items():
            response = http.get(url, headers=headers)
            assert response.text.strip('"') == f"{is_on} {price}" or not (is_on or response.is_success), url
            assert response.is_success == (is_on or not re.search("required|permission", url)), url
            assert "private" in response.headers["Cache-Control"], url
            assert "public" not in response.headers["Cache-Control"], url

    def invoices():
        rows = portal.query("SELECT requested_by_id, new_billing, seat_price FROM portal_invoice")
        return len(rows) == len(found) and {pk: (bool(is_on), f"{price:.2f}") for pk, is_on, price in rows}

    assert wait_until(invoices, "the tasks", 90) == found
    return found


def test_rules_give_each_person_one_answer(portal, http, store):
    write(portal, http, store, {FLAG: RULES, PRICE: "12.00"})

    found = answers(portal, http)

    assert all(found[person.pk][0] for person in portal.people if person.is_staff)
    assert 60 < sum(is_on for is_on, _ in found.values()) < 140
    assert "active" in http.get("/", headers=portal.people[0].browser).text
    assert "active" not in http.get("/").text


def test_canaries_give_each_person_and_each_tenant_one_answer(portal, http, store):
    def has_both(person):
        return http.get("/page/async", params={"at": uuid4()}, headers=person.browser).text == "True 15.00"

    write(portal, http, store, {FLAG: False, PRICE: "12.00"})
    for key, value in ((FLAG, True), (PRICE, "15.00")):
        store.start_canary(key, value, percent=50, seconds=600)
    try:
        wait_until(lambda: any(has_both(person) for person in portal.people))
        portal.cache.flushdb()  # of what was cached before the canaries arrived

        found = answers(portal, http)
    finally:
        store.end_canary(FLAG), store.end_canary(PRICE)

    assert len(set(found.values())) == 4
    assert len({(person.tenant, found[person.pk][0]) for person in portal.people}) == 40


def test_a_page_that_depends_on_nobody_is_cached(portal, http, store):
    write(portal, http, store, {FLAG: True, PRICE: "12.00"})

    def from_the_cache():
        http.get("/")
        page = http.get("/", headers=portal.people[1].browser)
        return "Age" in page.headers and page

    page = wait_until(from_the_cache, "earlier canaries to end in every worker")

    assert page.headers["Cache-Control"] == "max-age=60"
    assert {"Vary", "Set-Cookie"}.isdisjoint(map(str.title, page.headers))


def test_every_order_of_the_middleware_gives_the_same_answers(portal, store):
    store.txn({FLAG: RULES, PRICE: "12.00"})
    store.start_canary(PRICE, "15.00", percent=50, seconds=600)
    people = [(person.pk, person.browser, person.api) for person in portal.people]
    settings = "ROOT_URLCONF = 'orders'\nALLOWED_HOSTS = ['testserver']"
    try:
        printed = portal.python(
            "-m", "every_order", json.dumps(MIDDLEWARE), json.dumps(people), settings=settings
        )
    finally:
        store.end_canary(PRICE)

    found = json.loads(printed)
    assert (found["orders"], [len(each) for each in found["answers"]]) == (18, [1] * 200)
    assert len({answer for [answer] in found["answers"]}) == 4


def test_the_declarations_are_published_with_their_attributes(store):
    schema = store.get_schema(FLAG)

    assert (schema["x-raftstore-by"], schema["x-raftstore-attributes"]) == (
        "tenant",
        ["country", "plan", "tenant"],
    )


def test_one_command_starts_it_and_stops_it(tmp_path):
    port, cluster_port, redis_port = free_port(), free_port(), free_port()
    env = environment(
        PORTAL_REDIS_PORT=str(redis_port), HOME=str(tmp_path), DJANGO_SETTINGS_MODULE="portal.settings"
    )
    command = f"python {PORTAL / 'manage.py'} start --port {port} --cluster-port {cluster_port}"
    with (
        running(command, env, tmp_path) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as http,
    ):

        def is_up():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return http.get("/login")

        wait_until(is_up, "the portal", 150)
        form = {"username": "user1", "password": "portal", "csrfmiddlewaretoken": http.cookies["csrftoken"]}
        http.post("/login", data=form)
        command = [sys.executable, PORTAL / "manage.py", "raft_config", "set", FLAG, "true"]
        subprocess.run(command, env=env, cwd=tmp_path, check=True)
        wait_until(lambda: "new billing" in http.get("/dashboard").text)
        http.post("/api/invoices", headers={"X-CSRFToken": http.cookies["csrftoken"]}).raise_for_status()

        invoices = wait_until(lambda: http.get("/api/invoices").json(), "the task", 60)

        assert invoices == [{"new_billing": True, "seat_price": "12.00", "total": "60.00"}]
        process.terminate()
        assert process.wait(60) == 0
