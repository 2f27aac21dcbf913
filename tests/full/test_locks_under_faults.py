"""Locks and `raft_config run` on real processes, while leaders are killed."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest

from raftstore.model.errors import StoreError
from tests.cluster.harness import ROOT, command_line, environment, wait_until

# It prints each number that it has written. Nothing but the lock and its fence guards the counter.
WORKER = """
import os, signal, sys
from raftstore.client import Client, Conflict, StoreError

store = Client(os.environ["RAFTSTORE_URL"], os.environ["RAFTSTORE_TOKEN"])
while not os.path.exists(sys.argv[1] + "/stop"):
    try:
        with store.lock("counter", ttl=1) as held:
            count = store.get("counter").value + 1
            if os.path.exists(sys.argv[1] + "/freeze"):
                os.rename(sys.argv[1] + "/freeze", f"{sys.argv[1]}/frozen-{os.getpid()}")
                os.kill(os.getpid(), signal.SIGSTOP)
            try:
                store.txn({"counter": count}, if_held={"counter": held.token})
                print(count, flush=True)
            except StoreError as error:
                print("fenced" if isinstance(error, Conflict) else f"unsure-{count}", flush=True)
    except (StoreError, FileNotFoundError):
        pass
"""
NODE_PROGRAM = """
process.on("SIGHUP", () => console.log(JSON.parse(require("fs").readFileSync(process.argv[1])).DB_HOST));
process.on("SIGINT", () => process.exit(9));
console.log(process.env.DB_HOST);
setInterval(() => {}, 1000);
"""


@pytest.fixture
def spawn(cluster, tmp_path):
    def spawn(command, stdout=subprocess.PIPE):
        env = environment(**cluster.env, RAFTSTORE_CACHE_DIR=str(tmp_path / "cache"))
        process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, env=env, stdout=stdout, text=True))
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield spawn


def test_twenty_workers_lose_no_increment_while_leaders_die_and_holders_freeze(cluster, spawn, tmp_path):
    def count():
        with suppress(StoreError):
            return store.get("counter").value
        return 0

    def wait_for_progress():
        goal = store.get("counter").value + 40
        wait_until(lambda: count() >= goal, "more increments", 90)

    store = cluster.client(timeout=60)
    store.put("counter", 0)
    with (tmp_path / "counts").open("a") as counts:
        workers = [spawn([sys.executable, "-c", WORKER, tmp_path], counts) for _ in range(20)]
    for _ in range(2):
        wait_for_progress()
        (tmp_path / "freeze").touch()
        [frozen] = wait_until(lambda: list(tmp_path.glob("frozen-*")), "a holder to freeze")
        cluster.leader().kill()
        wait_for_progress()
        os.kill(int(frozen.name.removeprefix("frozen-")), signal.SIGCONT)
        frozen.unlink()
        cluster.heal().leader().kill()
        cluster.heal()
    (tmp_path / "stop").touch()

    assert [worker.wait(60) for worker in workers] == [0] * 20
    said = (tmp_path / "counts").read_text().split()
    written = [int(word) for word in said if word.isdigit()]
    unsure = {int(word.removeprefix("unsure-")) for word in said if word.startswith("unsure-")}
    assert said.count("fenced") >= 2
    assert len(written) == len(set(written))
    assert set(written) <= set(range(1, count() + 1)) <= set(written) | unsure
    print(f"{len(written)} increments, {said.count('fenced')} fenced off, {len(unsure)} unsure")


def test_a_script_and_a_node_program_get_a_change_through_an_election(cluster, spawn, tmp_path):
    store, file, run = cluster.client(), tmp_path / "app.json", ("raft_config", "run", "--prefix", "app")
    store.put("app/db/host", "first")
    script = 'trap "exit 8" INT; echo $DB_HOST; sleep 600 & wait'
    programs = [
        spawn(command_line(*run, "--restart", "--", "sh", "-c", script)),
        spawn(command_line(*run, "--signal", "HUP", "--write", file, "--", "node", "-e", NODE_PROGRAM, file)),
    ]
    assert [program.stdout.readline() for program in programs] == ["first\n"] * 2

    for host in ("second", "third"):
        cluster.heal().leader().kill()
        store.put("app/db/host", host)
        assert [program.stdout.readline() for program in programs] == [f"{host}\n"] * 2

    for program in programs:
        program.send_signal(signal.SIGINT)
    assert [program.wait(30) for program in programs] == [8, 9]
