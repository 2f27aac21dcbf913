"""Processes that fork without Python's hooks, run no threads, or are not POSIX. See also tests/full."""

import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from raftstore.config import status, wait_for
from tests.cluster.harness import ROOT, environment

WITHOUT_POSIX = """
import os, pkgutil, sys
sys.modules["fcntl"] = None
del os.fork, os.register_at_fork, os.O_NOFOLLOW

import django
from django.conf import settings
from django.core.management import load_command_class

contrib = [f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes")]
settings.configure(INSTALLED_APPS=[*contrib, "cluster_admin"])
django.setup()
from django.contrib import admin
assert admin.site.urls
for command in pkgutil.iter_modules([sys.argv[1]]):
    load_command_class("cluster_admin", command.name).create_parser("manage.py", command.name)

from tests.config.declaring import declare
print(declare(sys.argv[2], "a").a)
"""


@pytest.fixture
def uwsgi(monkeypatch):
    """Its module, in the process that loads the application."""
    module = SimpleNamespace(worker_id=lambda: 0, masterpid=lambda: 0, has_threads=1)
    monkeypatch.setitem(sys.modules, "uwsgi", module)
    return module


def test_the_process_that_uwsgi_forks_keeps_no_thread_and_a_worker_catches_up(uwsgi, store, prefix, shop):
    before = set(threading.enumerate())
    assert shop.a == 0
    wait_for(store.put(f"{prefix}/a", 1).revision, 30)
    assert (shop.a, set(threading.enumerate()) - before) == (1, set())

    store.put(f"{prefix}/a", 2)
    uwsgi.worker_id = lambda: 1

    assert shop.a == 2


def test_a_uwsgi_without_threads_says_that_it_cannot_follow(uwsgi, store, shop, caplog):
    uwsgi.worker_id = lambda: 1
    uwsgi.has_threads = 0

    assert shop.a == 0

    assert "enable-threads" in caplog.text
    assert "enable-threads" in status().error


def test_settings_pages_and_commands_work_without_fcntl_and_fork(one_node, prefix, write, tmp_path):
    write(a=7)
    commands = ROOT / "cluster_admin" / "management" / "commands"
    env = environment(**one_node.env, RAFTSTORE_CACHE_DIR=str(tmp_path / "cache"), PYTHONPATH=str(ROOT))

    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_POSIX, commands, prefix], env=env, capture_output=True, text=True
    )

    assert (done.stdout, done.stderr) == ("7\n", "")
    assert len(list(tmp_path.glob("cache/*.cache"))) == 1
