import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from django.core.exceptions import ValidationError
from msgspec.structs import replace

from raftstore.client import Conflict, Invalid, SchemaViolation, ValidationRequired
from raftstore.config import Config, ConfigError, Flag, Setting, Targeted, pinned, status
from raftstore.config.mirror.memory import memory
from raftstore.config.validated_store import ValidatedStore
from raftstore.model import requests
from raftstore.model.api.reports import CanaryReport, ProcessReport, SendReport
from raftstore.model.flags.edits import FlagEdit
from raftstore.model.rights import Acting, Rights
from raftstore.model.values import encode_value
from tests.cluster.harness import Cluster, wait_until


def not_13(value):
    if str(value).endswith("13"):
        raise ValidationError(f"{value} is unlucky.")


@dataclass(frozen=True)
class Range:
    min: int
    max: int

    def __post_init__(self):
        if self.min > self.max:
            raise ValueError("min is above max")


@pytest.fixture
def run(one_node, store, prefix):
    """Runs `raft_config`. `@` stands for the prefix."""

    def run(line, *, fails=False, env=None):
        done = one_node.manage_here("raft_config", *line.replace("@", prefix).split(), env=env, check=False)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return " ".join((done.stdout + done.stderr).split())

    return run


@pytest.fixture
def during_clean():
    return []


@pytest.fixture
def seats(prefix, run, during_clean):
    class Seats(Config, prefix=prefix):
        low: int = 1
        high: int = Setting(10, validators=[not_13])
        key: str = Setting("", secret=True, validators=[not_13])
        size = Targeted[int](1, validators=[not_13])
        sale = Flag()

        def clean(self):
            if self.low > self.high:
                raise ValidationError({"low": "Must not be above the upper limit."})
            if self.sale and self.low == 7:
                raise ValidationError(f"No sale with {self.key}.")
            if during_clean:
                during_clean.pop()()

    run("check --publish")
    return Seats()


@pytest.fixture
def project(store):
    return ValidatedStore(store, store)


@pytest.fixture
def force(store, prefix):
    def force(name, value, **options):
        request = requests.PutKey(encode_value(value), f"{prefix}/{name}", **options)
        request.skip_validators, request.comment = True, "forced"
        return store.call(request)

    return force


def test_commands_refuse_what_validators_and_clean_refuse(seats, run, store, prefix, tmp_path):
    (tmp_path / "both.json").write_text('{"low": 20, "high": 30}')
    (tmp_path / "bad.json").write_text('{"low": 40, "high": 35}')

    assert "13 is unlucky" in run("set @/high 13", fails=True)
    assert "13 is unlucky" in run("set @/high 13 --dry-run", fails=True)
    assert "13 is unlucky" in run('set @/size {"rules":[{"percent":5,"value":13}],"otherwise":1}', fails=True)
    assert f"would make the present value of '{prefix}/low' invalid: Must" in run("set @/high 0", fails=True)
    assert store.list(prefix).items == []
    run("import both.json --prefix @")
    assert "Must not be above" in run("import bad.json --prefix @ --force", fails=True)
    assert "This change would make" in run("delete @/high", fails=True)
    assert f"'{prefix}/low' is refused: Must not be above" in run("set @/low 99", fails=True)
    run("delete --prefix @")


def test_a_promotion_is_validated_like_any_change(seats, run, store, prefix, tmp_path):
    with Cluster(tmp_path / "staging") as other:
        staging = other.form(1).client()
        token = staging.create_token("reader", read=[prefix])
        clusters = {"staging": {"url": list(staging.urls), "token": token}}
        run = partial(run, env={"RAFTSTORE_CLUSTERS": json.dumps(clusters)})
        staging.txn({f"{prefix}/low": 12, f"{prefix}/high": 13, f"{prefix}/key": "in clear"})

        for options in ("", "--dry-run", "--canary 10", "--propose --person ann"):
            assert "13 is unlucky" in run(f"promote @ --from staging {options}", fails=True)
        staging.put(f"{prefix}/high", 14)
        assert "Must not be above" in run("promote @ --from staging --only low", fails=True)
        assert "in clear" not in run("promote @ --from staging")

    assert [item.value for item in store.list(prefix).items] == [14, 12]


def test_any_other_route_is_refused(seats, project, store, prefix):
    first = project.put(f"{prefix}/high", 20).revision
    project.put(f"{prefix}/low", 2)
    store.start_canary(f"{prefix}/low", 99)

    for write in (
        lambda: store.put(f"{prefix}/low", 3),
        lambda: store.put(f"{prefix}/low", 3, dry_run=True),
        lambda: store.schedule(f"{prefix}/low", 3, datetime.now(UTC) + timedelta(days=1)),
        lambda: store.delete(f"{prefix}/high"),
        lambda: store.txn(delete_prefixes=[prefix]),
        lambda: store.undo(first),
        lambda: store.revert(prefix, first),
        lambda: store.end_canary(f"{prefix}/low", keep=True),
    ):
        with pytest.raises(ValidationRequired, match="skip_validators"):
            write()
    with pytest.raises(SchemaViolation):
        project.end_canary(f"{prefix}/low", keep=True)
    store.end_canary(f"{prefix}/low")


def test_skipping_needs_a_comment_and_is_marked(seats, run, store, prefix):
    with pytest.raises(Invalid, match="needs a comment"):
        store.call(requests.PutKey(encode_value(13), f"{prefix}/high", skip_validators=True))

    run("set @/high 13 --skip-validators --comment why")

    assert next(store.history(f"{prefix}/high")).skip_validators
    assert "validators skipped" in run("history @/high")
    assert "13 is unlucky" in run("check", fails=True)


def test_the_ways_back_need_no_validator(seats, project, store, one_node, force, prefix):
    force("low", 50)
    for each in (store, project):
        each.edit_flag(f"{prefix}/sale", FlagEdit("off"))
        each.undo(project.put(f"{prefix}/low", 2).revision)
        project.put(f"{prefix}/low", 3, ttl=600)
        each.end_temporary(f"{prefix}/low")
    assert store.get(f"{prefix}/low").value == 50

    on_call = one_node.client(store.create_token(prefix, write=[prefix], emergency=True))
    request = requests.PutKey(encode_value(13), f"{prefix}/high", emergency=True, comment="why")
    ValidatedStore(on_call, on_call).call(request)


def test_an_older_undo_is_validated(seats, project, prefix):
    raised = project.put(f"{prefix}/high", 30).revision
    project.put(f"{prefix}/low", 20)

    with pytest.raises(SchemaViolation, match="Must not be above"):
        project.undo(raised)


def test_a_write_is_validated_again_if_a_key_that_clean_saw_changes(
    seats, project, force, during_clean, prefix
):
    during_clean.append(lambda: force("high", 4))

    with pytest.raises(SchemaViolation, match="Must not be above"):
        project.put(f"{prefix}/low", 5)


def test_a_repeat_takes_effect_once(seats, project, prefix):
    for name, guard in (("low", 0), ("high", None)):
        first, again = (
            project.put(f"{prefix}/{name}", 5, if_revision=guard, idempotency_key=prefix + name) for _ in "12"
        )
        assert first == again
    with pytest.raises(Conflict):
        project.put(f"{prefix}/low", 4, if_revision=0, idempotency_key=f"{prefix}-other")


def test_a_canary_is_suggested_only_for_a_new_value(seats, project, store, prefix):
    project.put(f"{prefix}/high", 5)

    with pytest.raises(ValidationRequired, match="in a canary"):
        store.put(f"{prefix}/high", 6)
    with pytest.raises(ValidationRequired, match=r"Make the change .* manage\.py\. "):
        store.delete(f"{prefix}/high")


def test_an_approval_is_validated_as_things_then_stand(seats, project, store, one_node, force, prefix):
    token = one_node.client(store.create_token(prefix, write=[prefix], approve=[prefix]))
    bob = token.acting(Acting("bob"))
    proposal = project.propose(requests.PutKey(encode_value(8), f"{prefix}/low"))
    project.put(f"{prefix}/high", 5)

    with pytest.raises(ValidationRequired, match=r"Approve the change .* manage\.py\. "):
        bob.approve(proposal)
    with pytest.raises(SchemaViolation, match="Must not be above"):
        ValidatedStore(bob, token).approve(proposal)
    project.put(f"{prefix}/high", 9)
    assert ValidatedStore(bob, token).approve(proposal).state == "applied"

    bob.approve(force("high", 13, propose=True).id)
    assert next(store.history(f"{prefix}/high")).skip_validators


class TestAScheduledChange:
    @pytest.fixture
    def schedule(self, seats, project, prefix):
        def schedule(name, value, days, **options):
            return project.schedule(f"{prefix}/{name}", value, self.after(days), **options).id

        return schedule

    @pytest.fixture
    def statuses(self, store, prefix):
        return lambda: [each.status for each in store.scheduled(prefix)]

    def after(self, days):
        return datetime.now(UTC) + timedelta(days=days)

    def test_is_kept_valid_by_later_writes(self, schedule, statuses, project, prefix):
        schedule("low", 8, days=2)

        for write in (lambda: project.put(f"{prefix}/high", 5), lambda: schedule("high", 5, days=1)):
            with pytest.raises(SchemaViolation, match=r"change \d+ would become invalid.* Must not be above"):
                write()
        with pytest.raises(SchemaViolation, match="Must not be above"):
            schedule("high", 5, days=3)
        project.put(f"{prefix}/high", 12)
        project.put(f"{prefix}/high", 5, ttl=600)
        project.edit_flag(f"{prefix}/sale", FlagEdit("on"))
        project.delete(f"{prefix}/high")

        assert statuses() == ["pending"]

    def test_is_validated_with_the_values_of_its_time(self, schedule, statuses, project, store, prefix):
        project.put(f"{prefix}/high", 20, ttl=600)
        with pytest.raises(SchemaViolation):
            schedule("low", 15, days=2)
        schedule("high", 20, days=1, ttl=2 * 86_400)
        schedule("low", 15, days=2)
        with pytest.raises(SchemaViolation):
            schedule("low", 15, days=4)
        assert statuses() == ["pending", "pending"]

        store.cancel_scheduled(next(store.scheduled(prefix)).id)

        assert statuses() == ["paused"]

    def test_is_paused_by_a_write_that_skips_validators(
        self, schedule, statuses, force, run, project, store, prefix
    ):
        schedule("low", 8, days=1)

        force("high", 5)

        [paused] = store.scheduled(prefix)
        assert paused.status == "paused" and "validates it again" in paused.reason
        with pytest.raises(ValidationRequired):
            store.resume_scheduled(paused.id)
        with pytest.raises(SchemaViolation, match="Must not be above"):
            project.resume_scheduled(paused.id)
        project.put(f"{prefix}/high", 9)
        run(f"scheduled resume {paused.id}")
        assert statuses() == ["pending"]

    def test_runs_no_validator_when_a_flag_is_switched_off(
        self, schedule, statuses, project, during_clean, prefix
    ):
        schedule("low", 8, days=1)
        during_clean.append(lambda: None)

        project.edit_flag(f"{prefix}/sale", FlagEdit("off"))

        assert during_clean.pop() and statuses() == ["paused"]

    def test_is_named_to_whoever_pauses_it_by_a_write(self, schedule, statuses, run, store, prefix):
        warning = (
            f"pauses the scheduled changes whose validators have read it: id {schedule('low', 8, days=1)}."
        )
        assert "pauses" not in run("set @/high 12")

        assert warning in run("set @/high 5 --skip-validators --comment Agreed --dry-run")
        assert warning in run(f"revert {store.get(f'{prefix}/high').revision}")
        assert statuses() == ["paused"]

    def test_lasts_its_whole_time_if_it_is_resumed_late(self, schedule, project, store, monkeypatch):
        store.pause_scheduled(late := schedule("high", 5, days=1, ttl=86_400))
        schedule("low", 8, days=0.5)
        listed = [replace(it, apply_at=self.after(-2)) if it.id == late else it for it in store.scheduled()]
        monkeypatch.setattr(store, "scheduled", lambda: listed)

        with pytest.raises(SchemaViolation, match="would become invalid"):
            project.resume_scheduled(late)

    def test_is_paused_by_a_write_whose_validators_missed_it(
        self, schedule, statuses, project, during_clean, prefix
    ):
        during_clean.append(lambda: schedule("low", 8, days=1))

        project.put(f"{prefix}/high", 5)

        assert statuses() == ["paused"]

    def test_is_approved_for_its_time(self, schedule, statuses, project, store, one_node, prefix):
        token = one_node.client(store.create_token(prefix, write=[prefix], approve=[prefix]))
        schedule("high", 20, days=1)
        proposal = project.propose(requests.PutKey(encode_value(15), f"{prefix}/low", apply_at=self.after(2)))

        ValidatedStore(token.acting(Acting("bob")), token).approve(proposal)

        assert statuses() == ["pending", "pending"]

    def test_fires_together_with_the_one_that_it_depends_on(self, schedule, project, store, prefix):
        at = datetime.now(UTC) + timedelta(seconds=1)

        project.schedule(f"{prefix}/high", 20, at)
        project.schedule(f"{prefix}/low", 15, at)

        wait_until(lambda: [item.value for item in store.list(prefix).items] == [20, 15])


def test_no_message_shows_a_secret(seats, run, store, prefix):
    editor = ValidatedStore(store.acting(Acting("eve", Rights(write=(prefix,)))), store)
    editor.put(f"{prefix}/key", "hunter2")
    editor.put(f"{prefix}/sale", True)

    for name, value in (("key", "hunter13"), ("low", 7)):
        with pytest.raises(SchemaViolation, match="hidden") as refusal:
            editor.put(f"{prefix}/{name}", value)
        assert "hunter" not in str(refusal.value.to_problem())
    run("set @/key hunter13 --skip-validators --comment why")
    assert "hunter" not in run("check", fails=True)


def test_a_dataclass_checks_itself_published_or_not(run, store, prefix):
    class Shop(Config, prefix=prefix):
        range: Range = Range(1, 2)

    for _ in range(2):
        refusal = run('set @/range {"min":20,"max":5} --type json', fails=True)
        assert "min is above max" in refusal
        assert refusal.count(f"{prefix}/range") == 1
        run("check --publish")
    assert store.list(prefix).items == []


def test_a_worker_validates_a_canarys_value_before_anyone_gets_it(seats, store, prefix):
    assert seats.high == 10
    store.start_canary(f"{prefix}/high", 13, percent=50)

    wait_until(
        lambda: pinned()(lambda: seats.high)() == 13 or store.canary(f"{prefix}/high").state != "running"
    )

    assert store.canary(f"{prefix}/high").state == "rolled_back"
    assert "13 is unlucky" in store.canary(f"{prefix}/high").reason


def test_a_canary_must_be_valid_beside_an_earlier_one(seats, store, prefix):
    assert seats.high == 10
    store.start_canary(f"{prefix}/low", 8, percent=50)
    store.start_canary(f"{prefix}/high", 4, percent=50)

    is_given = pinned()(lambda: seats.high == 4)
    wait_until(lambda: is_given() or store.canary(f"{prefix}/high").state != "running")

    assert f"Beside the running rollout of '{prefix}/low'" in store.canary(f"{prefix}/high").reason
    assert store.canary(f"{prefix}/low").state == "running"
    store.end_canary(f"{prefix}/low")


def test_a_canary_waits_for_every_running_build(seats, store, prefix):
    key = f"{prefix}/high"

    def other_build(number, *canaries):
        process = ProcessReport(id="other", pid=1, build="next", release="", declarations="d", keys=[key])
        return store.call(SendReport("other", number, list(canaries), {}, 0, process=process))

    other_build(1)
    assert seats.high == 10
    started = store.start_canary(key, 20, percent=50)
    wait_until(lambda: memory.canaries)
    assert {pinned()(lambda: seats.high)() for _ in range(100)} == {10}

    other_build(2, CanaryReport(key=key, id=started.id))
    wait_until(lambda: pinned()(lambda: seats.high)() == 20)
    store.end_canary(key)


class TestANewWorker:
    GOOD, BAD = {"min": 3, "max": 4}, {"min": 20, "max": 5}

    @pytest.fixture
    def shop(self, prefix, run):
        class Shop(Config, prefix=prefix):
            range: Range = Range(1, 2)

        run("check --publish")
        return Shop()

    def test_takes_the_last_readable_value_and_reports_the_problem(self, shop, write, store, prefix):
        for value in (self.GOOD, self.BAD, self.BAD):
            write(range=value)

        assert shop.range == Range(3, 4)
        assert list(status().problems) == [f"{prefix}/range"]
        wait_until(lambda: store.rejections(prefix))

    def test_does_not_go_past_a_deletion(self, shop, write, store, prefix):
        write(range=self.GOOD)
        store.delete(f"{prefix}/range")
        write(range=self.BAD)

        assert shop.range == Range(1, 2)

    def test_does_not_go_past_the_end_of_a_temporary_change(self, shop, write, store, prefix):
        write(range=self.BAD)
        store.put(f"{prefix}/range", self.GOOD, ttl=600)
        store.end_temporary(f"{prefix}/range")

        with pytest.raises(ConfigError):
            _ = shop.range

    def test_does_not_go_past_its_own_publication(self, shop, write, store, prefix):
        write(range=self.GOOD)
        write(range=self.BAD)
        store.set_schema(f"{prefix}/range", store.get_schema(f"{prefix}/range"))

        with pytest.raises(ConfigError):
            _ = shop.range

    def test_does_not_go_back_under_another_builds_schema(self, shop, write, store, prefix):
        store.set_schema(f"{prefix}/range", {"type": "object"})
        write(range=self.GOOD)
        write(range=self.BAD)

        with pytest.raises(ConfigError):
            _ = shop.range

    def test_does_not_go_past_a_compaction(self, shop, cluster, follow, prefix):
        follow(cluster)
        cluster.manage_here("raft_config", "check", "--publish")
        store = cluster.client()
        store.put(f"{prefix}/range", self.GOOD)
        store.compact(store.put(f"{prefix}/range", self.BAD).revision)

        with pytest.raises(ConfigError):
            _ = shop.range


def test_without_clean_a_deletion_needs_no_validator(run, project, store, prefix):
    class Rows(Config, prefix=prefix):
        count: int = Setting(10, validators=[not_13])

    run("check --publish")
    project.put(key := f"{prefix}/count", 20)
    with pytest.raises(ValidationRequired):
        store.put(key, 13)

    store.delete(key)

    assert store.list(prefix).items == []
