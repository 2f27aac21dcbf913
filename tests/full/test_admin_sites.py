"""The admin's flows wherever it is deployed, and with JavaScript off."""

import shutil
import ssl
from base64 import b64encode
from hashlib import sha256

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.admin.host import Host
from tests.admin.host_project import PASSWORD
from tests.browser.chromium import chromium
from tests.browser.flows import *  # noqa: F403
from tests.browser.flows import Site
from tests.cluster.harness import Cluster, free_port
from tests.cluster.test_runbook import make_certificate
from tests.full.test_nginx import listening, nginx_command

PROXY = """server {{
  listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
  location / {{
    proxy_pass {upstream};
    proxy_set_header Host $http_host;
    proxy_set_header X-Forwarded-Proto https;
    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
  }}
}}"""


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    make_certificate(folder := tmp_path_factory.mktemp("certificates"))
    return folder


@pytest.fixture(scope="module")
def browser(certificates):
    """It trusts the certificate. Chromium caches no page whose certificate it only tolerates."""
    key = x509.load_pem_x509_certificate((certificates / "cert.pem").read_bytes()).public_key()
    pin = b64encode(sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest())
    with chromium(f"--ignore-certificate-errors-spki-list={pin.decode()}") as browser:
        yield browser


@pytest.fixture(scope="module", params=["no JavaScript", "project", "TLS", "proxy"])
def site(request, tmp_path_factory, certificates):
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(certificates, folder, dirs_exist_ok=True)
    with Cluster(folder) as cluster:
        [node] = cluster.form(1, *["--behind-proxy"] * (request.param == "proxy")).nodes
        login = cluster.username, cluster.password
        match request.param:
            case "no JavaScript":
                yield Site(node.url, *login, cluster.client(), has_scripts=False)
            case "project":
                with Host(folder) as host:
                    host.set(RAFTSTORE_URL=node.url, RAFTSTORE_ADMIN_TOKEN=cluster.token)
                    yield Site(host.url, "root", PASSWORD, cluster.client(), is_node=False)
            case "TLS":
                node.stop()
                tls = ssl.create_default_context(cafile=folder / "ca.pem")
                node.url, node.http = f"https://{node.listen}", httpx.Client(verify=tls, trust_env=False)
                addresses = ["--listen", node.listen, "--peer-listen", node.peer]
                node.start(*addresses, "--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem")
                yield Site(node.url, *login, cluster.client(ca_file=str(folder / "ca.pem")))
            case "proxy":
                port = free_port()
                with listening(nginx_command(folder, PROXY.format(port=port, upstream=node.url)), port):
                    yield Site(f"https://127.0.0.1:{port}", *login, cluster.client())
