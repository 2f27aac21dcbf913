"""All features at once in a random order. Replicas must agree, and no mix may undo a feature's promise."""

from collections import Counter
from contextlib import closing
from random import Random

import pytest

from raftstore.model.api.reports import CanaryCounts
from raftstore.state import locks, secrets
from raftstore.state.approvals import PROPOSALS, CloseProposal
from raftstore.state.canaries import RUNNING
from raftstore.state.canary_actions import JudgeCanary, PromoteCanary, StartCanary, StopCanary
from raftstore.state.commands import decode_action
from raftstore.state.documents import ENCRYPTED, OPERATOR, KeyOp, Signature
from raftstore.state.encryption import plan_encryption
from raftstore.state.once import TakePeriod
from raftstore.state.protections import ProtectionRecord, SetProtection, needed_for
from raftstore.state.revisions import ENDED
from raftstore.state.schedules import SCHEDULED, ResumeScheduled
from raftstore.state.timers import FireTimers, plan_firing
from raftstore.state.webhooks import WEBHOOKS, SetWebhook
from raftstore.storage.checkpoint import Checkpoint
from raftstore.storage.history import revision_of
from tests.state.applying import Applying
from tests.state.test_model import PREFIXES, everything, some_action, some_write

PEOPLE = [Signature(f"user:{name}") for name in ("ann", "bob", "cy")]
EMERGENCY = Signature("user:ann", comment="Outage", is_emergency=True)


def convert(key, value):
    return value.removeprefix(ENCRYPTED) if value.startswith(ENCRYPTED) else ENCRYPTED + value


def planned(state, op):
    """As the planner does it. A secret value marks its key."""
    if not op.is_encrypted and secrets.needs_conversion(state, op):
        return KeyOp(op.key, convert(op.key, op.value), True)
    return KeyOp(op.key, op.value, True) if op.is_encrypted else op


def some_command(random, state, time_ms):
    """An action, who signs it, and how it is reviewed."""
    stamp, waiting = (
        state.summary.schemas_stamp,
        [n for n, p in state[PROPOSALS].items() if p.state == "open"],
    )
    if waiting and random.random() < 0.4:
        proposal = state[PROPOSALS][name := max(waiting, key=int)]
        if proposal.is_outdated(state) or random.random() < 0.1:
            return CloseProposal(name), OPERATOR, {}
        action = decode_action(proposal.template).filled([planned(state, op) for op in proposal.ops], stamp)
        return action, random.choice(PEOPLE), {"approves": name}
    op, webhook = some_write(random, state, [None, None, True]).ops[0], state[WEBHOOKS].get("w")
    holder = random.choice("xyz")
    own = [
        SetProtection(
            random.choice(PREFIXES), random.choice([None, None, *map(ProtectionRecord, (0, 1, 2))])
        ),
        SetWebhook("w", webhook.stamp if webhook else 0, b"", random.choice(PREFIXES), "json"),
        locks.TakeLock("job", locks.Claimant(holder, 1, 1000, "token:t"), random.choice([0, 50])),
        locks.FreeLock("job", holder),
        TakePeriod("job", 100),
        plan_firing(state, time_ms, convert) or FireTimers(),
        plan_encryption(state, convert) or FireTimers(),
    ]
    reviewable = [some_action(random, state, time_ms) for _ in range(8)]
    reviewable += [ResumeScheduled(name) for name, change in state[SCHEDULED].items() if change.is_paused][:1]
    reviewable += [StartCanary(op, stamp, 10, 50, 1)] * (2 if op.value else 0)
    for key, canary in sorted(state[RUNNING].items())[:1]:
        ciphertexts = secrets.ciphertexts_for(state, canary.op, convert)
        own += [
            JudgeCanary(key, canary.id, "promoted", "", CanaryCounts(), ciphertexts),
            StopCanary(key, canary.id),
        ]
        reviewable.append(PromoteCanary(canary.op, stamp, canary.id))
    if random.random() < 0.35:
        return random.choice(own), OPERATOR, {}
    by, review = random.choice([(OPERATOR, {}), (EMERGENCY, {}), (PEOPLE[0], {"is_proposal": True})])
    action = random.choice(reviewable)
    return action.filled([planned(state, op) for op in action.carried()], stamp), by, review


def check_promises(state, rows):
    for row_id, key, value, *_ in rows:
        note = state.delta.notes.get(revision := revision_of(row_id))
        if not (note and (note.is_emergency or note.cause == ENDED.cause)):
            assert len(note.approved_by if note else ()) >= needed_for(state, [KeyOp(key, value)]).approvals
        if value and revision == state.keys.revision_of(key):
            assert value.startswith(ENCRYPTED) == secrets.is_secret(state, key)


@pytest.mark.parametrize("seed", range(5))
def test_replicas_agree_and_no_value_gets_past_a_protection_or_is_stored_against_its_secrecy(seed, tmp_path):
    random, steady, restarting, audited = Random(seed), Applying(), Applying(), Counter()
    with closing(Checkpoint(tmp_path / "state.db", create=True)) as checkpoint:
        for _ in range(800):
            steady.time_ms = restarting.time_ms = steady.time_ms + random.choice(
                [0, 3, 10] * 50 + [-2000, 5000]
            )
            action, by, review = some_command(random, state := steady.state, steady.time_ms)
            assert repr(steady.do(action, by, **review)) == repr(restarting.do(action, by, **review))
            check_promises(state, state.delta.rows)
            audited.update(row[0] for row in state.take_delta()[1].audit)
            if random.random() < 0.03:
                checkpoint.save(*restarting.state.take_delta())
                checkpoint.sweep()
                restarting.state = checkpoint.load()
                for each in (state, restarting.state):
                    each[locks.TOUCHED].clear()
                assert everything(restarting.state) == everything(state)

    assert all(audited[action] for action in ("proposal.apply", "canary.promoted", "key.emergency"))
    steady.time_ms += 10**7
    for _ in range(20):  # a timer may start another, or wait for its encrypted value
        steady.time_ms += 1000
        steady.do(plan_firing(steady.state, steady.time_ms, convert) or FireTimers())
    assert not steady.state.timers
