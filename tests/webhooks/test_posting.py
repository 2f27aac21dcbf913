"""One attempt, in this process, at receivers on loopback that misbehave."""

import asyncio
import base64
import socket
import ssl
import threading

import pytest

from raftstore.model.errors import Invalid, TooLarge
from raftstore.webhooks.posting import Destination, Poster
from tests.client.test_connecting import certificates  # noqa: F401
from tests.webhooks.receiver import DROP, HANG, Receiver


def post(url, timeout_s=30):
    async def attempt():
        async with Poster() as poster:
            return await poster.post(Destination.new(url), "msg_1", "webhook.test", b"{}", timeout_s)

    return asyncio.run(attempt())


@pytest.mark.parametrize(
    ("status", "is_delivered", "words"),
    [
        (200, True, "answered 200"),
        (299, True, "answered 299"),
        (500, False, "answered 500"),
        (307, False, "Redirects are not followed"),
        (DROP, False, "closed without a valid HTTP reply"),
        (HANG, False, "timed out|did not answer within 0.3 s"),
    ],
)
def test_only_a_2xx_is_a_delivery(status, is_delivered, words):
    with Receiver(status) as receiver, Receiver() as elsewhere:
        receiver.reply_headers = {"Location": elsewhere.url}

        record = post(receiver.url, 0.3 if status == HANG else 30).record

    assert (record.is_delivered, elsewhere.requests) == (is_delivered, [])
    assert any(each in record.describe() for each in words.split("|"))


def test_a_reply_whose_body_never_comes_is_still_a_delivery():
    with Receiver(200) as receiver:
        receiver.reply_headers = {"Content-Length": str(10**12)}

        assert post(receiver.url).record.is_delivered


@pytest.mark.parametrize(("header", "pause_s"), [("120", 120), ("soon", 0), ("-1", 0)])
def test_a_receiver_can_ask_for_a_pause(header, pause_s):
    with Receiver(429) as receiver:
        receiver.reply_headers = {"Retry-After": header}

        assert post(receiver.url).retry_after_s == pause_s


def test_a_password_a_query_and_other_scripts_in_the_url_reach_the_receiver():
    with Receiver() as receiver:
        post(receiver.url.replace("://", "://ann:p%40ss@") + "/é?token=a%2Fb#part")

    [request] = receiver.requests
    assert request.path == f"{receiver.path}/%C3%A9?token=a%2Fb"
    assert base64.b64decode(request.headers["Authorization"].removeprefix("Basic ")) == b"ann:p@ss"
    assert request.headers["Host"] == f"127.0.0.1:{receiver.server_port}"


def test_a_closed_port_is_named_as_the_cause():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))

        assert "refused" in post(f"http://127.0.0.1:{closed.getsockname()[1]}/").record.error


@pytest.mark.parametrize("hangs", [False, True])
def test_a_lookup_that_fails_or_hangs_is_given_up_without_naming_the_host(monkeypatch, hangs):
    ended = threading.Event()

    def resolve(host, *_, **__):
        if hangs:
            ended.wait()
        raise socket.gaierror(f"no {host}")

    monkeypatch.setattr(socket, "getaddrinfo", resolve)

    error = post(f"http://hidden-{int(hangs)}.invalid/", 0.5 if hangs else 30).record.error

    ended.set()
    assert "hidden" not in error
    assert "could not be resolved" in error or (hangs and "did not answer within" in error)


def test_a_certificate_is_checked_against_the_cas_that_the_node_is_given(certificates, monkeypatch):  # noqa: F811
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "node.pem", certificates / "node.key")
    with Receiver(tls=tls) as receiver:
        assert "not trusted" in post(receiver.url).record.error

        monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))

        assert post(receiver.url).record.is_delivered


@pytest.mark.parametrize(
    "url",
    [
        *("", "localhost/hidden", "ftp://localhost/hidden", "http:///hidden", "http://localhost:0/hidden"),
        *("http://localhost:99999/hidden", "http://localhost:x/hidden", "http://a..invalid/hidden"),
        *("http://localhost/hidden a", "http://localhost/hidden\r\nX:1", "http://[::1/hidden"),
        *("http://localhost/hidden\ud800", "http://localhost/" + "hidden" * 400),
    ],
    ids=lambda url: ascii(url[:40]),
)
def test_a_wrong_url_is_refused_without_being_quoted(url):
    with pytest.raises((Invalid, TooLarge), match="URL") as refusal:
        Destination.new(url)

    assert "hidden" not in str(refusal.value)
