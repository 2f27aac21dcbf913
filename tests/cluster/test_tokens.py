"""`raft_token`."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from raftstore.client import Forbidden, Unauthenticated
from raftstore.model import requests
from raftstore.model.rights import Rights
from tests.cluster.harness import manage_here


def listed(store, name):
    return next(token for token in store.call(requests.ListTokens()).items if token.name == name)


def test_a_token_is_printed_alone_has_its_scope_and_can_be_revoked(shared_cluster, store, prefix):
    scope = (
        "--read",
        f"{prefix}/a",
        "--read",
        f"{prefix}/b",
        "--write",
        f"{prefix}/c",
        "--secrets",
        "--backup",
    )
    token = shared_cluster.manage_here("raft_token", "create", prefix, *scope).stdout.removesuffix("\n")

    assert listed(store, prefix).rights == Rights(
        (f"{prefix}/a", f"{prefix}/b"), (f"{prefix}/c",), True, True
    )
    scoped = shared_cluster.client(token)
    scoped.put(f"{prefix}/c", 1)
    with pytest.raises(Forbidden):
        scoped.put(f"{prefix}/a", 1)
    table = shared_cluster.manage_here("raft_token", "list").stdout
    assert f"write {prefix}/c; secrets; backup" in table and token not in table
    assert "admin permission" in shared_cluster.refusal("raft_token", "list", env={"RAFTSTORE_TOKEN": token})
    assert "already a token" in shared_cluster.refusal("raft_token", "create", prefix)

    shared_cluster.manage_here("raft_token", "revoke", prefix)
    with pytest.raises(Unauthenticated):
        scoped.get(f"{prefix}/c")


def test_an_expiry_is_a_span_or_a_time(shared_cluster, store, prefix):
    in_a_month = datetime.now(UTC).replace(microsecond=0) + timedelta(days=30)
    for name, when in enumerate(("30d", "720h", in_a_month.isoformat(), f"{in_a_month:%Y-%m-%dT%H:%M:%S}")):
        shared_cluster.manage_here("raft_token", "create", f"{prefix}-{name}", "--expires", when)
        assert abs(listed(store, f"{prefix}-{name}").expires_at - in_a_month) < timedelta(minutes=5)

    for when, why in (
        ("soon", "is not a time"),
        ("9" * 30 + "d", "is not a time"),
        ("2001-01-01", "future"),
    ):
        assert why in shared_cluster.refusal("raft_token", "create", prefix, "--expires", when)


def test_a_name_is_shown_as_text(shared_cluster, prefix):
    shared_cluster.manage_here("raft_token", "create", f"[bold]{prefix} :smile:")

    assert f"[bold]{prefix} :smile:" in shared_cluster.manage_here("raft_token", "list").stdout


def test_a_data_directory_is_the_way_back_from_a_lock_out(shared_cluster, prefix, tmp_path):
    data_dir = shared_cluster.followers()[0].data_dir

    made = manage_here("raft_token", "--json", "create", prefix, "--admin", "--data-dir", data_dir)

    assert shared_cluster.client(json.loads(made.stdout)["token"]).call(requests.WhoAmI()).rights.admin
    assert "holds no node" in shared_cluster.refusal("raft_token", "create", "x", "--data-dir", tmp_path)
