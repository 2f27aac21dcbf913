"""Builds distributions from a copy of the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.cluster.harness import ROOT, environment

SOURCES = ("raftstore", "cluster_admin", "templates", "packaging", "pyproject.toml", "README.md", "LICENSE")


def run(*command, env=None, **options):
    done = subprocess.run(
        [*map(str, command)], capture_output=True, text=True, env=env or environment(), **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_sources(target):
    def left_out(folder, names):
        return set(names) - set(SOURCES) if Path(folder) == ROOT else {"__pycache__", "dist"}

    return shutil.copytree(ROOT, target, symlinks=True, ignore=left_out)


def build(project, target):
    run(sys.executable, "-m", "hatchling", "build", "--target", target, cwd=project)
    return next(project.glob("dist/*.whl" if target == "wheel" else "dist/*.tar.gz"))


def from_wheel(project):
    return build(project, "wheel")


def from_git(source):
    run("git", "init", source)
    run("git", "add", ".", cwd=source)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    run("git", *identity, "commit", "--message", "The checkout", cwd=source)
    return f"git+{source.as_uri()}"
