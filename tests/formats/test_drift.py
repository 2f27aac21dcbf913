"""An import leaves alone what people have changed since the last one."""

import json
import random

import pytest

from raftstore.config.fields import Spec, TargetedField, schema_of
from raftstore.formats import apply_import, importing, plan_import, preview_import
from raftstore.formats.drift import fingerprint
from raftstore.model import requests
from raftstore.model.api.canaries import CanaryOptions
from raftstore.model.errors import ApprovalRequired, Conflict, Invalid
from raftstore.model.flags.edits import FlagEdit
from raftstore.model.rights import Acting
from raftstore.model.values import encode_value
from raftstore.state import imports
from raftstore.state.documents import KeyOp
from raftstore.state.keys import WriteKeys
from tests.cluster.harness import Cluster
from tests.state.applying import Applying

BY_TENANT = TargetedField(Spec, "any", "flag", bool, Spec(False, by="tenant"), is_flag=True)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """For the tests that compact it, or rotate its secret."""
    with Cluster(tmp_path_factory.mktemp("drift")) as cluster:
        yield cluster.form(1)


@pytest.fixture
def deploy(store, plan):
    def deploy(content, store=store, **options):
        apply_import(store, planned := plan(content, store=store, **options))
        return planned

    return deploy


def names(keys):
    return [key.partition("/")[2] for key in keys]


def remembered(store, prefix):
    return {
        item.key.partition("/")[2]: item.fingerprint for item in store.each(requests.ListImported(prefix))
    }


def test_a_deploy_keeps_an_incidents_fix_until_it_is_forced(store, prefix, deploy, stored):
    deploy({"billing": True, "gone": 1, "size": 1})
    store.txn({f"{prefix}/billing": False}, [f"{prefix}/gone"])

    for size in (1, 2):
        kept = deploy({"billing": True, "gone": 1, "size": size})
        assert (names(kept.kept), stored()) == (["billing", "gone"], {"billing": False, "size": size})
        assert f"kept as they are: '{prefix}/billing', '{prefix}/gone'" in kept.notes[0]

    forced = deploy({"billing": True, "gone": 1, "size": 2}, force=True)
    assert (names(forced.drifted), stored()) == (["billing", "gone"], {"billing": True, "gone": 1, "size": 2})


@pytest.mark.parametrize(
    ("schema", "text", "before", "fix"),
    [
        ({}, "5", 1, None),
        ({"type": "string", "format": "duration"}, "5m", "PT300S", "PT1H"),
        (schema_of(BY_TENANT), '{"rules":[{"percent":50}]}', {"rules": [{"percent": 5}]}, False),
    ],
    ids=["type", "duration", "split"],
)
def test_a_fix_that_changes_how_the_file_is_converted_is_no_change_to_the_file(
    store, prefix, deploy, stored, schema, text, before, fix
):
    key = f"{prefix}/db/size"
    store.put(key, before)
    store.set_schema(key, schema)
    deploy(f"DB_SIZE={text}", name="a.env")
    store.delete(key) if fix is None else store.put(key, fix)

    assert deploy(f"DB_SIZE={text}", name="a.env").kept == [key]
    assert stored() == ({} if fix is None else {"db/size": fix})


@pytest.mark.parametrize("prune", [False, True])
def test_a_plan_that_is_made_again_is_a_repeat_of_the_same_import(store, prefix, deploy, plan, prune):
    deploy({"known": 1, "changed": 1, "gone": 1})
    store.txn({f"{prefix}/unseen": 1, f"{prefix}/added": 1})
    file = {"known": 1, "changed": 2, "unseen": 1}
    revision = apply_import(store, first := plan(file, prune=prune), idempotency_key=prefix)

    again = plan(file, prune=prune, revision=first.revision)

    assert again.differences == first.differences
    assert apply_import(store, again, idempotency_key=prefix) == revision


def test_making_the_cluster_forget_gets_round_no_protection(store, prefix, deploy, limited, stored):
    deploy({"billing": True})
    store.put(f"{prefix}/billing", False)
    store.protect(prefix, approvals=1)

    limited.call(requests.RecordImport({f"{prefix}/a": None, f"{prefix}/billing": None, "elsewhere": "abc"}))

    with pytest.raises(ApprovalRequired):
        deploy({"billing": True})
    assert (stored(), remembered(store, "elsewhere")) == ({"billing": False}, {})
    [entry] = store.each(requests.Audit(subject=f"{prefix}/billing"))
    assert entry.action == "import.record"
    store.unprotect(prefix)


def test_every_key_that_changed_on_both_sides_is_named(store, prefix, deploy, stored):
    keys = [f"k{number:02}" for number in range(25)]
    deploy(dict.fromkeys(keys, 1))
    store.txn({f"{prefix}/{key}": 2 for key in keys})

    with pytest.raises(Conflict, match="both in the file and by other means") as refused:
        deploy(dict.fromkeys(keys, 3) | {"new": 1})

    assert all(f"{prefix}/{key}" in refused.value.detail for key in keys)
    assert stored() == dict.fromkeys(keys, 2)


def test_an_import_that_changes_no_value_still_becomes_the_base(store, prefix, deploy, plan, stored):
    revision = store.put(f"{prefix}/a", 1).revision
    preview_import(store, plan({"a": 1}))
    assert remembered(store, prefix) == {}

    assert not deploy({"a": 1}).ops and store.get(f"{prefix}/a").revision == revision
    assert not plan({"a": 1}).fingerprints, "so a repeat writes nothing at all"
    store.put(f"{prefix}/a", 2)
    assert deploy({"a": 1}).kept

    deploy({"a": 2})
    deploy({"a": 3})
    assert stored() == {"a": 3}


def test_keys_that_do_not_fit_in_the_transaction_are_remembered_too(store, prefix, deploy, monkeypatch):
    monkeypatch.setattr(importing, "MAX_KEYS_PER_REVISION", 2)
    store.txn({f"{prefix}/{name}": 1 for name in "abcde"})

    deploy(dict.fromkeys("abcdef", 1))

    assert [*remembered(store, prefix)] == [*"abcdef"]


def test_undoing_an_import_is_not_undone_by_the_next(store, prefix, deploy, stored):
    deploy({"a": 1})
    deploy({"a": 2})
    store.undo(store.get(f"{prefix}/a").revision)

    assert (names(deploy({"a": 2}).kept), stored()) == (["a"], {"a": 1})


def test_pruning_keeps_what_was_added_since_and_refuses_what_was_changed(store, prefix, deploy, stored):
    store.put(f"{prefix}/before", 1)
    deploy({"a": 1, "b": 1})
    store.txn({f"{prefix}/kill_switch": True, f"{prefix}/b": 2})

    with pytest.raises(Conflict, match=r"both in the file.*/b'"):
        deploy({"a": 1}, prune=True)
    store.delete(f"{prefix}/b")
    for name in "xyz":
        assert names(deploy({name: 1}, prune=True).kept) == ["kill_switch"]
        assert stored() == {name: 1, "kill_switch": True}

    for _ in range(2):
        deploy({"z": 1}, prune=True, force=True)
    assert [*stored()] == [*remembered(store, prefix)] == ["z"]


def test_a_value_that_matched_only_for_a_time_is_written_afterwards(store, prefix, deploy, stored):
    deploy({"a": 1})
    store.put(f"{prefix}/a", 2, ttl=3600)
    assert names(deploy({"a": 1}).kept) == ["a"]
    assert not deploy({"a": 2}).ops

    store.end_temporary(f"{prefix}/a")

    assert not deploy({"a": 2}).kept and stored() == {"a": 2}


def test_two_files_share_a_prefix(store, prefix, deploy, stored):
    for value in (1, 2):
        deploy({"a": value, "both": "first"}, name="first.json")
        deploy({"b": value, "both": "second"}, name="second.json")
    store.put(f"{prefix}/a", 9)

    assert not deploy({"b": 3}, name="second.json").kept
    assert names(deploy({"a": 2}, name="first.json").kept) == ["a"]
    assert stored() == {"a": 9, "b": 3, "both": "second"}


@pytest.mark.parametrize("sees_secrets", [True, False])
def test_a_deploy_keeps_a_fix_from_another_file(store, limited, deploy, stored, sees_secrets):
    file = {"billing": True, "password": "old", "size": 1}
    fix = {"billing": False, "kill_switch": True, "password": "new"}
    deploy(file, name="build-1/shop.json", secret_globs=["password"])
    deploy({"billing": "off"}, name="first-try.json")
    deploy(fix, name="fix.json")

    kept = deploy(
        file | {"size": 2}, name="build-2/shop.json", prune=True, store=store if sees_secrets else limited
    ).kept

    assert (names(kept), stored()) == ([*fix], fix | {"size": 2})


def test_a_file_that_has_caught_up_with_a_fix_is_in_charge_again(deploy, stored):
    deploy({"a": 1})
    deploy({"a": 2}, name="fix.json")
    with pytest.raises(Conflict, match="both in the file and by other means"):
        deploy({"a": 3})

    deploy({"a": 2})
    deploy({"a": 1})
    assert stored() == {"a": 1}
    deploy({"a": 2}, name="fix.json")
    assert stored() == {"a": 2}


def test_a_renamed_file_takes_over(store, prefix, deploy, stored):
    deploy({"fixed": 1, "changed": 1, "removed": 1})
    store.put(f"{prefix}/fixed", 9)

    deploy({"fixed": 1, "changed": 2}, name="renamed.json", prune=True)

    assert stored() == {"fixed": 9, "changed": 2}


def test_a_proposed_import_becomes_the_base_only_once_it_is_approved(
    shared_cluster, store, prefix, deploy, plan
):
    deploy({"a": 1})
    store.put(f"{prefix}/same", 1)
    before = remembered(store, prefix)
    reviewer = shared_cluster.client(store.create_token(prefix, read=[prefix], approve=[prefix])).acting(
        Acting("bob")
    )
    author = store.acting(Acting("ann"))
    [txn] = importing.transactions(plan({"a": 2, "same": 1}), "", batches=False)

    reviewer.reject(rejected := author.propose(txn))
    again = author.propose_again(rejected)
    assert remembered(store, prefix) == before
    reviewer.approve(again)

    assert remembered(store, prefix) == {"a": fingerprint(encode_value(2)), "same": before["a"]}


@pytest.mark.parametrize("keep", [False, True])
def test_a_rolled_out_import_becomes_the_base_only_once_it_is_promoted(store, prefix, deploy, plan, keep):
    deploy({"a": 1})
    before = remembered(store, prefix)

    started = apply_import(store, plan({"a": 2, "b": 2}), canary=CanaryOptions(steps=(10, 50)))
    assert (store.canary(f"{prefix}/b").id, remembered(store, prefix)) == (started, before)
    store.end_canary(f"{prefix}/a", keep=keep)

    assert remembered(store, prefix) == (
        dict.fromkeys("ab", fingerprint(encode_value(2))) if keep else before
    )


def test_a_token_that_cannot_see_a_secret_learns_nothing_and_loses_nothing(
    store, prefix, deploy, limited, stored
):
    deploy({"password": "one"}, store=limited, secret_globs=["password"])
    deploy({"password": "two"}, store=limited)
    assert (stored(), remembered(limited, prefix)) == ({"password": "two"}, {"password": None})

    store.put(f"{prefix}/password", "rotated")

    guesses = [deploy({"password": guess}, store=limited) for guess in ("two", "rotated", "wrong")]
    assert guesses[0] == guesses[1] == guesses[2] and "cannot be compared" in guesses[0].notes[0]
    store.put(f"{prefix}/password", "public", secret=False)
    assert remembered(limited, prefix) == {"password": None}


def test_a_reader_may_import_what_matches_but_records_nothing(shared_cluster, store, prefix, deploy):
    store.put(f"{prefix}/a", 1)

    deploy({"a": 1}, store=shared_cluster.client(store.create_token(prefix, read=[prefix])))

    assert remembered(store, prefix) == {}


def test_a_secrets_base_is_unreadable_on_disk_and_outlasts_a_rotation_and_a_restore(
    node, prefix, deploy, tmp_path
):
    store = node.client()
    limited = node.client(store.create_token(prefix, read=[prefix]))
    deploy({"password": "hunter2"}, store=store, secret_globs=["password"])
    store.delete(f"{prefix}/password")

    secret = store.call(requests.RotateSecret()).secret
    store.compact(store.put(f"{prefix}/other", 1).revision)

    assert remembered(limited, prefix) == {"password": None}
    node.manage_here("raft_backup", tmp_path / "backup")
    backup = (tmp_path / "backup").read_bytes()
    assert f"{prefix}/password".encode() in backup
    assert fingerprint(encode_value("hunter2")).encode() not in backup

    with Cluster(tmp_path / "restored") as other:
        other.token, new = node.token, other.new_node("restored")
        node.manage_here("raft_restore", tmp_path / "backup", *new.options, env={"RAFTSTORE_SECRET": secret})
        restored = new.start().client()
        assert names(deploy({"password": "hunter2"}, store=restored).kept) == ["password"]


def test_only_the_oldest_deleted_keys_are_forgotten(monkeypatch):
    monkeypatch.setattr(imports, "MAX_SPARE_IMPORT_RECORDS", 2)
    applying = Applying()

    for key in "abcde":
        applying.do(WriteKeys([KeyOp(key, b"1")], 0, imported={key: imports.ImportBase(b"?", 0, 0)}))
        if key != "a":
            applying.do(WriteKeys([KeyOp(key, None)], 0))

    assert sorted(applying.state[imports.IMPORTED]) == [*"acde"]


class Model:
    """What should happen, by plain values. None stands for a key that is absent."""

    def __init__(self):
        self.values, self.ways_back, self.last_file, self.touched = {}, {}, {}, set()

    def write(self, key, value, *, is_temporary=False):
        if is_temporary:
            self.ways_back.setdefault(key, self.values.get(key))
        else:
            self.ways_back.pop(key, None)
        self.values = {k: v for k, v in (self.values | {key: value}).items() if v is not None}
        if self.last_file:
            self.touched.add(key)

    def outcome(self, key, wanted):
        now = self.values.get(key)
        if wanted == now:
            return "same"
        if key not in self.last_file and wanted is None and key in self.touched:
            return "kept"
        base = self.last_file.get(key, now)
        if wanted == base:
            return "kept"
        return "written" if now == base and key not in self.ways_back else "refused"

    def deploy(self, file, prune, force):
        """The keys by their outcome. Nothing changes if any is refused."""
        keys = {*file, *(self.values if prune else ())}
        outcomes = {key: "written" if force else self.outcome(key, file.get(key)) for key in sorted(keys)}
        if "refused" not in outcomes.values():
            if prune:
                self.last_file = {key: value for key, value in self.last_file.items() if key in keys}
            for key, outcome in outcomes.items():
                if outcome == "written":
                    self.write(key, file.get(key))
                if outcome == "written" and key not in file:
                    self.last_file.pop(key, None)
                elif outcome == "kept" or key not in self.ways_back:
                    self.last_file[key] = file.get(key)
        return [[key for key in outcomes if outcomes[key] == wanted] for wanted in ("kept", "refused")]


@pytest.mark.parametrize("seed", range(4))
def test_no_edit_is_lost_and_no_change_to_the_file_is_skipped_in_silence(node, prefix, seed):
    store, rng, model, file, seen = node.client(), random.Random(seed), Model(), {"anchor": 0}, set()

    def deploy(prune, force):
        kept, refused = model.deploy(file, prune, force)
        data = json.dumps(file).encode()
        try:
            plan = plan_import(store, data, name="a.json", prefix=prefix, prune=prune, force=force)
        except Conflict as error:
            assert sorted(names(error.facts["keys"])) == refused
            return "refused"
        apply_import(store, plan)
        assert (names(plan.kept), refused) == (kept, [])
        for key in {key for key in file if model.values.get(key) != file[key]}:
            assert f"'{prefix}/{key}'" in " ".join(plan.notes)
        return "kept" if kept else "imported"

    store.put(f"{prefix}/a", 0)
    model.write("a", 0)
    for _ in range(150):
        name, value = rng.choice("abcd"), rng.choice([None, 1, 2, 3])
        key = f"{prefix}/{name}"
        match rng.choice(["file", "file", "person", "temporary", "end", "compact", *["import"] * 4]):
            case "file":
                file = {k: v for k, v in (file | {name: value}).items() if v is not None}
            case "person" if value or name in model.values:
                store.txn({key: value} if value else {}, [] if value else [key])
                model.write(name, value)
            case "temporary" if value:
                store.put(key, value, ttl=3600)
                model.write(name, value, is_temporary=True)
            case "end" if name in model.ways_back:
                store.end_temporary(key)
                model.write(name, model.ways_back[name])
            case "compact":
                store.compact(store.list(prefix).revision)
            case "import":
                seen.add(deploy(prune=rng.random() < 0.5, force=rng.random() < 0.15))
        assert {item.key.partition("/")[2]: item.value for item in store.list(prefix).items} == model.values

    assert seen == {"refused", "kept", "imported"}


def test_a_secret_whose_deletion_was_compacted_is_imported_as_a_secret(node, prefix, deploy):
    store, key = node.client(), f"{prefix}/password"
    store.put(key, "hunter1", secret=True)
    store.delete(key)
    store.compact(store.put(f"{prefix}/other", 1).revision)
    assert list(store.each(requests.ListSecrets(prefix))) == []

    planned = deploy({"password": "hunter2"}, store=store)

    assert [(each.secret, bool(each.raw)) for each in planned.differences] == [(True, False)]
    assert store.get(key).secret and list(store.each(requests.ListSecrets(prefix))) == [key]


def test_a_flags_switch_and_percentage_in_a_file_keep_an_exclusion(store, prefix, deploy):
    store.set_schema(key := f"{prefix}/new", schema_of(BY_TENANT))
    exclusion = {"when": {"tenant": ["globex"]}, "value": False}

    def state():
        flag = store.get(key).value
        assert flag["rules"][0] == exclusion
        return flag["enabled"], [rule["percent"] for rule in flag["rules"][1:]], flag["otherwise"]

    assert not deploy({"new": "10%"}).notes
    store.edit_flag(key, FlagEdit("exclude", attribute="tenant", values=("globex",)))
    assert "keep rules that are not in the file" in deploy({"new": "10%"}).notes[0]
    deploy({"new": "50%"})
    assert state() == (True, [50], False)

    store.edit_flag(key, FlagEdit("off"))
    assert deploy({"new": "50%"}).kept == [key]
    with pytest.raises(Conflict):
        deploy({"new": "60%"})
    assert deploy({"new": "off"}).unchanged == 1
    deploy({"new": "on"})
    assert state() == (True, [], True)

    store.put(key, False, ttl=600)
    deploy({"new": "5%"}, force=True)
    assert state() == (True, [5], False)
    deploy({"new": True})
    assert store.get(key).value is True


def test_a_conflict_names_the_other_changes_that_forcing_would_undo(store, prefix, deploy):
    deploy({"billing": True, "size": 1})
    store.txn({f"{prefix}/billing": False, f"{prefix}/size": 2})

    with pytest.raises(Conflict, match=f"would also undo the changes to '{prefix}/billing'"):
        deploy({"billing": True, "size": 3})


@pytest.mark.parametrize(("first", "second"), [("70%", "80%"), ("0.5%", "on"), ("off", "5%"), ("on", "off")])
def test_an_exclusion_does_not_conflict_with_a_files_next_step(store, prefix, deploy, first, second):
    store.set_schema(key := f"{prefix}/nav", schema_of(BY_TENANT))
    deploy({"nav": first})
    store.edit_flag(key, FlagEdit("exclude", attribute="tenant", values=("globex",)))

    with pytest.raises(Conflict, match="both in the file and by other means"):
        deploy({"nav": {"rules": [{"percent": 90}]}})
    assert names(each.key for each in deploy({"nav": second}).differences) == ["nav"]

    assert store.get(key).value["rules"][0] == {"when": {"tenant": ["globex"]}, "value": False}


def test_a_file_overrides_its_base_and_both_keep_an_incidents_fix(store, prefix, deploy, stored):
    def both(base, production):
        files = [("base.json", json.dumps(base).encode())]
        return deploy(production, name="production.json", base_files=files, prune=True)

    deploy({"db": {"host": "local", "port": 1}, "billing": True}, name="base.json")
    deploy({"db": {"host": "live"}}, name="production.json")
    store.put(f"{prefix}/billing", False)
    base = {"db": {"host": "other", "port": 2}, "billing": True}

    assert names(both(base, {"db": {"host": "live"}}).kept) == ["billing"]
    assert stored() == {"db/host": "live", "db/port": 2, "billing": False}

    both(base, {})
    assert stored()["db/host"] == "other"

    with pytest.raises(Invalid, match="holds no keys"):
        both({}, {"billing": False})


def test_files_of_two_formats_are_not_imported_together(plan):
    with pytest.raises(Invalid, match=r"^app\.json: .* need one format"):
        plan({"a": 1}, base_files=[(".env", b"a=2")])
