import io
import json
import os
import shlex
from typing import NamedTuple
from unittest import mock

import pytest
from django.core.management import CommandError, call_command

from tests.cluster.harness import Cluster


class Ran(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def alone(tmp_path_factory):
    """A node for these tests, which compact it and count its revisions."""
    with Cluster(tmp_path_factory.mktemp("config")) as cluster:
        yield cluster.form(1)


@pytest.fixture(scope="session")
def store(alone):
    return alone.client()


@pytest.fixture
def config(alone, prefix, tmp_path, monkeypatch):
    """Runs a command line in this process. In the line and its output, `@` stands for the prefix."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, stdin=b"", token=alone.token, stdout=None):
        out, err = stdout or io.StringIO(), io.StringIO()
        variables = alone.env | {"RAFTSTORE_TOKEN": token, "TERM": "xterm", "NO_COLOR": ""}
        with (
            mock.patch.dict(os.environ, variables),
            mock.patch("sys.stdin", mock.Mock(buffer=io.BytesIO(stdin))),
        ):
            call_command(
                "raft_config", *shlex.split(line.replace("@", prefix)), *more, stdout=out, stderr=err
            )
        return Ran(*(stream.getvalue().replace(prefix, "@") for stream in (out, err)))

    return run


@pytest.fixture
def refused(config):
    def run(*args, **options):
        with pytest.raises(CommandError) as failure:
            config(*args, **options)
        assert failure.value.returncode != 0
        return str(failure.value)

    return run
