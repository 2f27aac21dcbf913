"""Runs `raft_dev` or `runserver` as a user does."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

from raftstore.client import Client
from tests.cluster.harness import environment, free_port, wait_until


def free_ports(count):
    """The first of so many in a row."""
    while True:
        ports = [free_port() for _ in range(count)]
        if ports == list(range(ports[0], ports[0] + count)):
            return ports[0]


class Dev:
    def __init__(self, process, output_path, file):
        self.process, self._output_path = process, output_path
        wait_until(lambda: "Ctrl-C" in self.output or process.poll() is not None, "the cluster to form", 120)
        assert process.poll() is None, self.output
        self.described = json.loads(file.read_text())
        self.nodes = self.described["nodes"]

    @property
    def output(self):
        return self._output_path.read_text()

    def client(self):
        return Client([node["url"] for node in self.nodes], self.described["token"])


@contextmanager
def running(command, cwd, folder=".raftstore", **env):
    """In a process group of its own, as in a terminal."""
    with (output_path := cwd / f"output-{free_port()}").open("w") as output:
        options = {"stdout": output, "stderr": output, "start_new_session": True}
        process = subprocess.Popen([*map(str, command)], cwd=cwd, env=environment(**env), **options)
    try:
        yield Dev(process, output_path, cwd / folder / "cluster.json")
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
