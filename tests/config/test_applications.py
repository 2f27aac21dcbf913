"""The example shop, and a constance project, in the processes that people really run them in."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from celery import Celery

from raftstore.model import requests
from tests.cluster.harness import ROOT, environment, free_port, wait_until

SHOP = ROOT / "examples" / "shop"
PROJECTS = Path(__file__).with_name("projects")
SERVERS = {
    "gunicorn": "gunicorn shop.wsgi --bind 127.0.0.1:{port}",
    "uvicorn": "uvicorn shop.asgi:application --port {port}",
    "runserver": "django runserver 127.0.0.1:{port}",
}


@pytest.fixture
def env(one_node, store, prefix, tmp_path):
    reader = store.call(requests.CreateToken(prefix, read=("shop", prefix, f"{prefix}-flags"))).token
    store.txn({"shop/page_size": 2, "shop/banner": "", "shop/new_checkout": False})
    return environment(
        RAFTSTORE_URL=one_node.nodes[0].url,
        RAFTSTORE_TOKEN=reader,
        RAFTSTORE_CACHE_DIR=str(tmp_path / "cache"),
        DJANGO_SETTINGS_MODULE="shop.settings",
        PYTHONPATH=os.pathsep.join(map(str, (ROOT, SHOP, PROJECTS))),
        HOME=str(tmp_path),
    )


@contextmanager
def running(command, env):
    process = subprocess.Popen([sys.executable, "-m", *command.split()], env=env, cwd=SHOP, process_group=0)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def serving(command, env):
    """Gives a function that gets a page, on a new connection each time."""
    port = free_port()
    options = {"base_url": f"http://127.0.0.1:{port}", "headers": {"Connection": "close"}, "timeout": 30}
    with running(command.format(port=port), env) as process, httpx.Client(trust_env=False, **options) as http:

        def is_up():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return http.get("/health")

        wait_until(is_up, command, 120)
        yield http.get


def run(*args, env):
    done = subprocess.run([sys.executable, *args], env=env, cwd=SHOP, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("server", SERVERS)
def test_the_shop_follows_the_cluster(server, env, store):
    with serving(SERVERS[server], env) as get:
        assert (get("/").text.count("<li>"), get("/checkout").status_code) == (2, 404)

        revision = store.txn({"shop/page_size": 5, "shop/banner": "<Sale>", "shop/new_checkout": True})

        page = wait_until(lambda: "&lt;Sale&gt;" in (text := get("/").text) and text)
        assert (page.count("<li>"), "/checkout" in page) == (5, True)
        assert "Shipping</th><td>4.90 EUR" in get("/checkout").text
        assert get("/health").json()["revision"] == revision


def test_each_worker_of_a_preloaded_gunicorn_follows(env, store):
    def reaches_both_workers(banner):
        store.put("shop/banner", banner)
        pids = set()
        wait_until(
            lambda: (banner in (page := get("/")).text and pids.add(page.headers["Pid"])) or len(pids) == 2
        )

    with serving("gunicorn preloaded --preload --workers 2 --bind 127.0.0.1:{port}", env) as get:
        reaches_both_workers("First")
        reaches_both_workers("Second")


def test_a_forked_celery_worker_follows(env, store, tmp_path):
    for name in ("queue", "results"):
        (tmp_path / name).mkdir()
    folders = {"data_folder_in": "queue", "data_folder_out": "queue", "control_folder": "control"}
    options = {name: str(tmp_path / folder) for name, folder in folders.items()}
    backend = f"file://{tmp_path}/results"
    command = "celery -A worker worker --pool prefork --concurrency 1 --without-mingle --without-gossip"

    def ask():
        return app.send_task("banner").get(timeout=120, interval=0.02)

    with (
        Celery(broker="filesystem://", backend=backend, broker_transport_options=options, fixups=[]) as app,
        running(command, env | {"BROKER_FOLDER": str(tmp_path)}) as parent,
    ):
        pid, banner = ask()
        assert (pid != parent.pid, banner) == (True, "")

        store.put("shop/banner", "Sale")

        wait_until(lambda: ask() == [pid, "Sale"])


def test_a_command_reads_the_cluster_and_leaves_a_cache_for_the_next(env, unreachable):
    read = ("manage.py", "shell", "-v0", "-c", "from shop.config import shop; print('size', shop.page_size)")
    assert run(*read, env=env) == "size 2\n"

    unreachable()
    output = run(*read, env=env | {"RAFTSTORE_URL": os.environ["RAFTSTORE_URL"]})

    assert "size 2" in output
    assert "of the cache" in output


def test_the_check_finds_the_shops_config_module(env):
    assert "All 6 declared settings fit" in run("manage.py", "raft_config", "check", env=env)


def test_the_shops_own_tests_pass_with_no_cluster(env):
    assert "Ran 2 tests" in run("manage.py", "test", env=env | {"RAFTSTORE_URL": ""})


def test_constance_and_its_admin_work_unchanged(env, one_node, prefix):
    env |= {"RAFTSTORE_OFFLINE": "false", "PREFIX": prefix, "RAFTSTORE_ADMIN_TOKEN": one_node.token}

    output = run("-m", "django", "test", "constance_story", "--settings", "constance_settings", env=env)

    assert "Ran 15 tests" in output
