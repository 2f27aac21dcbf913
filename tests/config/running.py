"""Runs an application's server, and whatever that forks."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.cluster.harness import free_port, wait_until


@contextmanager
def running(command, env, cwd, **options):
    """The command's first word is a program of this virtual environment."""
    program, *args = command.split()
    line = [Path(sys.executable).with_name(program), *args]
    with subprocess.Popen(line, env=env, cwd=cwd, process_group=0, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def serving(command, env, cwd):
    """Gives a function that gets a page, on a new connection each time."""
    port = free_port()
    options = {"base_url": f"http://127.0.0.1:{port}", "headers": {"Connection": "close"}, "timeout": 30}
    with (
        running(command.format(port=port, prefix=sys.prefix), env, cwd) as process,
        httpx.Client(trust_env=False, **options) as http,
    ):

        def is_up():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return http.get("/")

        wait_until(is_up, command, 120)
        yield http.get
