import pytest
from cryptography.hazmat.primitives import serialization

from raftstore.model.errors import Invalid
from raftstore.node.peers.addresses import check_certificate, make_addresses, split_address
from tests.cluster.test_runbook import make_certificate


@pytest.mark.parametrize(
    "address",
    [
        "8001",
        "host",
        ":8001",
        "host:0",
        "host:65536",
        "http://host:1",
        "::1:8001",
        "a:1/b",
        "me@host:1",
        "a b:1",
        "a..b:1",
        "[::1:1",
    ],
)
def test_what_is_not_host_and_port_is_refused(address):
    with pytest.raises(Invalid, match="Write HOST:PORT"):
        split_address(address)


def test_a_node_is_advertised_where_it_listens():
    addresses = make_addresses("[::1]:8001", "localhost:9001")

    assert (addresses.url, addresses.peer) == ("http://[::1]:8001", "localhost:9001")


def test_clear_text_stays_on_loopback_unless_a_proxy_ends_tls():
    with pytest.raises(Invalid, match="would cross the network in clear"):
        make_addresses("192.0.2.1:8001", "192.0.2.1:9001")

    assert make_addresses("192.0.2.1:8001", "192.0.2.1:9001", behind_proxy=True).behind_proxy


def test_a_wildcard_needs_an_address_to_advertise():
    with pytest.raises(Invalid, match="--advertise-url"):
        make_addresses("0.0.0.0:8001", "127.0.0.1:9001", behind_proxy=True)
    with pytest.raises(Invalid, match="--advertise-peer"):
        make_addresses("127.0.0.1:8001", "[::]:9001")


@pytest.mark.parametrize(
    "url",
    [
        "n1:8001",
        "ftp://n1",
        "https://n1/admin",
        "https://me@n1",
        "https://n1:port",
        "http://:1",
        "http://<b>",
    ],
)
def test_a_url_is_only_scheme_host_and_port(url):
    with pytest.raises(Invalid, match="not a node's URL"):
        make_addresses("127.0.0.1:8001", "127.0.0.1:9001", url)


def test_a_certificate_that_cannot_be_used_is_named(tmp_path):
    with pytest.raises(Invalid, match=r"cert\.pem"):
        make_addresses(
            "127.0.0.1:8001", "127.0.0.1:9001", tls_cert=str(tmp_path / "cert.pem"), tls_key="key.pem"
        )


def test_a_key_with_a_passphrase_is_named_as_such(tmp_path):
    make_certificate(tmp_path)
    key = serialization.load_pem_private_key((tmp_path / "key.pem").read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (tmp_path / "key.pem").write_bytes(key.private_bytes(*form, serialization.BestAvailableEncryption(b"x")))

    with pytest.raises(Invalid, match="protected by a passphrase"):
        check_certificate(str(tmp_path / "cert.pem"), str(tmp_path / "key.pem"))
