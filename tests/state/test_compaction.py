"""What a compaction frees in the state, and what calls for a backup."""

import pytest

from raftstore.model.api.reports import CanaryCounts
from raftstore.state import secrets
from raftstore.state.actions import Stale
from raftstore.state.backups import ROUTINE_KINDS, RecordBackup, edit_count
from raftstore.state.canaries import CANARIES, CanaryRecord
from raftstore.state.canary_actions import StartCanary, StepCanary, StopCanary
from raftstore.state.documents import OPERATOR, KeyOp
from raftstore.state.encryption import EncryptValues
from raftstore.state.history import CompactHistory, Note
from raftstore.state.state import Table
from tests.state.applying import Applying

CIPHERTEXT = b"\0secret"


@pytest.mark.parametrize(
    ("version", "kept"), [(3, {"live", "back", "late"}), (2, {"live", "back", "late", "gone"})]
)
def test_a_deleted_secrets_name_is_freed_once_nothing_holds_a_value_of_it(version, kept):
    applying = Applying(version)
    for key in ("live", "gone", "back", "late"):
        applying.put(key, CIPHERTEXT, True)
    applying.put("gone", None)
    applying.put("back", None, ttl_ms=60_000)
    latest = applying.put("late", None)

    applying.do(CompactHistory(latest))

    assert applying.state[secrets.MARKS].keys() == kept
    assert secrets.is_secret(applying.state, "gone")


def delete_and_compact(applying, keys):
    for key in keys:
        applying.put(key, None)
    applying.do(CompactHistory(applying.put("latest", b"1")))


def test_deleted_secrets_stay_secret_for_a_few_bytes_each():
    applying, keys = Applying(), [f"secret/{number}" for number in range(40)]
    sizes = []
    for part in keys[:20], keys[20:]:
        for key in part:
            applying.put(key, CIPHERTEXT, True)
        applying.do(EncryptValues(part, {}))
        delete_and_compact(applying, part)
        sizes.append(applying.state.live_bytes)

    assert sizes[1] - sizes[0] <= 20 * secrets.NAME_HASH_BYTES + 1
    assert all(secrets.is_secret(applying.state, key) for key in keys)
    assert not any(secrets.is_secret(applying.state, f"{key}x") for key in keys)
    assert isinstance(applying.put(keys[0], b'"in clear"'), Stale)


def test_a_freed_secret_that_is_made_public_stays_public():
    applying = Applying()
    applying.put("a", CIPHERTEXT, True)
    delete_and_compact(applying, ["a"])

    first = applying.put("a", b"1", False)
    applying.put("a", b"2", False)
    applying.put("a", None)
    assert not secrets.was_secret(applying.state, "a", first)

    delete_and_compact(applying, [])
    assert not (secrets.is_secret(applying.state, "a") or applying.state[secrets.RETIRED])


def test_a_canary_that_ended_before_the_cut_is_freed():
    applying = Applying()
    for key, ended_ms in {"old": 10, "recent": 30, "running": 0}.items():
        outcome = "rolled_back" if ended_ms else "running"
        record = CanaryRecord(
            10**6, 1, KeyOp(key, b"1"), 5, 1, 1, OPERATOR, 0, state=outcome, ended_ms=ended_ms
        )
        applying.state.set(CANARIES, key, record)

    applying.do(CompactHistory(0, oldest_ms=20))

    assert applying.state[CANARIES].keys() == {"recent", "running"}


def test_edits_call_for_a_backup_and_a_backups_own_record_does_not():
    applying, counts = Applying(), []
    for step in (
        lambda: applying.put("a", b"1"),
        lambda: applying.do(Note("x", "y")),
        lambda: applying.do(RecordBackup()),
    ):
        step()
        counts.append(edit_count(applying.state))

    assert counts[0] < counts[1] == counts[2]
    assert {"lock", "lock-waiter", "once"} <= ROUTINE_KINDS & Table.BY_KIND.keys()


def test_a_rollouts_start_steps_and_end_call_for_a_backup_and_its_saved_findings_do_not():
    applying = Applying()

    def is_edit(action):
        before = edit_count(applying.state)
        applying.do(action)
        return edit_count(applying.state) > before

    assert is_edit(StartCanary(KeyOp("a", b"1"), 0, 10, 1000, 1, later_steps=(50,)))
    id_ = applying.state[CANARIES]["a"].id
    assert not is_edit(StepCanary("a", id_, CanaryCounts(), saved=b"findings"))
    assert is_edit(StepCanary("a", id_, CanaryCounts(), step=2))
    assert is_edit(StopCanary("a", id_))
