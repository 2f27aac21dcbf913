"""Real nodes in real processes on loopback, made and run with the same commands that operators use."""

import io
import itertools
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import httpx
from django.core.management import call_command

from raftstore.client import Client

ROOT = Path(__file__).parents[2]
# Below the ports that the kernel gives to outgoing connections, so that a stopped node finds its own free.
_ports = itertools.count(random.randrange(20_000))


def free_port():
    while True:
        port = 10_000 + next(_ports) % 20_000
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


def wait_until(condition, what="", timeout_s=30):
    """The condition's first true result."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(0.02)
    return result


def environment(**variables):
    """This process's, without any option that would point a command at another cluster."""
    return {
        name: value for name, value in os.environ.items() if not name.startswith("RAFTSTORE_")
    } | variables


def command_line(*args):
    return [sys.executable, str(ROOT / "manage.py"), *map(str, args)]


def manage(*args, env=None, check=True, **options):
    done = subprocess.run(
        command_line(*args),
        env=environment(**env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def _call(*args, **variables):
    """A command in this process, which saves the second that one takes to start."""
    with mock.patch.dict(os.environ, environment(**variables), clear=True):
        call_command(*map(str, args), stdout=(output := io.StringIO()))
    return output.getvalue()


class Node:
    def __init__(self, cluster, name, folder=None):
        self.cluster, self.name = cluster, name
        self.data_dir = cluster.root / (folder or name)
        self.log_path = self.data_dir.with_suffix(".log")
        self.listen, self.peer = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.listen}"
        self.process = None
        self.http = httpx.Client(
            base_url=f"{self.url}/api/v1/", auth=self._authorize, timeout=15, trust_env=False
        )

    def __repr__(self):
        return self.name

    @property
    def options(self):
        return [
            "--data-dir",
            self.data_dir,
            "--name",
            self.name,
            "--listen",
            self.listen,
            "--peer-listen",
            self.peer,
        ]

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def start(self, *args, env=None, wait=True):
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                command_line("raft_serve", "--data-dir", self.data_dir, *self.cluster.serve_options, *args),
                env=environment(**self.cluster.serve_env | (env or {})),
                stdout=log,
                stderr=log,
            )
        if wait:
            self.wait_until_up()
        return self

    def wait_until_up(self):
        def is_up():
            assert self.is_running, self.log
            with suppress(httpx.TransportError):
                return self.http.get(f"{self.url}/healthz").is_success

        wait_until(is_up, f"{self.name} to start", 120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """SIGTERM. Returns the exit code."""
        self.process.terminate()
        return self.process.wait(30)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def status(self):
        """The body of `GET cluster`, or None."""
        with suppress(httpx.TransportError):
            reply = self.http.get("cluster", timeout=3)
            return reply.json() if reply.is_success else None

    def client(self, token=None, **options):
        return self.cluster.client(token, nodes=[self], **options)

    def _authorize(self, request):
        request.headers.setdefault("Authorization", f"Bearer {self.cluster.token}")
        return request


class Cluster:
    """Use it as a context manager, which ends its processes."""

    def __init__(self, root, serve_options=(), serve_env=None):
        self.root, self.serve_options, self.serve_env = Path(root), serve_options, serve_env or {}
        self.nodes = []
        self._made, self._clients = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        for node in self._made:
            node.http.close()
            if node.process:
                node.kill()
                print(f"--- log of {node.name}\n{node.log[-4000:]}")

    def form(self, size=3, *init_options):
        first = self.new_node("n1")
        made = json.loads(_call("raft_init", *first.options, *init_options, "--json"))
        self.secret, self.token, self.cluster_id = made["secret"], made["token"], made["cluster_id"]
        self.username, self.password = made["username"], made["password"]
        self.nodes.append(first.start())
        for number in range(2, size + 1):
            self.join(self.new_node(f"n{number}")).start(wait=False)
        self.wait_until_healthy("degraded" if size == 2 else "ok")
        return self

    def new_node(self, name, folder=None):
        """With ports of its own, but no member yet."""
        self._made.append(Node(self, name, folder))
        return self._made[-1]

    def join(self, node, *options):
        _call("raft_join", self.running[0].peer, *node.options, *options, RAFTSTORE_SECRET=self.secret)
        self.nodes.append(node)
        return node

    @property
    def running(self):
        return [node for node in self.nodes if node.is_running]

    @property
    def env(self):
        urls = ",".join(node.url for node in self.nodes)
        return {"RAFTSTORE_URL": urls, "RAFTSTORE_TOKEN": self.token, "RAFTSTORE_SECRET": self.secret}

    def manage(self, *args, env=None, **options):
        return manage(*args, env=self.env | (env or {}), **options)

    def client(self, token=None, nodes=None, **options):
        self._clients.append(
            Client([node.url for node in nodes or self.nodes], token or self.token, **options)
        )
        return self._clients[-1]

    def leader(self, among=None):
        def find():
            nodes = among or self.running
            names = {(node.status() or {}).get("leader") for node in nodes}
            return len(names) == 1 and next((node for node in nodes if node.name in names), None)

        return wait_until(find, "a leader")

    def followers(self):
        leader = self.leader()
        return [node for node in self.running if node is not leader]

    def wait_until_healthy(self, health="ok"):
        for node in self.running:
            node.wait_until_up()
        wait_until(
            lambda: all((node.status() or {}).get("health") == health for node in self.running), health, 60
        )
