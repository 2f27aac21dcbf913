"""`raft_dev`, `runserver`, and what a newcomer sees first."""

import json
import os
import re
import signal
import socket
import stat
import subprocess
from contextlib import suppress
from functools import partial

import psutil
import pytest
from django.core.management import get_commands

from raftstore.project.cli import main
from tests.cluster.dev import free_ports, running
from tests.cluster.harness import command_line, free_port, logged_in, manage, manage_here, refusal, wait_until


def test_a_local_cluster_forms_survives_a_kill_stops_and_resumes(tmp_path):
    port, file = free_ports(3), tmp_path / ".raftstore" / "cluster.json"
    status = partial(manage_here, "raft_status", cwd=tmp_path, check=False)
    with running(command_line("raft_dev", "--port", port), tmp_path) as dev:
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert [node["url"] for node in dev.nodes] == [f"http://127.0.0.1:{port + n}" for n in range(3)]
        assert f"http://127.0.0.1:{port}/admin/" in dev.output and dev.described["password"] in dev.output
        write, read = (line + " --noproxy 127.0.0.1" for line in re.findall("curl .*", dev.output))
        answers = subprocess.run(f"{write} -o /dev/null && {read}", shell=True, capture_output=True).stdout
        assert json.loads(answers)["value"] == 50
        wait_until(lambda: "is healthy" in status().stdout, "every node to catch up")
        assert manage_here("raft_secret", "show", cwd=tmp_path).stdout.startswith("rss_")
        elsewhere = manage_here(
            "raft_status", "--url", f"http://127.0.0.1:{free_port()}", cwd=tmp_path, check=False
        )
        assert "No token is set" in elsewhere.stderr

        os.kill(dev.nodes[0]["pid"], signal.SIGKILL)
        wait_until(lambda: "raft_serve --data-dir .raftstore/n1" in dev.output, "the advice")
        wait_until(lambda: status().returncode == 1, "a leader among the other two")
        assert (
            f"in use by process {dev.nodes[1]['pid']}" in manage("raft_dev", cwd=tmp_path, check=False).stderr
        )

        assert "peer address 127.0.0.1:" in dev.output
        manage_here(
            "changepassword", "admin", cwd=tmp_path, env={"DJANGO_SUPERUSER_PASSWORD": "a new one, 42"}
        )
        manage_here("raft_backup", "saved", cwd=tmp_path)  # it waits for the checkpoint

        dev.process.terminate()
        assert dev.process.wait(30) == 0
        assert not any(psutil.pid_exists(node["pid"]) for node in dev.nodes)

    with running(
        command_line("runserver", f"localhost:{port}", "--noreload"), tmp_path, ".raftstore/runserver"
    ) as one:
        with one.client() as store:
            assert (len(store.cluster().nodes), store.list().items) == (1, [])
        with logged_in(one.nodes[0]["url"], one.described["username"], one.described["password"]):
            pass
        assert json.loads(file.read_text()) == dev.described

    moved = free_ports(3)
    with running(command_line("raft_dev", "--port", moved), tmp_path) as again, again.client() as store:
        assert again.described["token"] == dev.described["token"] and dev.described["token"] in again.output
        assert "has been changed" in again.output and dev.described["password"] not in again.output
        assert store.get("shop/page_size").value == 50
        urls = [f"http://127.0.0.1:{moved + n}" for n in range(3)]
        wait_until(lambda: [node.url for node in store.cluster().nodes] == urls, "the new addresses")

        os.killpg(again.process.pid, signal.SIGINT)
        assert again.process.wait(30) == 0
        assert "is down" not in again.output and "Traceback" not in again.output


@pytest.fixture
def keeping_signals():
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.usefixtures("keeping_signals")
def test_what_cannot_run_is_refused_before_anything_is_made(tmp_path):
    with socket.create_server(("127.0.0.1", port := free_port())):
        for command, why in (
            (("raft_dev", "--port", port), f"Cannot listen on 127.0.0.1:{port}"),
            (("raft_dev", "--port", port, "--nodes", 8), "from 1 to 7"),
            (("raft_dev", "--port", 65_535), "from 1 to 65533"),
            (("runserver", f"0.0.0.0:{port}"), "listens only on this machine"),
            (("runserver", "http"), "Give PORT"),
        ):
            assert why in refusal(*command, cwd=tmp_path)

    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("args", [["status", "--help"], ["help", "status"], ["config", "set", "--help"]])
def test_a_command_is_also_known_without_its_prefix(args, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["raftstore", *args])

    with suppress(SystemExit):
        main()

    assert re.match("usage: raftstore raft_(status|config set)", capsys.readouterr().out)


@pytest.mark.parametrize("args", [[], ["--help"], ["help"]])
def test_the_overview_lists_the_raft_commands_and_none_that_needs_a_database(args, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["raftstore", *args])

    main()

    listed = set(re.findall(r"^  (\w+)", capsys.readouterr().out, re.MULTILINE))
    assert "migrate" not in listed and listed <= get_commands().keys()
    assert {"raft_dev", "raft_config", "raft_status", "raft_recover"} <= listed
