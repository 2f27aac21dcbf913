"""raftstore as pip installs it, away from the checkout. Dependencies are borrowed, so nothing is fetched."""

import json
import re
import shutil
import subprocess
import sysconfig
import venv

from tests.cluster.dev import running
from tests.cluster.harness import CLUSTER_PAGE, free_port, logged_in
from tests.full.installing import copy_sources, from_git, from_wheel, run

OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check")


def install(package, tmp_path):
    """The new environment's `bin`."""
    source, home = tmp_path / "source", tmp_path / "venv"
    copy_sources(source)
    venv.create(home, symlinks=True)
    # Python adds this folder to its path but reads no `.pth` in it, so the checkout stays out of sight.
    [packages] = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(
        home / "bin" / "python",
        "-m",
        "pip",
        "install",
        *OFFLINE,
        "--ignore-installed",
        package(source),
        cwd=tmp_path,
    )
    shutil.rmtree(source)
    assert str(home) in run(
        home / "bin" / "python", "-c", "import raftstore; print(raftstore.__file__)", cwd=tmp_path
    )
    return home / "bin"


def check_styled_admin(dev):
    with logged_in(dev.nodes[0]["url"], dev.described["username"], dev.described["password"]) as browser:
        page = browser.get(CLUSTER_PAGE).raise_for_status().text
        assets = re.findall(r'(?:href|src)="(/static/[^"]+)"', page)
        assert any("cluster_admin" in asset and asset.endswith(".css") for asset in assets)
        for asset in assets:
            assert browser.get(asset).raise_for_status().content


def test_from_a_wheel_raft_dev_runs_and_its_admin_is_styled(tmp_path):
    programs = install(from_wheel, tmp_path)

    with running([programs / "raftstore", "raft_dev", "--nodes", 1, "--port", free_port()], tmp_path) as dev:
        check_styled_admin(dev)
        assert (
            json.loads(run(programs / "raftstore", "raft_status", "--json", cwd=tmp_path))["health"] == "ok"
        )


def test_from_a_git_url_a_host_project_runs_raft_dev_and_raft_serve(tmp_path):
    programs = install(from_git, tmp_path)
    (tmp_path / "shop.py").write_text('SECRET_KEY = "test"\nINSTALLED_APPS = ["cluster_admin"]\n')
    manage = [programs / "python", "-m", "django"]

    with running(
        [*manage, "raft_dev", "--nodes", 1, "--port", free_port(), "--settings", "shop"], tmp_path
    ) as dev:
        check_styled_admin(dev)
        again = [*manage, "raft_serve", "--settings=shop", "--data-dir", dev.nodes[0]["data_dir"]]
        refused = subprocess.run(again, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert f"in use by process {dev.nodes[0]['pid']}" in refused.stderr
