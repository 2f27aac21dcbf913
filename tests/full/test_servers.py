"""Each way of running Django, for real, follows 100 changes in order."""

import json
import os
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.cluster.harness import ROOT, Cluster, environment, wait_until
from tests.config.running import running, serving

CHANGES = list(range(1, 101))
GUNICORN = "gunicorn --bind 127.0.0.1:{port} --workers 2"
UWSGI = "uwsgi --http-socket 127.0.0.1:{port} --module counting --virtualenv {prefix}"
# Each command, and how many processes serve.
SERVERS = {
    **{
        f"gunicorn {name}{preload}": (f"{GUNICORN} {options}{preload}", 2)
        for name, options in {
            "sync": "counting",
            "threads": "counting --threads 4",
            "gevent": "counting --worker-class gevent",
        }.items()
        for preload in ("", " --preload")
    },
    "gunicorn gevent patched before --preload": (f"{GUNICORN} patched --worker-class gevent --preload", 2),
    "uwsgi": (UWSGI, 1),
    "uwsgi --processes": (f"{UWSGI} --processes 2", 2),
    "uwsgi --master": (f"{UWSGI} --master --processes 2 --threads 2", 2),
    "uwsgi --lazy-apps": (f"{UWSGI} --master --processes 2 --lazy-apps", 2),
    "uvicorn": ("uvicorn counting:asgi --port {port} --workers 2 --no-access-log", 2),
}
PROGRAMS = {
    "celery": "celery --quiet -A tasks worker --pool prefork --concurrency 1 --without-mingle",
    "command": "python -m command",
}


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("servers")) as cluster:
        yield cluster.found(3)


@pytest.fixture
def env(nodes, prefix, tmp_path):
    folders = os.pathsep.join([str(ROOT), str(Path(__file__).with_name("follower"))])
    found = environment(**nodes.env, PREFIX=prefix, PINS="yes", PYTHONPATH=folders, HOME=str(tmp_path))
    return found | {"RAFTSTORE_CACHE_DIR": str(tmp_path / "cache"), "DJANGO_SETTINGS_MODULE": ""}


@pytest.fixture
def expect_to_follow(nodes, prefix):
    """`ask` gives the report of whichever process answers. It is asked all the while that values change."""

    def write_all():
        with nodes.client(timeout=30) as store:
            for number in CHANGES:
                store.txn({f"{prefix}/first": number, f"{prefix}/second": number})

    def expect_to_follow(ask, processes, *, is_pinned=True):
        reads, heard = defaultdict(list), {}

        def note(report):
            reads[report["pid"]].append(report["read"])
            heard[report["pid"]] = report["heard"]

        def ask_several():
            for report in pool.map(lambda _: ask(), range(processes**2)):
                heard[report["pid"]] = report["heard"]
            return heard

        with ThreadPoolExecutor(4) as pool:
            wait_until(lambda: len(ask_several()) == processes, "every process to answer", 90)
            writing = pool.submit(write_all)
            while not writing.done():
                note(ask())
            writing.result()
            wait_until(lambda: all(CHANGES[-1] in its for its in ask_several().values()), "the last change")
        note(last := ask())

        assert (last["read"], list(heard.values())) == ([100, 100], [CHANGES] * processes)
        for pairs in reads.values():
            assert (values := [value for pair in pairs for value in pair]) == sorted(values)
            assert not is_pinned or all(first == second for first, second in pairs)

    return expect_to_follow


@pytest.mark.parametrize("server", SERVERS)
def test_every_worker_follows(server, env, expect_to_follow, capfd):
    command, processes = SERVERS[server]
    with serving(command, env, env["HOME"]) as get:
        expect_to_follow(lambda: get("/").json(), processes)
        assert get("/error").json() == {"error": ""}

    assert "Traceback" not in capfd.readouterr().err


def test_uwsgi_workers_follow_without_the_middleware_too(env, expect_to_follow):
    with serving(f"{UWSGI} --master --processes 2", env | {"PINS": ""}, env["HOME"]) as get:
        expect_to_follow(lambda: get("/").json(), 2, is_pinned=False)


@pytest.mark.parametrize("program", PROGRAMS)
def test_tasks_and_commands_follow(program, env, expect_to_follow):
    def ask():
        print(file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    with running(
        PROGRAMS[program], env, env["HOME"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        expect_to_follow(ask, 1)
