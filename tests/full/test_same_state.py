"""Until the version rises, both releases apply one log side by side. They must not differ in anything."""

from collections import Counter

from msgspec.msgpack import decode, encode

from raftstore.node.peers.wire import frame
from raftstore.raft.log import Entry
from raftstore.raft.messages import PreVote, Vote
from raftstore.state import machine
from raftstore.state.documents import Summary
from raftstore.state.state import State
from tests.cluster.harness import ROOT

SEEDS, LENGTH = 60, 400


def applied(state, index, entry, fields):
    outcome = machine.apply(state, index, entry)
    summary, delta = state.take_delta()
    step = {
        "outcome": outcome if isinstance(outcome, int) else type(outcome).__name__,
        "summary": {name: getattr(summary, name) for name in fields},
        "documents": [[*name, body] for name, body in delta.documents.items()],
        "rows": [row[:7] for row in delta.rows],
        "audit": delta.audit,
        "receipts": sorted(state.receipts),
    }
    return decode(encode(step))


def test_both_releases_reach_the_same_digest_and_store_the_same_bytes_after_every_entry(earlier):
    kinds, logs = decode(earlier.python(ROOT / "tests/earlier/logs.py", SEEDS, LENGTH))
    taken, outcomes = Counter(), Counter()
    for seed, (first, steps) in enumerate(logs):
        state = State(decode(first, type=Summary))
        for index, step in enumerate(steps, 1):
            entry, kind = decode(step.pop("entry"), type=Entry), step.pop("kind")

            assert applied(state, index, entry, step["summary"]) == step, f"seed {seed}, {kind} at {index}"
            taken[kind] += bool(step["rows"] or step["audit"])
            outcomes[step["outcome"]] += 1

    assert min(taken[kind] for kind in kinds) >= 20
    assert all(outcomes[name] for name in ("Stale", "Conflict", "NotFound", "Compacted"))


def test_the_earlier_release_reads_the_vote_of_a_node_with_a_torn_tail(earlier):
    sent = frame(PreVote(3, granted=True, torn_term=2)) + frame(Vote(3, granted=True, torn_term=2))
    read = earlier.python("-c", f"from raftstore.node.wire import *; print(FrameReader().feed({sent!r}))")

    assert read.strip() == b"[PreVote(term=3, granted=True), Vote(term=3, granted=True)]"
