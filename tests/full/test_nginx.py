"""The client behind a real nginx that is left at its defaults."""

import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from raftstore.client import Client, OutcomeUnknown, Unavailable
from tests.client.script import refusal
from tests.cluster.harness import free_port, wait_until

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
CONFIGURATION = """
daemon off; master_process off; pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path other; uwsgi_temp_path other;
    scgi_temp_path other;
    %s
}
"""
DEFAULTS = "upstream nodes { %s } server { listen 127.0.0.1:%d; location / { proxy_pass http://nodes; } }"


def nginx_command(folder, block):
    assert NGINX, "This test needs nginx."
    (folder / "nginx.conf").write_text(CONFIGURATION % block)
    return [NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]


@contextmanager
def listening(command, port):
    process = subprocess.Popen(command)

    def is_up():
        assert process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        wait_until(is_up, command[0])
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def nginx(folder, *upstreams):
    """Gives its URL. Its first request goes to the first upstream."""
    port, servers = free_port(), " ".join(f"server {one};" for one in upstreams)
    with listening(nginx_command(folder, DEFAULTS % (servers, port)), port):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def losing_the_reply(node):
    """An address that passes one request to the node, and dies just as the reply comes."""

    def relay():
        with (
            listener,
            listener.accept()[0] as proxy,
            socket.create_connection(node.listen.split(":")) as onward,
        ):
            threading.Thread(target=forward, args=[proxy, onward], daemon=True).start()
            onward.recv(1)
            proxy.shutdown(socket.SHUT_RDWR)

    def forward(proxy, onward):
        with suppress(OSError):
            while data := proxy.recv(4096):
                onward.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize("op", ["put", "delete"])
def test_a_write_whose_node_dies_is_never_said_not_to_have_been_applied(
    shared_cluster, store, prefix, scripted, tmp_path, op
):
    """nginx would send a PUT or DELETE on to the next node, which has no quorum and knows of no attempt."""
    store.put(prefix, "before")
    no_quorum = scripted(refusal(Unavailable))

    with (
        losing_the_reply(shared_cluster.nodes[0]) as first,
        nginx(tmp_path, first, no_quorum.url.removeprefix("http://")) as url,
        Client(url, shared_cluster.token, timeout=3) as behind,
        pytest.raises(OutcomeUnknown),
    ):
        behind.put(prefix, "after") if op == "put" else behind.delete(prefix)

    assert [change.op for change in store.history(prefix)] == [op, "put"]


def test_writes_reads_watches_and_backups_pass_through(shared_cluster, tmp_path, prefix):
    with (
        nginx(tmp_path, *(node.listen for node in shared_cluster.nodes)) as url,
        Client(url, shared_cluster.token) as store,
        store.watch(prefix) as watch,
    ):
        revision = store.put(f"{prefix}/a b?", 1).revision
        assert store.get(f"{prefix}/a b?").value == 1
        store.delete(f"{prefix}/a b?", if_revision=revision, comment="Gone")

        assert [next(watch).changes[0].op for _ in range(2)] == ["put", "delete"]
        with store.backup() as (size_bytes, chunks):
            assert len(b"".join(chunks)) == size_bytes
