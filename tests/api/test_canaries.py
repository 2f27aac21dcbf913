import pytest

from tests.api.lanes import before_deadline, stored_bytes
from tests.api.test_approvals import Team
from tests.cluster.harness import wait_until

NEW, OLD = 0, 2**48 - 1  # a visitor on each side


class Canary:
    """A key's last canary, and a worker that the test speaks for."""

    def __init__(self, api, key):
        self.api, self.key, self.number = api, key, 0
        self.id = self.item["id"]

    @property
    def item(self):
        return self.api.ok("GET", f"canaries/{self.key}")

    def report(self, by=None, **fields):
        self.number += 1
        canary = {"key": self.key, "id": self.id} | fields
        body = {"worker": "w", "number": self.number, "canaries": [canary]}
        return (by or self.api).ok("POST", "reports", body)["canaries"]

    def pass_well(self):
        self.report(requests=[900, 100], is_last=True)
        return self.verdict()

    def verdict(self):
        wait_until(lambda: self.item["state"] != "running")
        return self.item


def start(api, key, value=2, by=None, **terms):
    reply = (by or api).send("PUT", f"keys/{key}", {"value": value, "canary": {"seconds": 30} | terms})
    assert reply.status_code == 202, reply.text
    canary = Canary(api, key)
    assert canary.id == reply.json()["id"]
    return canary


def start_approved(team, key):
    proposal = team.ci.ok("PUT", f"keys/{key}", {"value": 2, "canary": {"seconds": 30}, "propose": True})
    team.ann.ok("POST", "approve", proposal)
    return Canary(team.admin, key)


def joined(begin):
    """A short canary from `begin(seconds)`, whose verdict waits for the worker's last report."""

    def join(seconds):
        canary = begin(seconds)
        canary.report()
        return canary

    return before_deadline(join, least_s=1)


def audited(api, key):
    return [(item["action"], item["detail"]) for item in api.items("audit", action="canary", subject=key)]


def test_the_key_keeps_its_value_until_someone_promotes_the_canary(api, prefix):
    api.put(key := f"{prefix}/a", 1)
    canary = start(api, key)
    [item] = api.items("canaries", prefix=prefix)
    assert (item["id"], item["state"], item["value"], api.get(key)["value"]) == (canary.id, "running", 2, 1)

    revision = api.ok("DELETE", f"canaries/{key}", keep="true")["revision"]

    assert (canary.item["state"], canary.item["revision"], api.get(key)["value"]) == ("promoted", revision, 2)
    assert "has ended" in api.refused(404, "DELETE", f"canaries/{key}")["detail"]
    assert api.items("canaries", prefix=prefix, state="running") == []


def test_a_harmless_value_is_promoted_as_its_authors_revision_and_an_unread_one_is_not(fast, prefix):
    author = fast.granted(write=[prefix])
    unread = start(fast, f"{prefix}/a", by=author, seconds=1)
    read = joined(lambda seconds: start(fast, f"{prefix}/b{seconds}", by=author, seconds=seconds))

    item = read.pass_well()

    [change] = fast.items("history", prefix=prefix)
    assert (change["key"], change["value"], change["author"]) == (read.key, 2, f"token:{author.name}")
    assert (item["state"], item["revision"], item["new"]["requests"]) == ("promoted", change["revision"], 100)
    assert audited(fast, read.key)[0] == ("canary.promoted", item["reason"])
    assert unread.verdict()["state"] == "inconclusive"
    assert [action for action, _ in audited(fast, unread.key)] == ["canary.inconclusive", "canary.start"]
    assert fast.values(prefix) == {read.key.removeprefix(prefix): 2}


def test_a_readers_report_rolls_it_back_without_approval(fast, prefix):
    canary = start_approved(Team(fast, prefix), f"{prefix}/b")
    reader = fast.granted(read=[prefix])

    canary.report(requests=[9, 1])
    canary.report(reader, requests=[27, 3], failures=[0, 3], failed=[NEW, NEW + 1, NEW + 2])

    item = canary.verdict()
    assert item["reason"].endswith(f"The reports came from token:{reader.name}.")
    assert (item["state"], item["new"]) == (
        "rolled_back",
        {"requests": 4, "failures": 3, "failed_visitors": 3, "slow_requests": 0},
    )
    assert audited(fast, canary.key)[0] == ("canary.rolled_back", item["reason"])
    assert canary.report() == []


def test_a_person_rolls_it_back_without_approval_and_its_counts_stay(fast, prefix):
    canary = start_approved(team := Team(fast, prefix), f"{prefix}/b")
    canary.report(requests=[9, 1], failures=[1, 0], failed=[OLD])
    team.ci.refused(409, "DELETE", f"canaries/{canary.key}", if_id=canary.id - 1)

    team.ci.ok("DELETE", f"canaries/{canary.key}")

    assert canary.item["reason"] == f"token:{team.ci.name} rolled it back."
    wait_until(
        lambda: canary.item["old"] == {"requests": 9, "failures": 1, "failed_visitors": 1, "slow_requests": 0}
    )


def test_only_an_approved_canary_is_promoted_by_itself_under_a_protection(fast, prefix):
    earlier = start(fast, f"{prefix}/b")
    team = Team(fast, prefix)
    item = earlier.item

    def approve(seconds):
        proposal = team.propose(2, canary={"seconds": seconds})
        assert "10% of visitors" in team.item(proposal)["summary"]
        team.ann.ok("POST", "approve", proposal)
        return Canary(fast, team.key)

    assert joined(approve).pass_well()["state"] == "promoted"
    assert fast.items("history", key=team.key)[0]["approved_by"] == ["ann"]
    assert (item["state"], "protected" in item["reason"]) == ("rolled_back", True)
    assert fast.values(prefix) == {"/a": 2}


def test_an_approval_to_promote_one_canary_does_not_promote_the_next(fast, prefix):
    first = start_approved(team := Team(fast, prefix), f"{prefix}/b")
    proposal = team.ci.ok("DELETE", f"canaries/{first.key}", keep="true", propose="true")
    team.ann.ok(
        "POST", "approve", team.ci.ok("PUT", f"keys/{first.key}", {"value": 3, "canary": {}, "propose": True})
    )

    team.ann.refused(409, "POST", "approve", {"id": proposal["id"]})
    team.ci.ok("DELETE", f"canaries/{first.key}")


@pytest.mark.parametrize("write", [{"value": 5}, {"value": 5, "apply_at": "2020-01-01T00:00:00Z"}])
def test_any_write_to_the_key_ends_it(fast, prefix, write):
    canary = start(fast, f"{prefix}/a")

    fast.ok("PUT", f"keys/{canary.key}", write)

    assert "was changed at revision" in canary.verdict()["reason"]
    assert fast.values(prefix) == {"/a": 5}


def test_a_secret_stays_encrypted_and_masked(fast, node, prefix):
    fast.put(key := f"{prefix}/a", "old", secret=True)
    reader, value = fast.granted(read=[prefix]), f"hush-{prefix}"
    canary = start(fast, key, value)

    assert "value" not in reader.ok("GET", f"canaries/{key}")
    assert canary.report(reader, wants_value=True)[0]["offered"] == {"key": key, "secret": True}
    assert canary.report(wants_value=True)[0]["offered"]["value"] == value
    canary.report(objection=f"It cannot be {value}.")

    assert value not in canary.verdict()["reason"]
    assert value.encode() not in stored_bytes(node)


def test_a_value_whose_key_becomes_secret_meanwhile_is_masked_and_promoted_encrypted(fast, prefix):
    canary = joined(lambda seconds: start(fast, f"{prefix}/a", seconds=seconds))
    fast.ok("PUT", f"schemas/{prefix}", {"schema": {"writeOnly": True}})
    reader = fast.granted(read=[prefix])

    assert "value" not in reader.ok("GET", f"canaries/{canary.key}")
    assert canary.pass_well()["state"] == "promoted"
    assert (reader.values(prefix), fast.values(prefix)) == ({"/a": "masked"}, {"/a": 2})


def test_schemas_hold_for_its_value_before_and_after_it_starts(fast, prefix):
    fast.ok("PUT", f"schemas/{prefix}", {"schema": {"maximum": 5}})
    refusal = fast.send("PUT", f"keys/{prefix}/a", {"value": 9, "canary": {}}).json()
    start(fast, f"{prefix}/a", 4)

    conflict = fast.refused(409, "PUT", f"schemas/{prefix}", {"schema": {"maximum": 3}})

    assert (refusal["code"], "the canary's value" in conflict["detail"]) == ("schema_violation", True)


@pytest.mark.parametrize(
    "fields",
    [
        {"canary": each}
        for each in ({"percent": 0}, {"percent": 100}, {"seconds": 0.5}, {"min_requests": 0}, {"pc": 1})
    ]
    + [{"canary": {}, "ttl": 5}, {"canary": True}],
)
def test_bad_terms_are_refused(fast, prefix, fields):
    fast.refused(400, "PUT", f"keys/{prefix}/a", {"value": 1} | fields)


def test_a_dry_run_or_a_failed_condition_starts_none(fast, prefix):
    assert fast.ok("PUT", f"keys/{prefix}/a", {"value": 1, "canary": {}, "dry_run": True})["changes"]
    fast.refused(409, "PUT", f"keys/{prefix}/a", {"value": 1, "canary": {}, "if_revision": 7})

    assert fast.items("canaries", prefix=prefix) == []


def test_a_canary_is_shown_only_to_those_who_may_read_its_key(fast, prefix):
    canary, stranger = start(fast, f"{prefix}/a"), fast.granted(read=[f"{prefix}/b"])
    report = {"worker": "w", "number": 1, "canaries": [{"key": canary.key, "id": canary.id}]}

    assert stranger.items("canaries") == []
    stranger.refused(403, "POST", "reports", report)
    fast.granted(read=[prefix]).refused(403, "DELETE", f"canaries/{canary.key}")
    for api, named in ((stranger, None), (fast, {canary.key: canary.id})):
        with api.watch(prefix=prefix) as events:
            assert next(events.messages).json().get("canaries") == named
