"""The examples of docs/other-languages.md run as they stand, with Node.js."""

import subprocess

import pytest

from tests import manual
from tests.cluster.harness import environment
from tests.config.running import running

PAGE = "other-languages.md"
RESTARTING, RELOADING = manual.blocks(PAGE, "sh")
SHOW_CONFIG = 'process.on("SIGHUP", () => console.log(config.DB_HOST)); console.log(config.DB_HOST);'
PROGRAMS = {
    RESTARTING: "console.log(process.env.DB_HOST);",
    RELOADING: manual.examples(PAGE, "js") + SHOW_CONFIG,
}


@pytest.mark.parametrize("command", PROGRAMS, ids=["restart", "reload"])
def test_a_node_program_gets_each_value(command, shared_cluster, store, prefix, tmp_path):
    (tmp_path / "server.js").write_text(PROGRAMS[command] + "setInterval(() => {}, 1000);")
    token = store.create_token(prefix, read=[prefix])
    env = environment(**shared_cluster.env) | {"RAFTSTORE_TOKEN": token, "RAFTSTORE_CACHE_DIR": str(tmp_path)}
    line = command.replace("--prefix search", f"--prefix {prefix}")
    store.put(f"{prefix}/db/host", "first")

    with running(line, env, tmp_path, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "first\n"
        store.put(f"{prefix}/db/host", "second")
        assert process.stdout.readline() == "second\n"
        process.terminate()
        assert process.wait(60) == 143
