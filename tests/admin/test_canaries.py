from types import SimpleNamespace

import pytest

from cluster_admin.core.locales import reader_languages
from cluster_admin.display.charts import step_charts
from cluster_admin.forms.rollouts import USUAL_ROLLOUT, RolloutForm
from raftstore.model.api.reports import CanaryReport, SendReport, SideCounts, StepCounts
from raftstore.model.requests import CanaryOptions, PutProtection
from tests.cluster.harness import wait_until


@pytest.fixture
def key(store, prefix):
    store.put(f"{prefix}/k", "old")
    return f"{prefix}/k"


def review(admin, key, value="<b>new", **timing):
    return admin.open("key/change/", key=key).press("Review", k0_value=value, **timing)


def test_a_change_is_tried_first_and_its_page_shows_both_sides_and_then_the_verdict(admin, store, key):
    shown = review(admin, key).press("Roll out gradually", comment="Careful", steps="10")
    assert all(
        text in shown for text in ("on 10% of visitors", "No application is taking part", "<b>new", "Careful")
    )
    assert "<b>new" not in shown.html and store.get(key).value == "old"
    assert "has started" not in shown
    assert "See the canary" in admin.open("overview/")
    assert "ends that canary. See the canary" in review(admin, key, "other")

    failures = CanaryReport(
        key=key, id=store.canary(key).id, requests=(40, 4), failures=(0, 3), failed=[0, 1, 2]
    )

    def verdict():
        """Reports are repeated, as a worker's are, since only the leader's memory holds them."""
        store.call(SendReport("w", 1, [failures]))
        return "Rolled back" in (page := admin.open("canary/live/", key=key)) and page

    live = wait_until(verdict)
    assert "fails more often" in live and "10% New 4 3 (75.0%, 3 visitors) 0 10% Old 40 0 0" in live
    assert "rolled back" in admin.open("canary/")
    log = admin.open("audit/", action="canary", subject=key)
    assert f"admin started a canary on {key}" in log and f"rolled back the canary on {key}" in log


def test_it_is_promoted_or_rolled_back_by_hand_and_an_old_tab_ends_no_other(admin, store, key):
    first = review(admin, key, "first").press("Roll out gradually")
    stale = first.follow("Promote now")
    assert "rolled it back" in first.follow("Roll back").press("Roll back")
    second = review(admin, key, "second").press("Roll out gradually")

    assert "has already ended" in stale.press("Promote now")
    assert "Promoted" in second.follow("Promote now").press("Promote now")
    assert store.get(key).value == "second"


def test_under_a_protection_it_is_proposed_and_a_timed_change_cannot_be_tried(admin, store, key, prefix):
    assert "Roll out gradually" not in review(admin, key, lasts="5m").buttons
    store.protect(prefix)

    proposal = review(admin, key).press("Ask to roll out gradually", steps="10")

    assert "tried on 10% of visitors" in proposal and list(store.canaries(prefix)) == []
    store.unprotect(prefix)


def test_a_folder_is_rolled_out_as_a_whole_with_the_steps_that_were_typed(admin, store, key, prefix):
    store.put(f"{prefix}/l", "old")
    shown = admin.open("key/", prefix=prefix).press("Review", k0_value="new k", k1_value="new l")

    refused = shown.press("Roll out gradually", steps="50, 5", step_lasts="2 min")
    assert "must be larger than the one before" in refused and list(store.canaries(prefix)) == []
    started = refused.press("Roll out gradually", steps="0.5, 5%", by="tenant", max_slowdown="1.5")

    item = store.canary(f"{prefix}/l")
    assert (item.keys, item.steps, item.seconds) == ([key, f"{prefix}/l"], [0.5, 5], 120)
    assert (item.by, item.max_slowdown) == ("tenant", 1.5)
    assert all(text in started for text in ("0.5%, split by tenant (step 1 of 2)", "new k", "new l"))
    assert f"{key}, {prefix}/l" in started
    assert "is trying this value" in admin.open("key/change/", key=f"{prefix}/l")

    reverting = admin.open("history/restore/", prefix=prefix, revision=store.get(f"{prefix}/l").revision)
    reverting.press("Revert")
    assert store.canary(key).state == "rolled_back"


def test_a_required_rollout_is_filled_in_and_needs_no_approval(admin, store, key, prefix):
    store.call(PutProtection(prefix, approvals=0, rollout=CanaryOptions(steps=(2, 20), seconds=900)))

    too_fast = review(admin, key).press("Roll out gradually", steps="20")
    assert "The change was not applied" in too_fast and list(store.canaries(prefix)) == []
    review(admin, key).press("Roll out gradually")

    assert (store.canary(key).steps, store.canary(key).seconds) == ([2, 20], 900)
    store.unprotect(prefix)


@pytest.mark.parametrize(
    ("language", "typed", "steps"),
    [("en", "1,10,50", (1, 10, 50)), ("en", "1,5", (1, 5)), ("de", "1, 5", (1, 5)), ("de", "1,5", None)],
)
def test_steps_that_could_be_a_decimal_are_refused(language, typed, steps, rf):
    with reader_languages(rf.get("/", HTTP_ACCEPT_LANGUAGE=language), is_node=True):
        form = RolloutForm(RolloutForm.initial_of(USUAL_ROLLOUT) | {"steps": typed})

        assert (form.options().steps if form.is_valid() else None) == steps


def test_each_step_has_a_bar_for_each_side_on_one_scale():
    first, second = (StepCounts(SideCounts(10, failed), SideCounts(100, 5)) for failed in (0, 2))
    item = SimpleNamespace(steps=[1, 10, 50], results=[first, second])

    failures, slow = step_charts(item)

    assert (failures.path, failures.other_path) == ("M54 40v-40.0", "M26 40v-10.0M66 40v-10.0")
    assert (failures.latest, failures.peak, slow.path, slow.peak) == ("20%", "20%", "", "0%")


def test_pages_name_the_applications_that_reject_a_value(admin, store, key, prefix):
    report = SendReport("w", 1, [], {key: "It is <b>wrong."}, store.get(key).revision, host="web1")

    for path in ("overview/", "key/", "key/change/"):
        store.call(report)  # it lapses unless it is repeated
        assert "1 worker of token:admin on web1. It is <b>wrong." in admin.open(path, prefix=prefix, key=key)
    store.delete(key)
