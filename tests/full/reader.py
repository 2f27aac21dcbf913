"""Someone who follows a page of the manual: types its commands, saves its files, and checks what it shows."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from tests.cluster.dev import free_ports, running
from tests.cluster.harness import environment, free_port, wait_until
from tests.manual import transcript


class Reader(ExitStack):
    """Only the ports differ from the page's."""

    def __init__(self, home):
        super().__init__()
        self.home, self.site = home, f"127.0.0.1:{free_port()}"
        self.dev, self._visitors, self._seen = None, home / "visitors.log", 0
        self._variables = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "XDG_CACHE_HOME": str(home / "cache"),
            "no_proxy": "*",
        }
        self._env = environment(**self._variables)
        self._env.pop("DJANGO_SETTINGS_MODULE", None)

    def follow(self, language, text):
        text = text.replace("127.0.0.1:8000", self.site)
        match language:
            case "sh":
                for line in text.splitlines():
                    self.type(line)
            case "console":
                self._seen = len(self._visitors.read_text())
                for line, shown in transcript(text):
                    printed = self._run(line).stdout
                    pattern = ".*".join(map(re.escape, shown.strip().split("...")))
                    assert re.fullmatch(pattern, printed.strip(), re.DOTALL), f"{line}\n{printed}"
            case "python":
                with (self.home / text.split()[1]).open("a") as file:
                    file.write(text)
            case "text":
                self._see(text.splitlines())
            case _:
                raise AssertionError(f"A reader would not know what to do with {language}: {text}")

    def type(self, line):
        if line.endswith("raft_dev"):
            # The test run's own settings module would win over the project's.
            command = ["env", "-u", "DJANGO_SETTINGS_MODULE", *line.split(), "--port", free_ports(3)]
            self.dev = self.enter_context(running(command, self.home, **self._variables))
        elif line.endswith("runserver"):
            self._start(f"{line} {self.site}", self.home / "site.log")
            wait_until(self._site_answers, "the site", 120)
        elif line.startswith("while true"):
            self._start(line, self._visitors)
        else:
            done = self._run(line)
            assert done.returncode == 0, f"{line}\n{done.stdout}"

    def stop_cluster(self):
        os.killpg(self.dev.process.pid, signal.SIGINT)
        assert self.dev.process.wait(60) == 0
        self._seen = len(self._visitors.read_text())

    def _see(self, lines):
        """Since the last command, the visitors get these replies in this order, maybe among others."""

        def have_appeared():
            replies = iter(self._visitors.read_text()[self._seen :].splitlines())
            return all(line in replies for line in lines)

        wait_until(have_appeared, lines, 90)

    def _run(self, line):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(["bash", "-c", line], cwd=self.home, env=self._env, timeout=120, **output)

    def _start(self, line, log_path):
        with log_path.open("w") as log:
            options = {"stdout": log, "stderr": log, "start_new_session": True}
            process = subprocess.Popen(["bash", "-c", line], cwd=self.home, env=self._env, **options)
        self.callback(process.wait)
        self.callback(os.killpg, process.pid, signal.SIGKILL)

    def _site_answers(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{self.site}/", trust_env=False)
