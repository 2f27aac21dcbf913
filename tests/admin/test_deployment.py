import ssl

import httpx
import pytest
from django.core.management import call_command

from tests.admin.visitor import Visitor
from tests.cluster.harness import Cluster
from tests.cluster.test_runbook import make_certificate


def test_djangos_deployment_check_is_clean(capsys):
    call_command("check", "--deploy", "--fail-level", "DEBUG")

    assert "no issues" in capsys.readouterr().out


def test_a_node_with_tls_has_secure_cookies_and_its_label_on_the_page(tmp_path):
    make_certificate(tmp_path)
    tls = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    with Cluster(tmp_path) as cluster:
        [node] = cluster.form(1, "--label", "<b>staging").nodes
        node.stop()
        node.url, node.http = f"https://{node.listen}", httpx.Client(verify=tls, trust_env=False)
        addresses = ["--listen", node.listen, "--peer-listen", node.peer]
        node.start(*addresses, "--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem")
        visitor = Visitor(node.url, verify=tls)

        page = visitor.log_in(cluster.username, cluster.password)

    assert "raftstore · <b>staging Welcome" in page
    assert "Strict-Transport-Security" in page.response.headers
    assert [(cookie.secure, cluster.cluster_id in cookie.name) for cookie in visitor.http.cookies.jar] == [
        (True, True)
    ] * 2


class TlsEndingProxy(httpx.HTTPTransport):
    """Whatever a request's URL says, it goes to the node in plain HTTP, with its `Host` as it was."""

    def __init__(self, node):
        super().__init__()
        self._node = httpx.URL(node.url)

    def handle_request(self, request):
        url = self._node.copy_with(raw_path=request.url.raw_path)
        headers = [*request.headers.raw, (b"X-Forwarded-Proto", b"https")]
        return super().handle_request(
            httpx.Request(request.method, url, headers=headers, content=request.read())
        )


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("proxied")) as cluster:
        yield cluster.form(1, "--behind-proxy")


@pytest.fixture
def visitor(proxied):
    return Visitor("https://config.test", transport=TlsEndingProxy(proxied.nodes[0]))


def test_behind_a_proxy_a_browser_logs_in_at_the_proxys_address(proxied, visitor):
    page = visitor.log_in(proxied.username, proxied.password)

    assert "Welcome" in page
    assert page.response.url == "https://config.test/admin/"
    assert [cookie.secure for cookie in visitor.http.cookies.jar] == [True] * 2


def test_a_new_cluster_invites_a_first_key_and_a_compacted_one_says_what_is_gone(proxied, visitor):
    store = proxied.client()
    assert "Nothing has changed yet." in visitor.log_in(proxied.username, proxied.password)
    store.compact([store.put("k", n).revision for n in range(3)][-1])

    assert "before revision 3 was removed by a compaction" in visitor.open("history/", revision=1)
    assert "compaction" in visitor.open("history/undo/", revision=1)
