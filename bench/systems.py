"""Three nodes of raftstore or of etcd behind one face, so that a measurement is written once for both."""

import base64
import json
import os
import platform
import secrets
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from typing import NamedTuple

import httpx

from tests.cluster.harness import Cluster, Node, wait_until


class Request(NamedTuple):
    method: str
    path: str
    body: str = ""
    headers: dict = {}

    def encode(self):
        headers = {"Host": "bench", **self.headers} | (
            {"Content-Length": len(self.body)} if self.body else {}
        )
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"{self.method} {self.path} HTTP/1.1\r\n{lines}\r\n{self.body}".encode()

    def send(self, node):
        reply = node.http.request(self.method, node.url + self.path, content=self.body, headers=self.headers)
        return reply.raise_for_status().json()


class Ours(Cluster):
    """A value is a JSON string of the same size as etcd's bytes."""

    def put(self, key, text, query="", **headers):
        return self.request("PUT", f"keys/{key}{query}", json.dumps({"value": text}), **headers)

    def get(self, key):
        return self.request("GET", f"keys/{key}")

    def watch(self, key):
        return self.request("GET", f"watch?prefix={key}")

    def on_the_wire(self, text):
        return text.encode()

    def read(self, node, key):
        return self.get(key).send(node)["value"]

    def revision(self):
        return self.request("GET", "keys?limit=1").send(self.leader())["revision"]

    def new_token(self, name, **rights):
        return self.request("POST", "tokens", json.dumps({"name": name, **rights})).send(self.leader())[
            "token"
        ]

    def term(self):
        return self.leader().status()["term"]

    def request(self, method, path, body="", **headers):
        return Request(method, f"/api/v1/{path}", body, {"Authorization": f"Bearer {self.token}", **headers})


class EtcdNode(Node):
    def start(self, wait=True):
        scheme = self.cluster.peer_scheme
        peers = ",".join(f"{node.name}={scheme}://{node.peer}" for node in self.cluster.nodes)
        options = {
            "name": self.name,
            "data-dir": self.data_dir,
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": f"{scheme}://{self.peer}",
            "initial-advertise-peer-urls": f"{scheme}://{self.peer}",
            "peer-auto-tls": scheme == "https",
            "initial-cluster": peers,
        }
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                [
                    *self.cluster.launcher,
                    "etcd",
                    *(f"--{name}={value}" for name, value in options.items()),
                    *self.cluster.serve_options,
                ],
                env=_ETCD_ENVIRONMENT,
                stdout=log,
                stderr=log,
            )

    def status(self):
        with suppress(httpx.HTTPError):
            found = self.cluster.request("maintenance/status").send(self)
            self.cluster.names[found["header"]["member_id"]] = self.name
            return found | {"leader": self.cluster.names.get(found.get("leader"))}

    def _authorize(self, request):
        return request


class Etcd(Cluster):
    """As it comes: without authentication or TLS, both of which raftstore has on."""

    peer_scheme, token = "http", ""

    def form(self, size=3):
        self.names = {}
        self.nodes = self._made = [EtcdNode(self, f"e{number}") for number in range(size)]
        for node in self.nodes:
            node.start()
        self.wait_until_healthy()
        return self

    def wait_until_healthy(self):
        def is_healthy():
            with suppress(httpx.HTTPError):
                return all(self.get("health").send(node) for node in self.nodes)

        wait_until(is_healthy, "etcd")

    def put(self, key, text):
        return self.request("kv/put", key=_base64(key), value=_base64(f'"{text}"'))

    def get(self, key):
        return self.request("kv/range", key=_base64(key))

    def watch(self, key):
        return self.request("watch", create_request={"key": _base64(key)})

    def on_the_wire(self, text):
        return _base64(f'"{text}"').encode()

    def read(self, node, key):
        return json.loads(base64.b64decode(self.get(key).send(node)["kvs"][0]["value"]))

    def revision(self):
        return int(self.get("health").send(self.leader())["header"]["revision"])

    def request(self, path, **body):
        headers = {"Authorization": self.token} if self.token else {}
        return Request("POST", f"/v3/{path}", json.dumps(body), headers)


class SecuredEtcd(Etcd):
    """With TLS between peers, and its cheapest authentication: a simple token of the root user."""

    peer_scheme = "https"

    def form(self, size=3):
        leader, password = super().form(size).leader(), secrets.token_hex()
        self.request("auth/user/add", name="root", password=password).send(leader)
        self.request("auth/role/add", name="root").send(leader)
        self.request("auth/user/grant", user="root", role="root").send(leader)
        self.request("auth/enable").send(leader)
        self.token = self.request("auth/authenticate", name="root", password=password).send(leader)["token"]
        self.wait_until_healthy()
        return self


_ETCD_ENVIRONMENT = os.environ | (
    {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() == "aarch64" else {}
)


def etcd_version():
    shown = subprocess.run(
        ["etcd", "--version"], env=_ETCD_ENVIRONMENT, capture_output=True, text=True
    ).stdout
    return shown.partition("Version: ")[2].split()[0]


@contextmanager
def running(system, size=3, options=(), env=None, launcher=()):
    with (
        tempfile.TemporaryDirectory(prefix="raftstore-bench-") as root,
        system(root, options, env) as cluster,
    ):
        cluster.launcher = launcher
        yield cluster.form(size)


def slow_fsync(delay_ms):
    """A launcher that delays the system call itself, and so does the same to Python and to Go."""
    calls = "fsync,fdatasync"
    quietly = ("--daemonize", "--follow-forks", "--seccomp-bpf", "--output=/dev/null")
    return "strace", *quietly, f"--trace={calls}", f"--inject={calls}:delay_exit={delay_ms}ms"


def _base64(text):
    return base64.b64encode(text.encode()).decode()
