"""The real OpenFeature SDK, with our provider and with the real OFREP provider."""

from types import SimpleNamespace

import httpx
import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from openfeature.event import ProviderEvent
from openfeature.provider import ProviderStatus

from raftstore.config import Config, Flag, Targeted
from raftstore.config.mirror.memory import memory
from raftstore.openfeature import RaftstoreProvider
from tests.cluster.harness import wait_until
from tests.config.openfeature_cases import publish_cases

DEFAULTS = {"boolean": False, "string": "?", "integer": -9, "float": -9.0, "object": {"?": 0}}


@pytest.fixture(params=["mirror", "ofrep"])
def provider(request, one_node):
    if request.param == "mirror":
        return RaftstoreProvider()
    provider = OFREPProvider(one_node.nodes[0].url, headers_factory=lambda: {"X-API-Key": one_node.token})
    provider.session.trust_env = False
    return provider


@pytest.fixture
def client_of():
    def client_of(provider):
        api.set_provider_and_wait(provider)
        return api.get_client()

    yield client_of
    api.shutdown()


@pytest.fixture
def shop(one_node, store, prefix):
    class Shop(Config, prefix=prefix):
        new = Flag({"rules": [{"when": {"country": ["DE"]}}]})
        word = Targeted("hello")
        size: int = 20

    one_node.manage_here("raft_config", "check", "--publish")
    return Shop()


@pytest.fixture
def ofrep(one_node, store, prefix):
    token = store.create_token(prefix, read=[prefix], secrets=True)
    options = {"base_url": one_node.nodes[0].url, "headers": {"Authorization": f"Bearer {token}"}}
    with httpx.Client(trust_env=False, **options) as http:
        yield lambda path="", **options: http.post(f"/ofrep/v1/evaluate/flags{path}", **options)


def test_a_provider_agrees_with_value_for(one_node, store, prefix, provider, client_of):
    cases, reasons = publish_cases(one_node, store, prefix, contexts=12), set()
    client = client_of(provider)

    for case in cases:
        get_details = getattr(client, f"get_{case.kind}_details")
        found = get_details(case.key, DEFAULTS[case.kind], EvaluationContext(case.id, case.attributes))
        assert (found.value, found.error_code) == (case.expected, None), (case, found)
        reasons.add(found.reason)

    assert reasons >= {"STATIC", "TARGETING_MATCH", "SPLIT"}
    assert ("DISABLED" in reasons) == isinstance(provider, RaftstoreProvider)


def test_a_provider_gives_the_callers_default_with_the_reason(shop, prefix, provider, client_of):
    client = client_of(provider)

    found = [client.get_integer_details(f"{prefix}/{name}", 5) for name in ("typo", "size", "word")]

    assert [each.error_code.value for each in found] == ["FLAG_NOT_FOUND", "FLAG_NOT_FOUND", "TYPE_MISMATCH"]
    assert {each.value for each in found} == {5}


def test_our_provider_signals_changes_and_staleness(
    shop, write, client_of, unreachable, follow, one_node, monkeypatch
):
    monkeypatch.setattr("raftstore.openfeature.POLL_S", 0.05)
    client, changed = client_of(RaftstoreProvider()), []
    client.add_handler(
        ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, lambda e: changed.append(e.flags_changed)
    )

    write(new=True, size=5)
    assert wait_until(lambda: changed) == [[shop.new.key]]

    with memory.lock:  # or the provider's thread could start a mirror half way through
        unreachable()
    wait_until(lambda: client.get_provider_status() == ProviderStatus.STALE)
    with memory.lock:
        follow(one_node)
    wait_until(lambda: client.get_provider_status() == ProviderStatus.READY)


def test_ofrep_shows_only_what_the_token_may_read_and_never_a_secret(shop, store, prefix, ofrep):
    hidden = [f"{prefix}/secret", f"{prefix}-other/new"]
    store.put(hidden[0], "hunter2", secret=True)
    for key in hidden:
        store.set_schema(key, {"x-raftstore-targeted": True, "default": "x"})

    assert [flag["key"] for flag in ofrep().json()["flags"]] == [shop.new.key, shop.word.key]
    assert {ofrep(f"/{key}").json()["errorCode"] for key in hidden} == {"FLAG_NOT_FOUND"}
    assert ofrep(headers={"Authorization": "Bearer rst_guess"}).status_code == 401


def test_ofrep_follows_secrecy_and_rights_after_it_has_listed_the_flags(shop, store, prefix, ofrep):
    def keys(**options):
        return [flag["key"] for flag in ofrep(**options).json()["flags"]]

    narrow = {"Authorization": f"Bearer {store.create_token(f'{prefix}-narrow', read=[shop.new.key])}"}
    store.set_schema(key := f"{prefix}/zone", {"x-raftstore-targeted": True, "default": "x"})
    assert keys() == [shop.new.key, shop.word.key, key]
    assert keys(headers=narrow) == [shop.new.key]

    store.put(key, "hunter2", secret=True)

    assert keys() == [shop.new.key, shop.word.key]


def test_the_bulk_etag_varies_with_the_context_and_the_rules(shop, ofrep, write):
    unchanged = {"If-None-Match": ofrep(json={"context": {"country": "DE"}}).headers["ETag"]}

    same = ofrep(json={"context": {"country": "DE"}}, headers=unchanged)
    assert same.status_code == 304 and "content-length" not in same.headers
    assert ofrep(json={"context": {"country": "AT"}}, headers=unchanged).status_code == 200
    write(word="bye")
    assert ofrep(json={"context": {"country": "DE"}}, headers=unchanged).status_code == 200


def test_ofrep_gives_the_same_answers_for_a_large_context(shop, ofrep):
    small = ofrep(json={"context": {"country": "DE"}}).json()
    large = ofrep(json={"context": {"country": "DE", "groups": [*map(str, range(1000))]}}).json()

    assert large == small
    assert [flag["value"] for flag in large["flags"]] == [True, "hello"]


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b'{"context": []}',
        b'{"context": {"targetingKey": [1]}}',
        b"\xff",
        b" " * 20_000,
        b'{"context": {"a": %b}}' % (b"[" * 900 + b"]" * 900),
    ],
    ids=range(6),
)
def test_ofrep_refuses_a_bad_context(shop, ofrep, body):
    reply = ofrep(f"/{shop.new.key}", content=body)

    assert (reply.status_code, reply.json()["errorCode"]) == (400, "INVALID_CONTEXT")


def test_one_unusable_key_does_not_spoil_the_others(shop, store, prefix, ofrep):
    store.set_schema(f"{prefix}/broken", {"x-raftstore-flag": True, "default": {"rules": 5}})

    assert [flag.get("errorCode") for flag in ofrep().json()["flags"]] == ["PARSE_ERROR", None, None]


def test_ofrep_always_sends_the_value_of_a_flag_that_is_off_and_never_null(shop, store, prefix, ofrep):
    store.put(shop.new.key, {"enabled": False, "rules": [{}]})
    store.set_schema(f"{prefix}/none", {"x-raftstore-targeted": True, "default": None})

    off, none, _ = ofrep().json()["flags"]

    assert (off["value"], off["reason"]) == (False, "STATIC")
    assert none.keys() == {"key", "reason", "variant"}


def test_a_nested_context_matches(shop, write, provider, client_of):
    write(new={"rules": [{"when": {"org.plan": "pro"}}]})

    context = EvaluationContext("1", {"org": {"plan": "pro"}})
    assert client_of(provider).get_boolean_value(shop.new.key, False, context)


def test_our_provider_watches_in_each_worker_of_uwsgi_and_not_in_the_loading_process(
    shop, client_of, monkeypatch
):
    started, process = [], SimpleNamespace(getpid=lambda: 1, is_loading=True)
    monkeypatch.setattr("raftstore.openfeature.os", process)
    monkeypatch.setattr("raftstore.openfeature.is_preloading", lambda: process.is_loading)
    monkeypatch.setattr(
        "raftstore.openfeature.run_in_background", lambda *_: started.append(process.getpid())
    )
    client = client_of(RaftstoreProvider())

    for pid in (1, 2, 2, 3):
        process.getpid, process.is_loading = (lambda pid=pid: pid), pid == 1
        client.get_boolean_value(shop.new.key, False)

    assert started == [2, 3]
