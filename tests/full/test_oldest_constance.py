"""The constance backend with the oldest release of constance that the docs name."""

import os
import re
import subprocess
import sys

from raftstore.model.requests import CreateToken
from tests.cluster.harness import ROOT, Cluster, environment


def test_the_backend_works_with_the_oldest_release(tmp_path):
    [oldest] = re.findall(r"django-constance ([0-9.]+) or later", (ROOT / "docs" / "settings.md").read_text())
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "old"]
    subprocess.run([*install, f"django-constance=={oldest}"], check=True)

    with Cluster(tmp_path / "cluster") as cluster:
        cluster.form(1)
        with cluster.client() as store:
            reader = store.call(CreateToken("app", read=("",))).token
        env = environment(
            RAFTSTORE_URL=cluster.nodes[0].url,
            RAFTSTORE_TOKEN=reader,
            RAFTSTORE_ADMIN_TOKEN=cluster.token,
            RAFTSTORE_OFFLINE="false",
            RAFTSTORE_CACHE_DIR=str(tmp_path / "cache"),
            PREFIX="constance",
            PYTHONPATH=os.pathsep.join(map(str, (tmp_path / "old", ROOT, ROOT / "tests/config/projects"))),
        )
        command = [
            sys.executable,
            "-m",
            "django",
            "test",
            "constance_story",
            "--settings",
            "constance_settings",
        ]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    assert "OK (skipped=1)" in done.stderr, done.stderr
