import re
from datetime import UTC, datetime, timedelta

import pytest
from django.test import override_settings


@pytest.fixture
def gateway(store, prefix, config):
    config("set @/a 1")
    config("protection set @")
    return store.create_token(prefix, approve=[prefix])


def test_ci_proposes_a_file_and_a_person_approves_it(config, refused, gateway, store, prefix):
    line, data = "import - --format json --prefix @", b'{"a": 2, "b": 3}'
    assert "--propose" in refused(line, stdin=data)
    assert "1 added, 1 changed" in config(line, "--propose", "--dry-run", stdin=data).out
    number = config(line, "--propose", "--json", "-m", "Release", stdin=data).json["id"]

    assert "open, 0 of 1 approval" in config("proposal list @").out
    assert "~ @/a = 1 -> 2" in config(f"proposal show {number}").out
    assert "person" in refused(f"proposal approve {number}", token=gateway)
    assert "applied it" in config(f"proposal approve {number} --person ann", token=gateway).out

    assert [item.value for item in store.list(prefix).items] == [2, 3]
    assert "approved by ann" in config("history --prefix @").out


def test_a_job_that_runs_twice_leaves_one_open_proposal(config, gateway, store, prefix):
    def propose(data, *options, **more):
        line = "import - --format json --prefix @ --propose --json"
        return config(line, *options, stdin=data, **more).json["id"]

    plain, secret = b'{"a": 2}', b'{"a": 2, "pw": "hunter2"}'
    variants = (plain,), (b'{"a": 3}',), (plain, "--canary=10"), (secret, "--secret=pw")
    first = [propose(*each) for each in variants]
    assert [propose(*each) for each in variants] == first and len(set(first)) == 4

    ci = store.create_token(f"{prefix}-ci", write=[prefix])
    blind = [propose(secret, "--secret=pw", token=ci) for _ in range(3)]
    assert [store.proposal(each).state for each in blind] == ["outdated", "outdated", "open"]

    config(f"proposal approve {first[1]} --person ann", token=gateway)
    assert store.proposal(propose(plain, "--force")).state == "open"


@pytest.mark.parametrize(
    "line", ["set @/a 2", "delete @/a", "delete --prefix @", "revert --prefix @ --to {}"]
)
def test_each_subcommand_that_writes_can_propose(config, gateway, store, prefix, line):
    line = line.format(store.get(f"{prefix}/a").revision - 1)

    assert "waits for approval" in config(line, "--propose").out

    [proposal] = store.proposals(prefix)
    config(f"proposal reject {proposal.id} --person ann -m No", token=gateway)
    assert (store.proposal(proposal.id).reason, store.get(f"{prefix}/a").value) == ("No", 1)


def test_a_required_rollout_names_the_options_that_start_it(config, refused, store, prefix):
    config("protection set @ --approvals 0 --rollout 1,10,50 --rollout-for 5m --by tenant --max-slowdown 1.5")
    assert "1%, 10%, 50% by tenant" in config("protection list @").out

    options = re.search(r"add: (.*)\. To skip", refused("set @/a 2"))[1]
    config(f"set @/a 2 {options}")

    assert store.canary(f"{prefix}/a").steps == [1, 10, 50]
    assert "--propose" in (early := refused("canary keep @/a")) and "--canary" not in early
    config("canary cancel @/a")


def test_a_proposed_secret_is_shown_only_on_request(config, gateway):
    number = config("set @/s hush --secret --propose --json").json["id"]

    for line in ("proposal list @ --json", f"proposal show {number}", f"proposal show {number} --json"):
        assert "hush" not in config(line).out
    assert "hush" in config(f"proposal show {number} --reveal").out


def test_an_emergency_is_marked_and_a_protection_can_be_removed(config, gateway, store, prefix):
    on_call = store.create_token(f"{prefix}-on-call", write=[prefix], emergency=True)
    config("set @/a 2 --emergency -m Outage", token=on_call)
    assert "emergency  Outage" in config("history --prefix @").out

    config("protection delete @")

    assert config("protection list @ --json").json == {"items": []}
    config("set @/a 3")


@override_settings(TIME_ZONE="Asia/Tokyo")
def test_a_proposals_time_is_shown_in_the_zone_of_the_other_times(config, gateway):
    day = (datetime.now(UTC) + timedelta(days=2)).date()
    number = config(f"set @/a 2 --apply-at {day}T12:00 --propose --json").json["id"]

    assert f"{day} 12:00:00 JST" in config(f"proposal show {number}").out
    assert f"{day} 12:00:00 JST" in config(f"proposal approve {number} --person ann", token=gateway).out


def test_a_proposal_shows_what_follows_and_can_be_proposed_again(config, gateway, store, prefix):
    owned = store.create_token(f"{prefix}-laptop", write=[prefix], owner="ann")
    number = config("set @/a 2 --ttl 1h --propose --json", token=owned).json["id"]
    shown = config(f"proposal show {number}").out
    assert all(text in shown for text in ("owner is ann", "1 h after the last approval", "  @/a = 1"))
    config(f"proposal reject {number} --person bob", token=gateway)

    again = config(f"proposal again {number} --json", token=owned).json["id"]

    assert (store.proposal(again).state, store.proposal(again).changes[0].value) == ("open", 2)
