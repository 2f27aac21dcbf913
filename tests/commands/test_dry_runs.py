"""`--dry-run` fails whenever the write would, and `import --check` tells a difference from a failure."""

from pathlib import Path

import pytest
from django.core.management import CommandError


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("set @/size 50", "~ @/size = 20 -> 50"),
        ("set @/size 50 --apply-at tomorrow", "~ @/size = 20 -> 50"),
        ("set @/pin 1234 --secret", "+ @/pin = (secret)"),
        ("delete @/size", "- @/size = 20"),
        ("delete --prefix @", "- @/size = 20"),
        ("revert REVISION", "- @/size = 20"),
        ("revert --prefix @ --to BEFORE", "- @/size = 20"),
        ("revert --prefix @ --to BEFORE --batches", "- @/size = 20"),
        ("import a.yaml --prefix @ --prune", "~ @/size = 20 -> 50"),
    ],
)
def test_a_dry_run_shows_the_change_and_needs_the_right_to_write(config, refused, store, prefix, line, shown):
    Path("a.yaml").write_text("size: 50")
    reader = store.create_token(prefix, read=[prefix])
    store.put(f"{prefix}2", "a revision to go back to")
    revision = store.put(f"{prefix}/size", 20).revision
    line = line.replace("REVISION", str(revision)).replace("BEFORE", str(revision - 1))

    assert config(line, "--dry-run").out.startswith(f"{shown}\n")
    assert config(line, "--dry-run", "--json").json["applied"] is False
    assert "may not write" in refused(line, "--dry-run", token=reader)
    assert (store.list(prefix).revision, list(store.scheduled(prefix))) == (revision, [])


def test_a_dry_run_gets_the_refusal_of_the_write(config, refused, store, prefix):
    Path("a.yaml").write_text("size: 500")
    first = store.put(f"{prefix}/size", 1).revision
    store.put(f"{prefix}/size", 2)
    store.set_schema(f"{prefix}/size", {"maximum": 100})

    for line in ("set @/size 500", "import a.yaml --prefix @", f"revert {first}", "delete @/none"):
        assert refused(line, "--dry-run") == refused(line)


def test_a_dry_run_and_the_write_both_hint_at_a_declared_name(config, store, prefix):
    Path("a.yaml").write_text("page_sice: 5")
    store.set_schema(f"{prefix}/page_size", {"x-raftstore-declared": True})

    for line in ("set @/page_sise 30", "import a.yaml --prefix @"):
        for options in (["--dry-run"], []):
            assert "Did you mean '@/page_size'?" in config(line, *options).err


def test_check_needs_only_to_read_and_tells_a_difference_from_a_failure(config, store, prefix):
    reader = store.create_token(prefix, read=[f"{prefix}/a"])
    store.put(f"{prefix}/a", 1)

    def exit_code(text, name="a.yaml", token=reader):
        Path("a.yaml").write_text(text)
        try:
            config(f"import {name} --prefix @ --check", token=token)
        except CommandError as error:
            return error.returncode
        return 0

    assert [exit_code(text) for text in ("a: 1", "a: 2", "a: [", "a: 1\nhidden: 1")] == [0, 1, 3, 3]
    assert exit_code("a/pin: '<raftstore: masked secret>'") == 1
    assert exit_code("a: 1", name="missing.yaml") == exit_code("a: 1", token="wrong") == 3
