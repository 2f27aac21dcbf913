"""Who counts as one person, what stops when a permission is lost, and the ways round a protection."""

import json
from urllib.parse import quote

import pytest

from raftstore.model.errors import TooLarge
from raftstore.model.limits import MAX_OPEN_PROPOSALS_EACH, MAX_RUNNING_CANARIES_EACH
from raftstore.model.rights import Rights
from raftstore.state.accounts import ACCOUNTS, AccountRecord, SetAccount
from raftstore.state.canaries import CANARIES
from raftstore.state.canary_actions import StartCanary
from raftstore.state.documents import KeyOp, Signature
from raftstore.state.keys import WriteKeys
from raftstore.state.timers import FireTimers
from tests.api.lanes import later
from tests.api.test_approvals import Team, acting, team  # noqa: F401
from tests.api.test_canaries import start, start_approved
from tests.state.applying import Applying

# ruff: noqa: F811


def known_as(api, name, id):
    header = quote(json.dumps({"person": name, "id": id}))
    return api.using(api.headers["Authorization"][7:], Raftstore_Acting=header)


def token(log, name, **fields):
    log.do(SetAccount(name, AccountRecord(name, Rights(write=("",)), **fields), 0, "create"))
    return log.state[ACCOUNTS][name].stamp


def test_a_rename_makes_nobody_a_second_person(fast, prefix):
    team = Team(fast, prefix, approvals=2)
    proposal = team.propose(2, known_as(team.gateway, "ann", "1"))

    known_as(team.gateway, "not ann", "1").refused(403, "POST", "approve", proposal)
    for name in ("bob", "robert"):
        assert known_as(team.gateway, name, "2").ok("POST", "approve", proposal)["approvals_missing"] == 1

    assert known_as(team.gateway, "cat", "3").ok("POST", "approve", proposal)["state"] == "applied"


def test_a_new_name_is_the_same_person_without_the_id_too(fast, prefix):
    team = Team(fast, prefix, approvals=2)
    proposal = team.propose(2, known_as(team.gateway, "ann", "1"))
    known_as(team.gateway, "bob", "2").ok("POST", "approve", proposal)
    people = [
        {"name": name, "id": id, "rights": {"admin": True}} for name, id in [("annie", "1"), ("rob", "2")]
    ]
    team.gateway.ok("POST", "people", {"people": people})

    acting(team.gateway, "Annie").refused(403, "POST", "approve", proposal)
    assert acting(team.gateway, "rob").ok("POST", "approve", proposal)["approvals_missing"] == 1
    assert acting(team.gateway, "cat").ok("POST", "approve", proposal)["state"] == "applied"


def test_a_proposal_says_that_its_change_is_paused_for_lack_of_approvals(fast, prefix):
    team = Team(fast, prefix)
    proposal = team.ci.ok("PUT", f"keys/{team.key}", {"value": 2, "apply_at": later(9000), "propose": True})
    known_as(team.gateway, "bob", "2").ok("POST", "approve", proposal)

    team.gateway.ok("POST", "people", {"people": [{"name": "bob", "id": "2", "rights": {}}]})

    assert "paused. Too few of its approvals" in team.item(proposal)["reason"]


@pytest.mark.parametrize("person", [None, "somebody else"])
def test_a_tokens_owner_cannot_approve_its_proposals_whomever_it_acts_for(team, prefix, person):
    owned = team.admin.granted(write=[prefix], owner="Ann")
    proposal = team.propose(2, acting(owned, person) if person else owned)
    team.gateway.ok("POST", "people", {"people": [{"name": "ann", "id": "1"}]})

    for owner in (team.ann, known_as(team.gateway, "renamed", "1")):
        owner.refused(403, "POST", "approve", proposal)

    assert (team.item(proposal)["owner"], team.item(proposal).get("is_unowned")) == ("Ann", None)
    assert team.bob.ok("POST", "approve", proposal)["state"] == "applied"


def test_a_token_belongs_to_whoever_creates_it(team, prefix):
    laptop = team.admin.granted(admin=True, owner="ann")

    for creator in (laptop, acting(team.admin, "ann")):
        proposal = team.propose(2, creator.granted(write=[prefix]))
        team.ann.refused(403, "POST", "approve", proposal)

    shared = [
        {"write": [prefix], "approve": [prefix]},
        {"read": [prefix]},
        {"write": [prefix], "owner": "ci"},
    ]
    names = [laptop.granted(**each).name for each in shared]
    owners = {item["name"]: item.get("owner") for item in team.admin.items("tokens")}
    assert [owners[name] for name in names] == [None, None, "ci"]


def test_reviewers_see_when_nobody_knows_who_holds_the_token(team):
    authors = team.ci, acting(team.ci, "anyone"), team.ann

    assert [team.item(team.propose(2, by)).get("is_unowned") for by in authors] == [True, True, None]


def test_what_a_person_proposed_approved_scheduled_or_started_stops_with_their_permission(fast, prefix):
    team = Team(fast, f"{prefix}/guarded", approvals=2)
    project = fast.granted(write=[prefix], approve=[prefix])
    ann = known_as(project, "ann", "1")
    own, other = team.propose(2, ann), team.propose(3)
    ann.ok("POST", "approve", other)
    ann.ok("PUT", f"keys/{prefix}/s", {"value": 1, "apply_at": later(9000)})
    ann.put(f"{prefix}/t", 1, ttl=600)
    canary = start(fast, f"{prefix}/c", by=ann)
    assert (project.items("people"), team.gateway.items("people")) == (
        [{"name": "ann", "id": "1"}],
        [],
    )

    def states():
        [scheduled] = fast.items("scheduled", prefix=prefix)
        return (
            team.item(own)["state"],
            team.item(other)["approved_by"],
            scheduled["status"],
            canary.item["state"],
        )

    gone = {"people": [{"name": "ann", "id": "1", "rights": {}}]}
    team.gateway.ok("POST", "people", gone)
    project.ok("POST", "people", {"people": [{"name": "ann", "id": "1", "rights": {"admin": True}}]})
    assert states() == ("open", ["ann"], "pending", "running")

    project.ok("POST", "people", gone)

    assert states() == ("outdated", [], "failed", "rolled_back")
    assert len(fast.items("temporary", prefix=prefix)) == 1


def test_an_approved_change_that_still_waits_stops_with_its_approvers_permission(team, prefix):
    team.ann.ok("POST", "approve", proposal := team.propose(2, apply_at=later(9000)))
    canary = start_approved(team, f"{prefix}/c")

    team.admin.ok("DELETE", f"tokens/{team.gateway.name}")

    assert (team.ci.items("scheduled", prefix=prefix)[0]["status"], canary.item["state"]) == (
        "paused",
        "rolled_back",
    )
    assert "paused" in team.item(proposal)["reason"]


def test_a_canary_ends_when_its_authors_token_is_revoked(fast, prefix):
    canary = start(fast, f"{prefix}/c", by=(author := fast.granted(write=[prefix])), percent=99.99)

    fast.ok("DELETE", f"tokens/{author.name}")

    assert (canary.item["state"], "revoked" in canary.item["reason"]) == ("rolled_back", True)


def test_a_canary_ends_when_its_authors_token_expires():
    log = Applying()
    by = Signature("token:ci", token(log, "token:ci", expires_ms=5000))
    log.do(StartCanary(KeyOp("a", b"1"), 0, 99, 60_000, 1), by)

    for log.time_ms, state in ((4999, "running"), (5000, "rolled_back")):
        log.do(FireTimers())
        assert log.state[CANARIES]["a"].state == state


@pytest.mark.parametrize(
    ("action", "share", "is_proposal"),
    [
        (lambda key: WriteKeys([KeyOp(key, b"1")], 0), MAX_OPEN_PROPOSALS_EACH, True),
        (lambda key: StartCanary(KeyOp(key, b"1"), 0, 10, 1000, 1), MAX_RUNNING_CANARIES_EACH, False),
    ],
)
def test_one_token_cannot_take_every_place_by_naming_new_people(action, share, is_proposal):
    log = Applying()
    stamps = {name: token(log, name) for name in ("token:sandbox", "token:other")}

    def outcome(name, number):
        return log.do(
            action(f"k{number}"), Signature(name, stamps[name], f"p{number}"), is_proposal=is_proposal
        )

    assert all(isinstance(outcome("token:sandbox", number), int) for number in range(share))
    assert isinstance(outcome("token:sandbox", share), TooLarge)
    assert isinstance(outcome("token:other", share), int)


@pytest.mark.parametrize(
    "mark", ["writeOnly", "x-raftstore-flag", "x-raftstore-targeted", "x-raftstore-public"]
)
def test_a_publisher_cannot_change_what_readers_get_under_a_protection(fast, prefix, mark):
    team, publisher = Team(fast, f"{prefix}/guarded"), fast.granted(publish=[prefix])

    for place in (prefix, team.prefix, team.key):
        publisher.refused(403, "PUT", f"schemas/{place}", {"schema": {mark: True}})

    assert team.ci.get(team.key)["value"] == 1
    fast.ok("PUT", f"schemas/{team.prefix}/b", {"schema": {mark: True}})
    publisher.refused(403, "DELETE", f"schemas/{team.prefix}/b")


def test_a_mark_needs_the_comment_that_a_protection_asks_for(fast, prefix):
    fast.ok("PUT", f"protections/{prefix}", {"approvals": 0, "comment_required": True})
    publisher, body = fast.granted(publish=[prefix]), {"schema": {"writeOnly": True}}

    publisher.refused(400, "PUT", f"schemas/{prefix}", body)
    publisher.ok("PUT", f"schemas/{prefix}", body | {"comment": "It holds keys"})
