"""`compare` and `promote` between two clusters, and what `import` and `export` say."""

import io
import json
from pathlib import Path

import pytest
from django.core.management import CommandError

from raftstore.config import checks
from raftstore.config.connection import find_other_cluster
from raftstore.model.api.keys import WILL_END_CANARY
from raftstore.model.requests import ListImported


@pytest.fixture
def staging(shared_cluster, prefix, monkeypatch):
    """The commands reach it with a token that may only read, though it sees secrets."""
    staging = shared_cluster.client()
    token = staging.create_token(prefix, read=[prefix], secrets=True)
    clusters = {"staging": {"url": list(staging.urls), "token": token}}
    monkeypatch.setenv("RAFTSTORE_CLUSTERS", json.dumps(clusters))
    return staging


@pytest.fixture
def fill(prefix):
    return lambda store, **values: store.txn({f"{prefix}/{name}": value for name, value in values.items()})


def values(store, prefix):
    return {item.key.removeprefix(f"{prefix}/"): item.value for item in store.list(prefix).items}


def test_compare_shows_the_differences_and_exits_with_1(config, store, staging, prefix, fill):
    fill(store, same=1, size=20, ours=1, password="hunter1")
    fill(staging, same=1, size=50, theirs=1)
    staging.put(f"{prefix}/password", "hunter2", secret=True)

    with pytest.raises(CommandError, match="differs from staging in 4 keys") as failure:
        config("compare @ --with staging", stdout=(out := io.StringIO()))

    assert failure.value.returncode == 1
    assert out.getvalue().replace(prefix, "@").splitlines() == [
        "- @/ours = 1",
        "~ @/password = (secret)",
        "~ @/size = 20 -> 50",
        "+ @/theirs = 1",
        "1 only in staging (+), 2 different (here -> staging), 1 only here (-), 1 the same.",
    ]
    assert "0 different" in config("compare @/same --with staging").out


def test_a_promotion_is_one_revision_that_can_be_undone(config, store, staging, prefix, fill):
    fill(store, size=20, ours=1, host="production")
    fill(staging, size=50, new=1, host="staging")
    before = values(store, prefix)
    assert "Nothing was written" in config("promote @ --from staging --dry-run").out
    assert [
        item["key"] for item in config("promote @ --from staging --only s* --dry-run --json").json["items"]
    ] == ["@/size"]

    promoted = config("promote @ --from staging --exclude host --json")

    assert values(store, prefix) == {"size": 50, "new": 1, "ours": 1, "host": "production"}
    assert "leaves out keys that only this cluster has: '@/ours'" in promoted.err
    assert not list(store.each(ListImported(prefix)))
    store.undo(promoted.json["revision"])
    assert values(store, prefix) == before
    config("promote @ --from staging --prune")
    config("compare @ --with staging")


@pytest.mark.parametrize("line", ["promote @ --from staging", "import a.json --prefix @"])
def test_a_promotion_or_an_import_can_be_rolled_out(config, store, staging, prefix, fill, line):
    fill(staging, a=1, b=2)
    Path("a.json").write_text('{"a": 1, "b": 2}')

    shown = config(f"{line} --canary 10,50").out

    assert "+ @/b = 2" in shown and "to 10%, then 50%" in shown
    assert values(store, prefix) == {}
    store.end_canary(f"{prefix}/b", keep=True)
    assert "2 unchanged. Nothing was written" in config(f"{line} --canary 10,50 --wait").out


@pytest.mark.parametrize("line", ["promote @ --from staging", "import a.json --prefix @"])
def test_a_promotion_or_an_import_says_that_it_ends_a_rollout(config, store, staging, prefix, fill, line):
    fill(staging, a=1)
    Path("a.json").write_text('{"a": 1}')
    store.start_canary(f"{prefix}/a", 2)

    for options in ("--dry-run", ""):
        assert f"{WILL_END_CANARY} '@/a'" in config(f"{line} {options}").err


def test_secrets_and_temporary_values_are_never_copied(config, store, staging, prefix, fill):
    fill(staging, plain=1, secret_here="hunter2", trial=1, incident=1)
    staging.put(f"{prefix}/secret_there", "hunter2", secret=True)
    staging.put(f"{prefix}/trial", 2, ttl=3600)
    store.put(f"{prefix}/secret_here", "ours", secret=True)
    store.put(f"{prefix}/incident", 0, ttl=3600)

    ran = config("promote @ --from staging --prune --json")

    assert values(store, prefix) == {"plain": 1, "secret_here": "ours", "incident": 0}
    assert ran.json["kept"] == ["@/incident", "@/secret_here", "@/secret_there", "@/trial"]
    assert all(f"'{key}'" in ran.err for key in ran.json["kept"]) and "hunter2" not in ran.out + ran.err


def test_a_promotion_leaves_out_what_would_become_a_secret(config, store, staging, prefix, fill):
    store.set_schema(f"{prefix}/api_key", {"x-raftstore-declared": True, "writeOnly": True})
    fill(staging, plain=1, api_keys="hunter2")

    ran = config("promote @ --from staging --json")

    assert (ran.json["kept"], values(store, prefix)) == (["@/api_keys"], {"plain": 1})


def test_a_promotion_changes_no_list_of_ids_unless_it_is_told_to(config, store, staging, prefix, fill):
    exclusion = {"when": {"tenant": ["globex"]}, "value": False}
    conditions = {"user": {"id": [7]}, "tenant": {"tenant": "acme"}, "team": {"team": {"not_in": [3]}}}
    conditions |= {"country": {"country": ["SE"]}, "age": {"age": {">": 18}}}
    fill(staging, **{name: {"rules": [{"when": when}]} for name, when in conditions.items()})
    fill(staging, ours=True, shared={"rules": [exclusion, {"percent": 50}]})
    fill(store, ours={"rules": [exclusion]}, shared={"rules": [exclusion, {"percent": 5}]})

    ran = config("promote @ --from staging")

    assert "in each cluster: '@/ours', '@/team', '@/tenant', '@/user'." in ran.err
    copied = {name: values(staging, prefix)[name] for name in ("age", "country", "shared")}
    assert values(store, prefix) == copied | {"ours": {"rules": [exclusion]}}
    ran = config("promote @ --from staging --copy-ids --propose --person ann --json")
    assert "user" not in values(store, prefix)
    reviewer = store.create_token(prefix, read=[prefix], approve=[prefix])
    config(f"proposal approve {ran.json['id']} --person bob", token=reviewer)
    assert values(store, prefix) == values(staging, prefix)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("promote @ --from stage", "no cluster 'stage'. It has 'staging'"),
        ("promote @/typo --from staging", "staging has no keys under"),
        ("promote @ --from staging --exclude typo", "The exclude pattern 'typo' matches no key"),
        ("compare @/typo --with staging", "Neither cluster has keys"),
        ("compare other --with staging", "staging: token:.* may not read all of 'other'"),
    ],
)
def test_a_slip_is_refused_and_is_not_taken_for_a_difference(config, staging, fill, line, cause):
    fill(staging, a=1)

    with pytest.raises(CommandError, match=cause) as failure:
        config(line)

    assert failure.value.returncode == (3 if line.startswith("compare") else 1)


def test_each_cluster_gets_only_its_own_token_and_label(alone, refused, monkeypatch):
    monkeypatch.setenv("RAFTSTORE_LABEL", "production")
    url = alone.env["RAFTSTORE_URL"]
    clusters = {"same": {"url": url, "token": alone.token}, "bare": {"url": url, "token": None}}
    monkeypatch.setenv("RAFTSTORE_CLUSTERS", json.dumps(clusters))
    with find_other_cluster("same").connect() as other:
        assert other.cluster()
    monkeypatch.delenv("RAFTSTORE_LABEL")

    assert "has no token" in refused("compare @ --with bare")
    assert "is this very cluster" in refused("promote @ --from same")


@pytest.mark.parametrize(
    "clusters",
    [
        "rst_hidden",
        ["rst_hidden"],
        {"staging": {"token": "rst_hidden"}},
        {"staging": {"url": "n1", "token": "rst_hidden"}},
        {"staging": {"url": "https://n1:8001", "token": "rst_hidden", "ca_file": 1}},
        {"staging": {"url": "https://n1:8001", "token": "rst_hidden", "lable": "staging"}},
    ],
)
def test_a_system_check_finds_a_malformed_entry(settings, clusters):
    settings.RAFTSTORE_CLUSTERS = {
        "staging": {"url": "https://n1:8001", "token": None, "ca_file": Path("ca")}
    }
    assert not list(checks._malformed())
    settings.RAFTSTORE_CLUSTERS = clusters

    [error] = checks._malformed()

    assert "RAFTSTORE_CLUSTERS" in error.msg and "rst_hidden" not in error.msg


def test_an_import_says_what_it_keeps_and_check_counts_it(config, refused, store, prefix):
    Path("a.json").write_text('{"billing": true}')
    config("import a.json --prefix @")
    store.put(f"{prefix}/billing", False)

    assert "! @/billing was changed since the last import" in config("import a.json --prefix @").out
    assert "differs from the file in 1 key" in refused("import a.json --prefix @ --check")
    Path("a.json").write_text('{"billing": 1}')
    assert "Add --force" in refused("import a.json --prefix @")
    assert config("import a.json --prefix @ --force --json").json["drifted"] == ["@/billing"]


@pytest.mark.parametrize("format", ["json", "yaml", "env"])
def test_an_export_of_a_prefix_imports_back(config, store, prefix, format):
    store.txn({f"{prefix}/db/port": 5432, f"{prefix}/rules": {"a": [1]}, f"{prefix}/zip": "007"})

    Path(f"a.{format}").write_text(config(f"export --prefix @ --format {format}").out)

    assert "3 unchanged" in config(f"import a.{format} --prefix @ --prune --check").out


def test_an_export_of_a_misspelt_folder_fails_but_one_with_only_defaults_is_empty(
    config, refused, store, prefix
):
    store.set_schema(f"{prefix}/db/port", {"x-raftstore-declared": True})

    assert "Check its spelling" in refused("export @/bd")
    assert config("export @/db").out == "{}\n"


def test_a_later_file_overrides_an_earlier_one(config, store, prefix, tmp_path):
    (base := tmp_path / "base.yaml").write_text("a: 1\nb: 1")
    (production := tmp_path / "production.yaml").write_text("b: 2")

    config(f"import {base} {production} --prefix @")
    config(f"import {base} {production} --prefix @ --check")

    assert [item.value for item in store.list(prefix).items] == [1, 2]
