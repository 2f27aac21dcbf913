"""A backup is taken while locks, proposals, canaries and timers are under way, and then restored."""

from types import SimpleNamespace

import pytest

from tests.api.lanes import Api, later, put, stored_bytes
from tests.api.test_approvals import Team, acting
from tests.api.test_canaries import start
from tests.cluster.harness import Cluster, wait_until

TRIED, PROPOSED = "tried in secret", "proposed in secret"


@pytest.fixture(scope="module")
def restored(tmp_path_factory):
    """The new cluster's API, and what the old one handed out. Its secret was rotated before the backup."""
    with Cluster(root := tmp_path_factory.mktemp("restore")) as cluster:
        [old], was = cluster.form(1).nodes, SimpleNamespace()
        api = Api(old)
        api.put("tried", "old", secret=True)
        start(api, "tried", TRIED, seconds=3600)
        team = Team(api, "guarded")
        was.secret = team.propose(PROPOSED, secret=True)
        was.scheduled = team.ci.ok(
            "PUT", "keys/guarded/b", {"value": 2, "apply_at": later(0), "ttl": 0.05, "propose": True}
        )
        cluster.secret = api.ok("POST", "rotate", {})["secret"]
        was.long = api.ok("POST", "locks/long", {"ttl": 300})
        api.ok("POST", "locks/short", {"ttl": 1})
        cluster.manage_here("raft_backup", root / "backup")
        was.after_backup = api.ok("POST", "locks/later", {"ttl": 300})
        old.kill()

        new = cluster.new_node("restored")
        cluster.manage_here("raft_restore", root / "backup", *new.options)
        was.api = Api(new.start())
        was.ann = acting(was.api.using(team.gateway.headers["Authorization"][7:]), "ann")
        was.ci = was.api.using(team.ci.headers["Authorization"][7:])
        yield was
        assert "Traceback" not in new.log


def test_a_holder_from_before_can_neither_renew_nor_write_and_nobody_takes_its_place(restored):
    api = restored.api
    for name, grant in (("long", restored.long), ("later", restored.after_backup)):
        checks = [{"lock": name, "token": grant["token"]}]

        api.refused(409, "PUT", f"locks/{name}", {"holder": grant["holder"]})
        api.refused(409, "POST", "txn", {"ops": [put("fenced", 1)], "checks": checks})

    api.refused(409, "POST", "locks/long", {"ttl": 5, "holder": restored.long["holder"]})
    api.refused(409, "POST", "txn", {"ops": [put("fenced", 1)], "checks": [{"lock": "long", "token": 0}]})


def test_a_lock_is_free_after_one_more_lease_and_its_token_is_past_all_the_old_ones(restored):
    def acquire():
        return (reply := restored.api.send("POST", "locks/short", {"ttl": 5, "wait": 2})).is_success and reply

    assert wait_until(acquire).json()["token"] > restored.after_backup["token"]


def test_a_canary_of_a_secret_has_ended_and_stays_encrypted(restored):
    api, reader = restored.api, restored.api.granted(read=["tried"])

    assert "was restored" in api.refused(404, "DELETE", "canaries/tried", keep="true")["detail"]
    assert api.get("tried")["value"] == "old"
    assert TRIED not in reader.send("GET", "canaries").text
    assert TRIED.encode() not in stored_bytes(api.node)


def proposed_again(restored, proposal):
    restored.ann.refused(409, "POST", "approve", {"id": proposal["id"]})
    return {"id": restored.ci.ok("POST", "propose-again", {"id": proposal["id"]})["id"]}


def test_a_proposed_secret_can_be_proposed_again_and_approved(restored):
    restored.ann.ok("POST", "approve", proposed_again(restored, restored.secret))

    assert restored.api.get("guarded/a")["value"] == PROPOSED
    assert PROPOSED.encode() not in stored_bytes(restored.api.node)


def test_a_proposed_timer_fires_once_it_is_approved_and_ends_by_itself(restored):
    again = proposed_again(restored, restored.scheduled)
    assert "scheduled for" in restored.ann.ok("POST", "approve", again)["summary"]

    items = wait_until(lambda: len(found := restored.api.items("history", key="guarded/b")) == 2 and found)

    assert [(item["cause"], item.get("approved_by")) for item in items] == [
        ("ended", None),
        ("scheduled", ["ann"]),
    ]
