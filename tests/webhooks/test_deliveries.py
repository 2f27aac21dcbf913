"""Webhooks of real nodes, sent to receivers on loopback."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from raftstore.client import CanaryOptions
from raftstore.model import errors, requests
from raftstore.model.limits import MAX_KEYS_PER_REVISION, MAX_WEBHOOK_VALUE_BYTES
from raftstore.model.rights import Acting
from raftstore.model.values import encode_value
from tests.api.lanes import Api, stored_bytes
from tests.cluster.harness import Cluster, manage_here, wait_until
from tests.webhooks.receiver import DROP, HANG, Receiver


def revisions(events):
    return [event["data"]["revision"] for event in events]


def in_state(store, name, state):
    return wait_until(lambda: (found := store.webhook(name)).state == state and found, state)


def test_a_receiver_gets_each_change_under_its_prefix_from_the_next_one_on(store, hook, prefix):
    store.txn({f"{prefix}/a": 1, f"{prefix}/b": None})
    receiver = hook()
    store.put(f"{prefix}2", "a neighbour")
    revision = store.txn({f"{prefix}2": 0, f"{prefix}/a": "é", f"{prefix}/c": 3}, comment="Why")
    deletion = store.delete(f"{prefix}/b")

    changed, deleted = receiver.take(2)

    [item] = store.history(key=f"{prefix}/c")
    assert (changed["type"], datetime.fromisoformat(changed["data"].pop("at"))) == ("keys.changed", item.at)
    assert changed["data"] == {
        "revision": revision,
        "author": item.author,
        "comment": "Why",
        "changes": [
            {"key": f"{prefix}/a", "op": "put", "value": "é", "previous": 1},
            {"key": f"{prefix}/c", "op": "put", "value": 3, "created": True},
        ],
    }
    assert deleted["data"]["changes"] == [{"key": f"{prefix}/b", "op": "delete", "previous": None}]
    shown = wait_until(lambda: (found := store.webhook(receiver.name)).revision >= deletion and found)
    assert (shown.state, shown.last.ok, shown.last.status) == ("active", True, 204)


def test_no_secret_is_sent_and_no_url_is_stored_or_shown(shared_cluster, store, hook, prefix):
    receiver, key = hook(500), f"{prefix}/key"
    store.put(key, "plain at first")
    in_state(store, receiver.name, "failing")
    store.put(key, "hush", secret=True)
    store.delete(key)
    wait_until(lambda: all(len(list(node.client().history(key=key))) == 3 for node in shared_cluster.nodes))
    receiver.status = 204

    changes = [event["data"]["changes"][0] for event in receiver.take(3)]

    assert [(each["secret"], each.keys() & {"value", "previous"}) for each in changes] == [(True, set())] * 3
    assert store.test_webhook(receiver.name).ok
    leader = shared_cluster.leader()
    shown = [
        leader.http.get(path).text for path in ("webhooks", f"webhooks/{receiver.name}", "audit", "cluster")
    ]
    shown += [repr(requests.PutWebhook(receiver.url)), *(node.log for node in shared_cluster.nodes)]
    for hidden in (receiver.path, f":{receiver.server_port}", receiver.secret):
        assert not any(hidden in text for text in shown)
    assert not any(hidden.encode() in stored_bytes(leader) for hidden in (receiver.path, receiver.secret))


def test_a_receiver_that_hangs_delays_neither_writes_nor_other_webhooks(store, hook, prefix):
    hanging, working = hook(HANG), hook()
    written = [store.put(prefix, 0).revision]
    wait_until(lambda: hanging.requests)

    written += [store.put(prefix, number).revision for number in range(30)]

    assert revisions(working.take(len(written))) == written
    # Its first attempt has not even timed out yet.
    assert (len(hanging.requests), store.webhook(hanging.name).last) == (1, None)


def test_approvals_and_failed_schedules_come_in_one_order_with_changes(shared_cluster, store, hook, prefix):
    receiver, other, key = hook(under=f"{prefix}/inner"), f"{prefix}/a", f"{prefix}/inner/b"
    rights = {"write": [prefix], "approve": [prefix], "emergency": True}
    ann, bob = map(
        shared_cluster.client(store.create_token(prefix, **rights)).acting, map(Acting, ("ann", "bob"))
    )
    both = [requests.Put(name, encode_value(1)) for name in (other, key)]
    store.schedule(key, 0, datetime.now(UTC) + timedelta(seconds=0.3), if_revision=1)
    receiver.take(1)
    store.schedule(key, 0, datetime.now(UTC) + timedelta(days=1))
    store.protect(prefix)
    store.protect(f"{prefix}/elsewhere")
    proposal = ann.propose(requests.Txn(both))
    bob.approve(proposal)
    ann.call(requests.Txn(both, emergency=True, comment="Fire"))
    store.unprotect(prefix)

    events = receiver.take(9)

    assert [event["type"] for event in events] == [
        *("schedule.failed", "protection.changed", "schedule.paused", "proposal.created", "keys.changed"),
        *("proposal.applied", "keys.changed", "keys.emergency", "protection.removed"),
    ]
    failed, _, _, created, approved, _, emergency, *_ = (event["data"] for event in events)
    assert "does not exist" in failed["detail"]
    assert (created["id"], created["on_behalf_of"]) == (proposal, "ann")
    assert (approved["approved_by"], emergency["is_emergency"]) == (["bob"], True)
    for change in store.scheduled(prefix):
        store.cancel_scheduled(change.id)


def test_the_start_and_the_end_of_a_canary_are_events_without_its_value(shared_cluster, store, hook, prefix):
    store.put(prefix, "old", secret=True)
    receiver, api = hook(), Api(shared_cluster.leader())

    api.ok("PUT", f"keys/{prefix}", {"value": "hush", "canary": {"percent": 10, "seconds": 600}})
    api.ok("DELETE", f"canaries/{prefix}")

    started, ended = receiver.take(2)
    assert (started["type"], ended["type"]) == ("canary.started", "canary.rolled_back")
    assert ended["data"]["subject"] == prefix and ended["data"]["detail"]
    assert "hush" not in json.dumps([started, ended])


def test_a_webhook_hears_of_a_rollout_only_by_the_keys_under_its_prefix(store, hook, prefix):
    receiver, outside, inside = hook(under=f"{prefix}/b"), f"{prefix}/a", f"{prefix}/b"

    store.start_rollout({outside: 1, inside: 2}, CanaryOptions(steps=(1, 50)))
    store.end_canary(outside)

    events = receiver.take(2)
    assert [event["data"]["subject"] for event in events] == [inside, inside]
    assert outside not in json.dumps(events)


def test_a_rollouts_events_name_all_of_its_keys(store, hook, prefix):
    receiver, slack, keys = hook(), hook(format="slack"), [f"{prefix}/{name}" for name in "abcdefg"]

    store.start_rollout(dict.fromkeys(keys, 1), CanaryOptions())
    store.end_canary(keys[0])

    assert [event["data"]["keys"] for event in receiver.take(2)] == [keys, keys]
    assert f"{', '.join(keys[:5])}, and 2 more" in slack.take(1)[0]["text"]


def test_a_410_switches_a_webhook_off_until_it_is_resumed(store, hook, prefix):
    gone, skipping = hook(410), hook(410)
    first = store.put(prefix, 1).revision
    assert in_state(store, gone.name, "gone").last.status == 410
    in_state(store, skipping.name, "gone")
    assert any(gone.name in warning for warning in store.cluster().warnings)
    gone.status = skipping.status = 200

    store.resume_webhook(gone.name)
    store.resume_webhook(skipping.name, skip=True)

    second = store.put(prefix, 2).revision
    lost, *later = skipping.take(2)
    assert (revisions(gone.take(2)), lost["type"], revisions(later)) == (
        [first, second],
        "events.lost",
        [second],
    )
    actions = [item.action for item in store.call(requests.Audit("webhook", gone.name)).items]
    assert actions == ["webhook.resume", "webhook.gone", "webhook.put"]


def test_a_replaced_webhook_has_a_new_secret_and_loses_nothing(store, hook, prefix):
    broken = hook(404)
    revision = store.put(prefix, 1).revision
    version = in_state(store, broken.name, "failing").version

    with Receiver() as mended:
        mended.secret = store.set_webhook(broken.name, f" {mended.url}\n", prefix=f"{prefix}/")

        assert revisions(mended.take(1)) == [revision]
        assert mended.secret != broken.secret
        with pytest.raises(errors.Conflict):
            store.call(requests.PutWebhook(mended.url, broken.name, if_version=version))
        with pytest.raises(errors.Invalid, match="wildcards"):
            store.set_webhook(broken.name, mended.url, prefix=f"{prefix}/*")


def test_the_largest_revisions_are_sent_within_bounds(tmp_path):
    with (
        Cluster(tmp_path) as cluster,
        Receiver() as roomy,
        Receiver(lambda body: 413 if len(body) > 10_000 else 204) as small,
    ):
        store = cluster.form(1).client()
        store.set_webhook("roomy", roomy.url), store.set_webhook("small", small.url)
        values = {f"many/{number:05}": "x" * 300 for number in range(MAX_KEYS_PER_REVISION)}
        store.txn(values)
        store.put("large", "a" * 1_000_000), store.put("large", "b" * 1_000_000)

        many, _, large = (event["data"] for event in roomy.take(3))
        brief = small.take(3)[0]["data"]

    assert [change["key"] for change in many["changes"]] == list(values)
    assert many["is_abridged"] and "value" in many["changes"][0] and "value" not in many["changes"][-1]
    assert (
        sum(len(json.dumps(each["value"])) for each in many["changes"] if "value" in each)
        <= MAX_WEBHOOK_VALUE_BYTES
    )
    assert "is_abridged" not in large and large["changes"][0]["previous"] == "a" * 1_000_000
    assert len(brief["changes"]) + brief["omitted"] == len(values)


def test_every_change_arrives_in_order_across_an_outage_and_a_killed_leader(tmp_path):
    with Cluster(tmp_path) as cluster, Receiver() as receiver:
        store, written = cluster.found(3).client(), []
        receiver.secret = store.set_webhook("all", receiver.url)

        def write(count):
            written.extend(store.put("a", len(written)).revision for _ in range(count))

        write(20)
        receiver.take(5)
        receiver.status = DROP
        write(20)
        in_state(store, "all", "failing")
        receiver.status = lambda _: 204 if len(receiver.events) < 30 else HANG
        wait_until(lambda: receiver.requests[-1].status == HANG)
        cluster.leader().kill()
        receiver.status = 204
        write(20)

        assert revisions(receiver.take(len(written))) == written
        # Recording the cursor has made no revision.
        assert wait_until(lambda: store.webhook("all").revision == written[-1] == store.list().revision)


def test_a_compaction_and_a_restore_are_announced_and_a_copy_stays_silent(tmp_path):
    (tmp_path / "copy").mkdir()
    with (
        Cluster(tmp_path) as cluster,
        Cluster(tmp_path / "copy") as copy,
        Receiver(503) as late,
        Receiver() as prompt,
    ):
        store = cluster.form(1).client()
        store.set_webhook("late", late.url), store.set_webhook("prompt", prompt.url)
        written = [store.put("a", number).revision for number in range(3)]

        warning = store.call(requests.Compact(written[-1])).warning

        assert "'late'" in warning and "prompt" not in warning
        late.status = 204
        store.resume_webhook("late")
        lost, last = late.take(2)
        assert (lost["type"], lost["data"]["through_revision"]) == ("events.lost", written[1])
        assert (revisions(prompt.take(3)), revisions([last])) == (written, written[2:])

        cluster.manage_here("raft_backup", tmp_path / "backup")
        node, copy.token = copy.new_node("r1"), cluster.token
        said = manage_here("raft_restore", tmp_path / "backup", *node.options, env=cluster.env).stdout
        assert "raft_webhook resume" in said
        restored = node.start().client()
        revision = restored.put("a", "in the copy").revision
        assert [each.state for each in restored.webhooks()] == ["paused"] * 2
        assert sum("paused" in warning for warning in restored.cluster().warnings) == 2

        restored.resume_webhook("prompt")

        lost, change = prompt.take(5)[3:]
        assert "restored" in lost["data"]["reason"] and revisions([change]) == [revision]
        assert change["cluster_id"] != last["cluster_id"] and len(late.events) == 2
