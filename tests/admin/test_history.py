"""The home page, the history, pending changes and the audit log."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from msgspec import Raw

from cluster_admin.display import audit
from cluster_admin.display.changes import show_change
from raftstore import state
from raftstore.model import requests
from raftstore.model.api.base import Difference
from tests.admin.test_browsing import values

TOMORROW = datetime.now(UTC) + timedelta(days=1)


def test_the_home_page_says_what_changed_and_what_will(admin, store, prefix):
    store.put(prefix, 1)
    store.put(prefix, 2, ttl=50, comment="For a moment")

    pages = admin.open("../"), admin.open("./")
    store.put(prefix, 3)  # or its end would make a revision in the middle of another test

    for page in pages:
        lately, _, coming = page.text.partition("Coming up")
        assert "healthy and survives" in lately
        assert f"For a moment changed {prefix} 1 → 2" in lately
        assert f"{prefix} 2 → 1" in coming


def test_history_is_filtered_by_key_prefix_and_author(admin, store, shared_cluster, prefix):
    store.txn({f"{prefix}/a": {"keep": 0, "size": 1}, f"{prefix}2/b": "neighbour"})
    form = admin.open("key/change/", key=f"{prefix}/a")
    form.press("Review", k0_value='{"keep": 0, "size": 2}').press("Save", comment="By hand")

    feed = admin.open("history/", prefix=prefix)
    mine = feed.press("Filter", author=f"user:{shared_cluster.username}")

    assert '{"keep":0,"size":1} → {"keep":0,"size":2}' in feed
    assert "neighbour" not in feed
    assert (feed.text.count("Undo"), mine.text.count("Undo")) == (2, 1)
    assert "By hand" in mine
    assert "neighbour" in feed.press("Filter", prefix=f"{prefix}2/b")
    assert "empty, '.' or '..' segment" in feed.press("Filter", prefix="a//b")


def test_history_answers_what_changed_at_a_minute_of_the_readers_clock(admin, shared_cluster, store, prefix):
    store.put(prefix, "then")
    at = store.get(prefix).updated_at + timedelta(hours=5, minutes=45)
    reader = admin.at(shared_cluster.nodes[0])
    feed = reader.open("history/", prefix=prefix).follow("UTC").press("Save", zone="Asia/Kathmandu")

    later = feed.press("Filter", at=f"{at + timedelta(minutes=1):%Y-%m-%d %H:%M}")

    assert f"{at:%H:%M:%S} token:" in feed.press("Filter", at=f"{at:%H:%M}")
    assert '"then"' not in later
    assert '"then"' in later.follow("See the changes before that time")
    assert '"then"' not in later.press("Filter", revision=store.get(prefix).revision)
    assert "Enter a time such as" in feed.press("Filter", since="noon")
    assert "ends before it begins" in feed.press("Filter", since="1h ago", until="2h ago")


def test_a_large_revision_is_folded(admin, store, prefix):
    store.put(f"{prefix}/before", 1)
    revision = store.txn({f"{prefix}/k{n:04}": n for n in range(2000)})

    feed = admin.open("history/", prefix=prefix)

    assert f"{prefix}/before" in feed
    assert "Next page" not in feed
    assert f"Revision {revision}" in (whole := feed.follow("And 1,995 more keys"))
    assert whole.text.count("added") == whole.follow("Next page »").text.count("added") == 50
    assert f"{prefix}/k1999 1999" in feed.follow("Undo")


def test_an_undo_that_would_be_refused_says_so_and_offers_another_way(admin, store, prefix):
    store.put(key := f"{prefix}/a", 10)
    revision = store.put(key, 77).revision
    preview = admin.open("history/", key=key).follow("Undo")
    assert "77 → 10" in preview
    store.put(key, 80)

    refused = admin.open("history/undo/", revision=revision)

    assert f"“{key}” has changed since then." in refused
    assert "Undo" not in refused.buttons
    assert "Undo" not in preview.press("Undo").buttons
    other_way = refused.follow(f"Revert “{key}” to how it was before revision {revision}")
    assert "80 → 10" in other_way
    other_way.press("Revert")
    assert store.get(key).value == 10


def test_a_prefix_is_reverted_as_previewed(admin, store, prefix):
    then = store.txn({f"{prefix}/a": 1, f"{prefix}/gone": 1})
    store.txn({f"{prefix}/a": 2, f"{prefix}/new": 1}, [f"{prefix}/gone"])
    preview = admin.open("history/restore/", prefix=prefix, revision=then)
    assert f"changed {prefix}/a 2 → 1 added {prefix}/gone 1 deleted {prefix}/new 1" in preview
    store.put(f"{prefix}/a", 3)

    again = preview.press("Revert")
    assert "not applied" in again
    assert "3 → 1" in again
    again.press("Revert")

    assert values(store, prefix) == {"a": 1, "gone": 1}


def test_putting_back_what_is_the_same_offers_nothing(admin, store, prefix):
    page = admin.open("history/restore/", prefix=prefix, revision=store.put(prefix, 1).revision)

    assert "This would change nothing." in page
    assert "Revert" not in page.buttons


def test_pending_changes_are_in_order_of_time_with_whole_differences(admin, store, prefix):
    text = "same " * 40
    store.put(prefix, f"{text}now")
    store.schedule(prefix, f"{text}third", TOMORROW + timedelta(hours=1))
    store.schedule(prefix, f"{text}second", TOMORROW)
    store.put(f"{prefix}/sale", "first", ttl=36_000)

    page = admin.open("pending/", prefix=prefix)

    words = [word.strip('"') for word in page.text.split() if word.endswith('"')]
    assert words == ["first", "now", "second", "second", "third"]


def test_a_keys_page_links_to_the_pending_changes_that_do_not_fit(admin, store, prefix):
    store.schedule(f"{prefix}/below", 1, TOMORROW - timedelta(hours=1))
    for minutes in range(51):
        store.schedule(prefix, minutes, TOMORROW + timedelta(minutes=minutes), comment=f"Step {minutes}.")

    page = admin.open("key/change/", key=prefix)

    assert "Step 49." in page and "Step 50." not in page and f"{prefix}/below" not in page
    assert "Step 50." in page.follow("And more").follow("Next page »")
    for item in store.scheduled(prefix):
        store.cancel_scheduled(item.id)


@pytest.mark.parametrize(("action", "expected"), [("End now", "usual"), ("Make permanent", "sale")])
def test_a_temporary_change_is_ended(admin, store, prefix, action, expected):
    store.put(prefix, "usual")
    store.put(prefix, "sale", ttl=36_000)

    assert "Nothing is pending" in admin.open("pending/", prefix=prefix).follow(action).press(action)
    assert (store.get(prefix).value, store.get(prefix).expires_at) == (expected, None)


def test_a_scheduled_change_is_shown_before_it_is_cancelled(admin, store, prefix):
    store.schedule(prefix, "the only copy", TOMORROW)

    question = admin.open("pending/", prefix=prefix).follow("Cancel change")
    assert "the only copy" in question
    assert len(list(store.scheduled(prefix))) == 1
    question.press("Cancel change")

    assert list(store.scheduled(prefix)) == []


def test_a_change_whose_author_is_revoked_is_not_promised(admin, shared_cluster, store, prefix):
    accepted = shared_cluster.client(store.create_token(prefix, write=prefix)).schedule(prefix, 1, TOMORROW)
    store.revoke_token(prefix)

    assert f"This will fail. token:{prefix} has been revoked" in admin.open("pending/", prefix=prefix)
    assert "Something needs attention" in admin.open("../")
    assert "will replace" not in admin.open("key/change/", key=prefix).press("Review", k0_value="v")
    store.cancel_scheduled(accepted.id)


def test_each_action_that_the_state_names_has_a_sentence_and_a_filter():
    source = "".join(path.read_text() for path in Path(state.__file__).parent.glob("*.py"))
    actions = set(re.findall(r'\.audit\(\s*[\w.]+, "([\w.]+)"', source))

    assert "canary.step" in actions and actions <= audit.SENTENCES.keys()
    assert {action.partition(".")[0] for action in audit.SENTENCES} == audit.KINDS.keys()


def test_the_audit_log_has_sentences_and_filters(admin, store, prefix):
    store.set_schema(prefix, True)
    store.call(requests.CreateToken(prefix, read=(prefix,), comment="For the shop"))
    admin.open("token/delete/", name=prefix).press("Revoke")

    log = admin.open("audit/", subject=prefix.upper())

    assert f"created the token {prefix}. Tokens For the shop Read {prefix}" in log
    assert [
        log.press("Filter", **given).text.count(f" {prefix}. ")
        for given in ({}, {"action": "token"}, {"action": "token", "author": "user:admin"})
    ] == [3, 2, 1]
    assert "No entries match" in log.press("Filter", until="1h ago")
    assert "revoked the token" in log.press("Filter", since="1h ago")


def test_a_review_too_large_to_be_whole_says_what_it_leaves_out():
    deleted, changed = (
        show_change(Difference(key="k", **given))
        for given in ({"op": "delete"}, {"op": "put", "raw": Raw(b"1")})
    )

    assert (deleted.kind, changed.kind, changed.lines[0].text) == ("deleted", "changed", "1")
    assert "not shown" in deleted.remarks[0].text
    assert not (deleted.is_secret or changed.is_secret)
