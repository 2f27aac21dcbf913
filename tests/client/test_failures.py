import ipaddress
import json
import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from raftstore.client import Client, nodes, watching
from raftstore.model import errors, requests
from tests.cluster.harness import wait_until


def written(handler):
    handler.reply(200, {"key": "a", "revision": 7})


def refusal(kind, **facts):
    problem = kind("Because.", **facts).to_problem()
    return lambda handler: handler.reply(kind.status, problem, {"Content-Type": "application/problem+json"})


def hang_up(handler):
    handler.close_connection = True


def freeze(handler):
    handler.server.stopping.wait()


def proxy_error(status):
    return lambda handler: handler.reply(status, b"<h1>Proxy</h1>")


def events(*texts, after=0, cluster_id="one", then=hang_up):
    def step(handler):
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.send_header(requests.CLUSTER_HEADER, cluster_id)
        handler.send_header(requests.REVISION_HEADER, after)
        handler.end_headers()
        handler.wfile.write("".join(texts).encode())
        then(handler)

    return step


def change(revision):
    data = {"revision": revision, "changes": [{"key": "a", "op": "put", "value": revision}]}
    return f"id: {revision}\nevent: change\ndata: {json.dumps(data)}\n\n"


def progress(revision):
    return f'event: progress\ndata: {{"revision": {revision}, "cluster_id": "one"}}\n\n'


@pytest.fixture
def dead_url():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def no_pauses(monkeypatch):
    """The client's clock moves only by its pauses between attempts, and those take no time."""
    pauses = []
    monkeypatch.setattr(nodes, "time", SimpleNamespace(monotonic=lambda: sum(pauses), sleep=pauses.append))


def test_it_passes_dead_and_frozen_nodes_and_stays_with_the_live_one(scripted, dead_url, monkeypatch):
    monkeypatch.setattr(nodes, "FIRST_ATTEMPT_S", 0.2)
    frozen, live = scripted(freeze), scripted(written)
    with Client(f"{dead_url}, {frozen.url},{live.url}/", "token") as store:
        assert store.put("a", 1).revision == 7
        monkeypatch.undo()
        store.put("a", 1)

    assert (len(frozen.seen), len(live.seen)) == (1, 2)


def test_a_backup_is_not_asked_of_a_frozen_node(scripted, monkeypatch):
    monkeypatch.setattr(nodes, "FIRST_ATTEMPT_S", 0.2)
    frozen, live = scripted(freeze), scripted(lambda handler: handler.reply(200, b"data"))
    with Client([frozen.url, live.url], "token") as store, store.backup() as (size_bytes, chunks):
        assert (size_bytes, b"".join(chunks)) == (4, b"data")


@pytest.mark.usefixtures("no_pauses")
def test_every_attempt_at_one_write_carries_the_same_idempotency_key(scripted):
    refusals = map(refusal, (errors.Overloaded, errors.Unavailable, errors.OutcomeUnknown))
    server = scripted(*refusals, hang_up, proxy_error(502), written)
    with Client(server.url, "token") as store:
        store.put("a", 1)
        store.put("a", 1)

    *first, second = (headers["Idempotency-Key"] for _, headers, _ in server.seen)
    assert len(first) == 6 and len(set(first)) == 1 and second not in first


@pytest.mark.parametrize(
    ("script", "raised"),
    [
        ([refusal(errors.Unavailable)], errors.Unavailable),
        ([refusal(errors.Overloaded)], errors.Overloaded),
        ([refusal(errors.Internal)], errors.OutcomeUnknown),
        ([refusal(errors.Unavailable), refusal(errors.Forbidden)], errors.Forbidden),
        ([refusal(errors.OutcomeUnknown), refusal(errors.Unavailable)], errors.OutcomeUnknown),
        ([proxy_error(502), refusal(errors.Overloaded)], errors.OutcomeUnknown),
        ([hang_up, refusal(errors.Unauthenticated)], errors.OutcomeUnknown),
        ([hang_up, refusal(errors.QuotaExceeded)], errors.OutcomeUnknown),
        ([hang_up, proxy_error(403)], errors.OutcomeUnknown),
        ([hang_up, refusal(errors.Conflict)], errors.Conflict),
        ([proxy_error(301)], errors.StoreError),
        ([proxy_error(200)], errors.StoreError),
    ],
)
@pytest.mark.usefixtures("no_pauses")
def test_once_an_outcome_is_unknown_only_a_repeat_that_settles_it_says_otherwise(scripted, script, raised):
    with (
        Client(scripted(*script).url, "token", timeout=5) as store,
        pytest.raises(errors.StoreError) as caught,
    ):
        store.put("a", 1)

    assert type(caught.value) is raised


def test_a_read_or_a_write_that_reached_no_node_is_never_unknown(scripted, dead_url):
    with Client(scripted(hang_up).url, "token", timeout=0.1) as store, pytest.raises(errors.Unavailable):
        store.get("a")
    with Client(dead_url, "token", timeout=0.1) as store, pytest.raises(errors.Unavailable, match=dead_url):
        store.put("a", 1)


def test_a_token_whose_reply_was_lost_is_not_taken_for_a_name_in_use(scripted):
    server = scripted(hang_up, refusal(errors.Conflict))
    with Client(server.url, "token") as store, pytest.raises(errors.OutcomeUnknown, match="Revoke it"):
        store.create_token("ci")


def test_the_deadline_holds_against_a_reply_that_trickles_for_ever(scripted):
    def trickle(handler):
        handler.reply(200, b"", {"Content-Length": 10**6})
        while not handler.server.stopping.wait(0.01):
            handler.wfile.write(b" ")

    server = scripted(trickle)
    with Client(server.url, "token", timeout=0.2) as store, pytest.raises(errors.Unavailable):
        store.get("a")

    assert int(server.seen[0][1][requests.TIMEOUT_HEADER]) < 200


def test_a_key_that_a_url_would_change_is_never_sent(scripted):
    server = scripted(written)
    with Client(server.url, "token") as store:
        for key in ("a/../b", "a//b", "", "a\n", "\ud800"):
            with pytest.raises(errors.Invalid):
                store.put(key, 1)

    assert server.seen == []


@pytest.mark.parametrize(
    ("urls", "token"), [("", "t"), ("node:8001", "t"), ("http://u:hush@n", "t"), ("http://n", "a\nhush")]
)
def test_bad_options_are_refused_at_once_without_quoting_a_credential(urls, token):
    with pytest.raises(errors.Invalid) as caught:
        Client(urls, token)

    assert "hush" not in str(caught.value)


def test_proxy_variables_are_ignored(scripted, monkeypatch):
    proxy, server = scripted(written), scripted(written)
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    with Client(server.url, "token") as store:
        store.put("a", 1)

    assert (len(proxy.seen), len(server.seen)) == (0, 1)


def in_a_child(work):
    if not (pid := os.fork()):
        try:
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0


def test_a_forked_child_uses_connections_of_its_own(scripted):
    server = scripted(written)
    with Client(server.url, "token") as store:
        store.put("a", 1)
        in_a_child(lambda: store.put("a", 1) and not store.close())
        store.put("a", 1)

    before, child, after = (address for *_, address in server.seen)
    assert before == after != child


def test_a_forked_child_resumes_a_watch_on_its_own_connection(scripted):
    server = scripted(events(change(1), change(2), then=freeze), events(change(9), after=1))
    with Client(server.url, "token") as store, store.watch() as watch:
        next(watch)
        in_a_child(lambda: next(watch).revision == 9)

        assert next(watch).revision == 2


def test_a_private_ca_is_trusted_only_when_it_is_named(scripted, tmp_path, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=private")
    now, address = datetime.now(UTC), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, ca_file, key_file = serialization.Encoding.PEM, tmp_path / "ca.pem", tmp_path / "key.pem"
    ca_file.write_bytes(certificate.public_bytes(pem))
    key_file.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(ca_file, key_file)
    server = scripted(written, tls=tls)
    monkeypatch.delenv("RAFTSTORE_CA_FILE", raising=False)

    with (
        Client(server.url, "token", timeout=3600) as store,
        pytest.raises(errors.Unavailable, match="RAFTSTORE_CA_FILE"),
    ):
        store.put("a", 1)
    with (
        Client(server.url, "token", ca_file="absent.pem") as store,
        pytest.raises(errors.Invalid, match="absent"),
    ):
        store.put("a", 1)
    assert server.seen == []
    monkeypatch.setenv("RAFTSTORE_CA_FILE", str(ca_file))
    with Client(server.url, "token") as store:
        assert store.put("a", 1).revision == 7


def test_a_watch_resumes_on_the_next_node_after_the_last_whole_event(scripted, monkeypatch):
    monkeypatch.setattr(watching, "SILENCE_S", 0.5)
    first = scripted(events(change(1), progress(4), change(5)[:-9]), events(change(6), after=5))
    second = scripted(events(change(5), after=4, then=freeze))

    with Client([first.url, second.url], "token") as store, store.watch("a") as watch:
        assert [next(watch).changes[0].value for _ in range(3)] == [1, 5, 6]

    assert [second.seen[0][0][-7:], first.seen[1][0][-7:]] == ["after=4", "after=5"]


@pytest.mark.parametrize(
    ("second", "raised"),
    [
        (events(change(2), cluster_id="two"), errors.Compacted),
        (refusal(errors.Compacted), errors.Compacted),
        (refusal(errors.Unauthenticated), errors.Unauthenticated),
        (proxy_error(200), errors.StoreError),
    ],
)
def test_a_watch_that_cannot_go_on_without_a_gap_raises(scripted, second, raised):
    with Client(scripted(events(change(1)), second).url, "token") as store, store.watch() as watch:
        next(watch)
        with pytest.raises(raised):
            next(watch)


def test_a_watch_with_progress_reports_quiet_seconds_and_outages(scripted):
    server = scripted(events(progress(3)), refusal(errors.Unavailable))
    with Client(server.url, "token", timeout=0.5) as store, store.watch(progress=True) as watch:
        assert (next(watch).changes, watch.revision) == ([], 3)
        with pytest.raises(errors.Unavailable):
            next(watch)


def test_a_watch_with_progress_notices_a_proxy_that_passes_on_only_the_headers(scripted, monkeypatch):
    monkeypatch.setattr(watching, "SILENCE_S", 0.3)
    with Client(scripted(events(then=freeze)).url, "token", timeout=0.1) as store:
        watch = store.watch(progress=True)
        with pytest.raises(errors.Unavailable, match="proxy"):
            next(watch)


def test_a_watch_outlasts_an_outage_until_another_thread_closes_it(scripted):
    server = scripted(events(change(1)), refusal(errors.Unavailable))
    with Client(server.url, "token", timeout=0.3) as store, ThreadPoolExecutor() as pool:
        watch = store.watch()
        seen = pool.submit(list, watch)
        wait_until(lambda: len(server.seen) > 12, "more attempts than one deadline holds")

        watch.close()

        assert [event.revision for event in seen.result(30)] == [1]
