"""An undo never makes a temporary value permanent."""

from tests.api.lanes import before_deadline, later
from tests.cluster.harness import wait_until


def test_undoing_a_typo_in_a_temporary_change_keeps_the_way_back(fast, prefix):
    fast.put(prefix, "off")
    fast.put(prefix, "on", ttl=400)
    ends = fast.get(prefix)["expires_at"]

    for options in ({"ttl": 900}, {}):
        fast.ok("POST", "revert", {"revision": fast.put(prefix, "typo", **options)})

        assert (fast.get(prefix)["value"], fast.get(prefix)["expires_at"]) == ("on", ends)
        assert [item["value"] for item in fast.items("temporary", prefix=prefix)] == ["off"]


def test_a_prefix_put_back_to_a_temporary_value_still_returns_from_it(fast, prefix):
    def put_back(seconds):
        fast.put(prefix, "off")
        moment = fast.put(prefix, "on", ttl=seconds)
        fast.put(prefix, "other")
        fast.ok("POST", "revert", {"prefix": prefix, "to_revision": moment})
        assert fast.get(prefix)["value"] == "on"

    before_deadline(put_back)

    wait_until(lambda: fast.get(prefix)["value"] == "off", "the way back")


def test_a_temporary_value_whose_time_is_up_does_not_come_back(fast, prefix):
    fast.put(prefix, "off")
    moment = fast.put(prefix, "on", ttl=0.01)
    ended = wait_until(lambda: (item := fast.get(prefix))["value"] == "off" and item["revision"])

    assert "has expired" in fast.refused(409, "POST", "revert", {"revision": ended})["detail"]
    fast.ok("POST", "revert", {"prefix": prefix, "to_revision": moment})
    assert fast.get(prefix)["revision"] == ended
    fast.put(prefix, "other")
    fast.ok("POST", "revert", {"prefix": prefix, "to_revision": moment})
    assert fast.get(prefix)["value"] == "off"


def test_a_value_that_was_kept_comes_back_for_good(fast, prefix):
    fast.put(prefix, "on", ttl=400)
    fast.ok("DELETE", f"temporary/{prefix}", keep="true")

    fast.ok("POST", "revert", {"revision": fast.put(prefix, "typo")})

    assert "expires_at" not in fast.get(prefix)


def test_the_history_marks_temporary_values_and_what_timers_did(fast, prefix):
    fast.put(prefix, 0)
    fast.ok("PUT", f"keys/{prefix}", {"value": 1, "apply_at": later(-1), "ttl": 0.01})

    items = wait_until(lambda: len(found := fast.items("history", key=prefix)) == 3 and found)

    assert [(item.get("cause"), "expires_at" in item) for item in items] == [
        ("ended", False),
        ("scheduled", True),
        (None, False),
    ]
