from tests.admin.visitor import Visitor
from tests.cluster.harness import Cluster, manage


def test_djangos_deployment_check_is_clean():
    assert "no issues" in manage("check", "--deploy", "--fail-level", "DEBUG").stdout


def test_behind_a_proxy_cookies_are_secure_and_the_label_is_on_the_page(tmp_path):
    with Cluster(tmp_path) as cluster:
        [node] = cluster.form(1, "--behind-proxy", "--label", "<b>staging").nodes

        reply = Visitor(node.url).http.get("../login/", headers={"X-Forwarded-Proto": "https"})

    assert "Secure" in reply.headers["Set-Cookie"]
    assert cluster.cluster_id in reply.headers["Set-Cookie"]
    assert "Strict-Transport-Security" in reply.headers
    assert "raftstore · &lt;b&gt;staging" in reply.text
