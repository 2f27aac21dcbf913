"""The commands in a project other than a node's own."""

import json
import subprocess
import sys

from tests.cluster.harness import ROOT, environment

WITHOUT_POSIX = """
import pkgutil, sys
from django.core.management import load_command_class

sys.modules["fcntl"] = None
for command in pkgutil.iter_modules([sys.argv[1]]):
    load_command_class("cluster_admin", command.name).create_parser("manage.py", command.name)
"""


def in_host(folder, *args):
    (folder / "host.py").write_text('SECRET_KEY = "test"\nINSTALLED_APPS = ["cluster_admin"]\n')
    variables = environment(DJANGO_SETTINGS_MODULE="host", PYTHONPATH=str(ROOT))
    done = subprocess.run([sys.executable, *args], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_data_directory_is_opened_by_the_nodes_own_project(shared_cluster, tmp_path):
    data_dir = shared_cluster.nodes[0].data_dir

    shown = in_host(tmp_path, "-m", "django", "raft_member", "list", "--json", "--data-dir", data_dir)

    assert {node["name"] for node in json.loads(shown)} == {node.name for node in shared_cluster.nodes}


def test_every_command_loads_where_there_is_no_fcntl(tmp_path):
    in_host(tmp_path, "-c", WITHOUT_POSIX, ROOT / "cluster_admin" / "management" / "commands")
