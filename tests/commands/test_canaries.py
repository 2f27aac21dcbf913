import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.management import CommandError

from raftstore.client import Client
from raftstore.model.api.canaries import CanaryOptions
from raftstore.model.api.reports import CanaryReport, SendReport
from tests.cluster.harness import wait_until


def report(store, key, is_last=True, **fields):
    [canary] = wait_until(lambda: list(store.canaries(key)))
    store.call(SendReport("w", 1, [CanaryReport(key=key, id=canary.id, is_last=is_last, **fields)]))


def test_waiting_exits_with_1_and_the_reason_on_a_rollback(config, store, prefix):
    shown = io.StringIO()
    with ThreadPoolExecutor() as pool, pytest.raises(SystemExit) as ended:
        pool.submit(report, store, f"{prefix}/a", requests=(30, 3), failures=(0, 3), failed=[0, 1, 2])
        config("set @/a 2 --canary 10% --wait", stdout=shown)

    assert ended.value.code == 1
    assert "rolled back. The new value fails more often" in shown.getvalue()
    assert "3 of 3 requests with the new value, 0 of 30 with the old" in shown.getvalue()


def test_a_rollout_that_no_token_may_promote_says_so_while_it_runs(config, store, prefix):
    store.protect(prefix, approvals=0, rollout=CanaryOptions())
    config("set @/a 2 --canary 10")
    reader = store.create_token(f"reader-{prefix}", read=[prefix])
    with Client(store.urls, reader) as application:
        report(application, f"{prefix}/a", is_last=False)

    wait_until(lambda: "report permission" in config("canary list @").out)


def test_a_canary_is_listed_kept_and_cancelled(config, store, prefix):
    assert "rolled out to 25%." in config("set @/a 2 --canary 25 --canary-for 1h --min-requests 5").out
    config("set @/b 2 --canary 10")
    first, _ = config("canary list @ --json").json["items"]
    assert (first["state"], first["seconds"], first["min_requests"]) == ("running", 3600, 5)

    assert "has the new value" in config("canary keep @/a").out
    assert "keeps its old value" in config("canary cancel @/b").out

    assert "@/a: promoted" in config("canary wait @/a").out
    assert "rolled back" in config("canary list @").out
    assert [item.key for item in store.list(prefix).items] == [f"{prefix}/a"]


def test_a_rollout_takes_steps_a_split_and_a_slowdown(config, store, prefix):
    started = config("set @/a 2 --canary 1,10,50,90 --canary-for 5m --by tenant --max-slowdown 3")

    item = store.canary(f"{prefix}/a")
    assert (item.steps, item.seconds, item.by, item.max_slowdown) == ([1, 10, 50, 90], 300, "tenant", 3)
    assert "to 1%, then 10%, then 50%, then 90%" in started.out
    assert "1% (1/4)" in config("canary list @").out


def test_an_unchanged_value_is_not_rolled_out(config, store, prefix):
    config("set @/a 2")
    config("set @/for_now 2 --ttl 1h")

    assert "nothing to roll out" in config("set @/a 2 --canary 10 --wait").out
    with pytest.raises(CommandError, match="has a temporary change"):
        config("set @/for_now 2 --canary 10")

    assert list(store.canaries(prefix)) == []


def test_no_secret_of_a_rollout_is_listed(config, store, prefix):
    store.put(f"{prefix}/b", "old", secret=True)
    store.start_rollout({f"{prefix}/a": 1, f"{prefix}/b": "hunter2"}, CanaryOptions())

    assert "hunter2" not in config("canary list @ --json").out
    assert "hunter2" in config("canary list @ --json --reveal").out


@pytest.mark.parametrize(
    "options",
    [
        "--wait",
        "--by tenant",
        "--max-slowdown 2",
        "--canary 10,5",
        "--canary 5 --max-slowdown 0.5",
        "--canary 1,x",
        "--canary-for 1h",
        "--canary 100",
        "--canary 5 --wait --propose",
    ],
)
def test_a_mistake_writes_nothing(refused, store, prefix, options):
    assert "canary" in refused(f"set @/a 2 {options}")
    assert (store.list(prefix).items, list(store.canaries(prefix))) == ([], [])


def test_rejections_are_listed_harmlessly(config, store, prefix):
    revision = store.put(f"{prefix}/a", 1).revision
    store.call(SendReport("w", 1, [], {f"{prefix}/a": "No \x1b[2Jgood."}, revision, host="web1"))

    assert config("rejections @").out.split()[-4:] == ["web1", "1", "No", "[2Jgood."]


def test_interrupting_the_wait_says_that_the_rollout_goes_on(refused, store, prefix, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("cluster_admin.management.config.canaries._trying", interrupted)

    assert "goes on. To roll it back, use canary cancel" in refused("set @/a 2 --canary 10 --wait")
    store.end_canary(f"{prefix}/a")


def test_a_forgotten_value_is_not_listed_as_a_deletion(config):
    for line in ("set @/a 1", "set @/a 2 --canary 10", "delete @/a"):
        config(line)

    assert "(no longer kept)" in config("canary list @").out


@pytest.mark.parametrize("line", ["set @/b 3", "set @/b 3 --canary 10", "delete @/b", "delete --prefix @"])
def test_a_write_says_that_it_ends_a_rollout(config, store, prefix, line):
    store.put(f"{prefix}/b", 1)
    store.start_rollout({f"{prefix}/a": 2, f"{prefix}/b": 2}, CanaryOptions())
    assert "canary" not in config("set @/other 1").err

    for options in ("--dry-run", ""):
        assert "This rolls back the canary of '@/b'." in config(f"{line} {options}").err
    store.put(f"{prefix}/b", 4)
