"""What is written for Node: OpenFeature's OFREP provider, and the type checker pyright."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.harness import ROOT, environment
from tests.config.conftest import follow, fresh_process, one_node, store  # noqa: F401
from tests.config.openfeature_cases import publish_cases

PACKAGES = ["@openfeature/ofrep-provider@0.1.3", "@openfeature/server-sdk@1.23.0", "pyright@1.1.414"]
TYPED = """\
from typing import Literal, assert_type
from raftstore.config import Config, Context, Flag, Targeted
class Shop(Config, prefix="shop"):
    new = Flag()
    layout = Targeted[Literal["grid", "list"]]("grid")
    mb = Targeted[int]({"rules": [{"when": {"app": {"version>=": "2"}}, "value": 5}], "otherwise": 1})
    bad = Targeted[int]({"rules": [{"value": "five"}], "otherwise": 1})
assert_type(Shop().layout.value_for(Context("42", country="DE")), Literal["grid", "list"])
assert_type(Shop().new.enabled_for(42), bool)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    subprocess.run(
        ["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder, *PACKAGES], check=True
    )
    return folder


def test_the_ofrep_provider_agrees_with_value_for(project, one_node, store, prefix):  # noqa: F811
    cases = publish_cases(one_node, store, prefix, contexts=40)
    script = shutil.copy(Path(__file__).with_name("ofrep_client.mjs"), project)

    done = subprocess.run(
        ["node", script],
        input=json.dumps(cases),
        env=environment(**one_node.env),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )

    assert json.loads(done.stdout) == [[case.expected, None] for case in cases]


def test_pyright_sees_the_types_of_rules_and_values(project):
    (project / "app.py").write_text(TYPED)
    (project / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))

    command = [
        project / "node_modules/.bin/pyright",
        "--outputjson",
        "--pythonpath",
        sys.executable,
        "app.py",
    ]
    report = json.loads(subprocess.run(command, cwd=project, stdout=subprocess.PIPE).stdout)

    assert {found["range"]["start"]["line"] + 1 for found in report["generalDiagnostics"]} == {7}
