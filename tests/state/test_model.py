"""The state machine against a plain model, and against itself after a trip through the real checkpoint."""

from contextlib import closing
from random import Random

import pytest

from raftstore.model.errors import Compacted, Conflict, NotFound, StoreError
from raftstore.model.rights import Rights
from raftstore.state.accounts import ACCOUNTS, AccountRecord, SetAccount
from raftstore.state.actions import Stale
from raftstore.state.documents import ENCRYPTED, KeyOp
from raftstore.state.history import CompactHistory
from raftstore.state.keys import FinishTemporary, WriteKeys
from raftstore.state.schedules import SCHEDULED, Schedule, Unschedule
from raftstore.state.schemas import SetSchema
from raftstore.state.secrets import is_secret
from raftstore.state.state import Index
from raftstore.state.timers import FireTimers
from raftstore.storage.checkpoint import Checkpoint
from tests.state.applying import Applying

KEYS = ["a", "a/b", "a/b/c", "a2", "a-", "ключ/✈", "z"]
PREFIXES = ["", "a", "a/b", "ключ"]


def is_under(key, prefix):
    return prefix in ("", key) or key.startswith(prefix + "/")


class Model:
    """Dictionaries and loops. A refusal is the class of its error."""

    def __init__(self):
        self.keys, self.ways_back, self.changes = {}, {}, []
        self.revision = self.floor = 0

    def write(self, write, time_ms):
        if any(self.keys.get(key, (None, 0))[1] != revision for key, revision in write.key_checks):
            return Conflict
        for prefix, revision in write.prefix_checks:
            if any(at > max(revision, self.floor) and is_under(key, prefix) for at, key in self.changes):
                return Conflict
            if revision < self.floor:
                changed = any(at > revision and is_under(key, prefix) for key, (_, at) in self.keys.items())
                return Conflict if changed else Compacted
        values = {key: None for key in self.keys for prefix in write.clear if is_under(key, prefix)}
        values |= {op.key: op.value for op in write.ops}
        values = {key: value for key, value in values.items() if value or key in self.keys}
        if write.must_exist and not values:
            return NotFound
        return self.commit(values, write.ttl_ms and time_ms + write.ttl_ms)

    def commit(self, values, due_ms=None):
        self.revision += bool(values)
        for key, value in values.items():
            _, way_back = self.ways_back.pop(key, (0, self.keys.get(key, (None,))[0]))
            if due_ms:
                self.ways_back[key] = (due_ms, way_back)
            self.keys.pop(key, None)
            if value:
                self.keys[key] = (value, self.revision)
            self.changes.append((self.revision, key))
        return self.revision

    def fire(self, time_ms):
        for due_ms, key in sorted((due_ms, key) for key, (due_ms, _) in self.ways_back.items()):
            if due_ms <= time_ms:
                self.commit({key: self.ways_back[key][1]})


def some_write(random, state, secrets=(None,)):
    def recent():
        return max(state.summary.revision - random.choice([0, 0, 1, 3, 20]), 0)

    def maybe(*things):
        return things if random.random() < 0.25 else ()

    ops = []
    for key in random.sample(KEYS, random.choice([1, 1, 3])):
        secret, value = random.choice(secrets), b"%d" % random.randrange(1000)
        value = ENCRYPTED + value if (is_secret(state, key) if secret is None else secret) else value
        ops.append(KeyOp(key, value, secret) if random.random() < 0.7 else KeyOp(key, None))
    checked = random.choice(KEYS)
    return WriteKeys(
        ops,
        state.summary.schemas_stamp,
        maybe((checked, random.choice([state.keys.revision_of(checked), recent()]))),
        maybe((random.choice(PREFIXES), recent())),
        maybe(random.choice(PREFIXES[1:])),
        must_exist=random.random() < 0.3,
        ttl_ms=random.choice([None, None, 5, 50]),
    )


def some_action(random, state, time_ms):
    summary, write = state.summary, some_write(random, state, [None, None, True, False])
    token = state[ACCOUNTS].get("token:t")
    account = random.choice([None, AccountRecord(str(random.random()), Rights(write=("a",)))])
    others = [
        Schedule(write.ops[0], write.schemas_stamp, time_ms + 30, write.ttl_ms, random.choice([None, 0])),
        Unschedule(min(state[SCHEDULED], default="0")),
        FinishTemporary(random.choice(KEYS), keep=random.random() < 0.5),
        FireTimers(),
        SetSchema(
            "a", random.choice([None, b"{}", b'{"writeOnly":true}']), summary.revision, summary.schedule_stamp
        ),
        SetAccount("token:t", account, token.stamp if token else 0, "change"),
        CompactHistory(summary.revision - random.randrange(5)),
    ]
    return write if random.random() < 0.5 else random.choice(others)


def everything(state):
    keys = state.keys
    return {
        "summary": state.summary,
        "keys": [(key, keys.records[key]) for key in sorted(keys.records)],
        # Only what is past the floor can be asked for.
        "changed": [
            max(keys.last_change(prefix), state.summary.floor_revision) for prefix in KEYS + PREFIXES
        ],
        "tables": [state[index] for index in Index.ALL],
        "derived": (state.digest, state.live_bytes, list(state.timers)),
        "receipts": (state.receipts, list(state.receipt_order)),
    }


@pytest.mark.parametrize("seed", range(30))
def test_writes_timers_and_compaction_agree_with_a_plain_model(seed):
    random, real, model = Random(seed), Applying(), Model()
    for _ in range(300):
        real.time_ms += random.randrange(5)
        if (draw := random.random()) < 0.8:
            outcome = real.do(write := some_write(random, real.state))
            assert (outcome if isinstance(outcome, int) else type(outcome)) == model.write(
                write, real.time_ms
            )
        elif draw < 0.95:
            real.do(FireTimers())
            model.fire(real.time_ms)
        else:
            real.do(CompactHistory(oldest := model.revision - random.randrange(5)))
            model.floor = max(model.floor, oldest - 1)
        assert {key: (it.value, it.revision) for key, it in real.state.keys.records.items()} == model.keys
        assert real.state.summary.revision == model.revision


@pytest.mark.parametrize("seed", range(10))
def test_a_node_that_keeps_restarting_from_its_checkpoint_matches_one_that_never_does(seed, tmp_path):
    random, steady, restarting = Random(seed), Applying(), Applying()
    with closing(Checkpoint(tmp_path / "state.db", create=True)) as checkpoint:
        for _ in range(400):
            steady.time_ms = restarting.time_ms = steady.time_ms + random.choice([0, 3, 10] * 20 + [400_000])
            action = some_action(random, steady.state, steady.time_ms)
            receipt = random.choice([(b"", b""), (b"%d" % random.randrange(100), b"")])
            outcome = steady.do(action, receipt=receipt)
            assert isinstance(outcome, int | StoreError | Stale)
            assert repr(restarting.do(action, receipt=receipt)) == repr(outcome)
            if random.random() < 0.05:
                checkpoint.save(*restarting.state.take_delta())
                while random.random() < 0.5 and checkpoint.sweep():
                    pass
                restarting.state = checkpoint.load()
                steady.state.take_delta()
                assert everything(restarting.state) == everything(steady.state)
