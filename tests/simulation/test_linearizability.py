import json
import os
from itertools import permutations
from math import inf
from pathlib import Path
from random import Random

import pytest

from tests.simulation.linearizability import Call, unexplained_keys

HISTORIES = os.environ.get("RAFTSTORE_TEST_HISTORIES")


def put(value, *times):
    return Call("put", "k", *times, value=value)


def get(value, *times):
    return Call("get", "k", *times, value=value)


@pytest.mark.parametrize(
    ("calls", "is_linearizable"),
    [
        pytest.param([put(1, 0, 9), get(None, 1, 2), get(1, 3, 4)], True, id="reads during a write"),
        pytest.param([put(1, 0, 9), get(1, 1, 2), get(None, 3, 4)], False, id="a read goes back"),
        pytest.param([put(1, 0, 1), put(2, 2, 3), get(1, 4, 5)], False, id="a stale read"),
        pytest.param([put(1, 0), put(2, 1, 2), get(1, 8, 9)], True, id="an unknown write lands late"),
        pytest.param([put(1, 0), get(None, 8, 9)], True, id="an unknown write never lands"),
        pytest.param([get(1, 0, 1), put(1, 2)], False, id="an unknown write lands early"),
        pytest.param([put(1, 0), get(1, 1, 2), put(2, 3, 4), get(1, 5, 6)], False, id="it lands twice"),
        pytest.param([Call("cas", "k", 0, 9, 1), Call("cas", "k", 0, 9, 2)], False, id="two create one key"),
        pytest.param([put(1, 0, 1), Call("delete", "k", 2, 3), get(None, 4, 5)], True, id="a delete"),
        pytest.param([put(1, 0, 1), Call("delete", "k", 2, 3, succeeded=False)], False, id="a lost write"),
    ],
)
def test_a_small_history(calls, is_linearizable):
    assert unexplained_keys(calls) == ([] if is_linearizable else ["k"])


def test_many_unknown_writes_do_not_make_the_search_explode():
    calls = [put(value, 0) for value in range(40)] + [Call("delete", "k", 0) for _ in range(40)]
    calls += [Call("delete", "k", time, time + 0.5) for time in range(1, 30)]

    assert unexplained_keys(calls) == []
    assert unexplained_keys([*calls, get("never written", 40, 41)]) == ["k"]


def explains(order):
    value = None
    for place, call in enumerate(order):
        if any(later.ended < call.began for later in order[place:]):
            return False
        if call.kind == "get":
            if call.value != value:
                return False
            continue
        succeeds = call.kind == "put" or (value == call.expected if call.kind == "cas" else value is not None)
        if call.ended < inf and succeeds != call.succeeded:
            return False
        value = call.value if succeeds else value
    return True


def test_it_agrees_with_trying_every_order():
    random, verdicts = Random(0), set()
    for _ in range(1500):
        calls = []
        for began in random.choices(range(12), k=5):
            kind, (value, expected) = (
                random.choice(["get", "put", "cas", "delete"]),
                random.sample([None, 1, 2, 3], 2),
            )
            calls.append(
                call := Call(kind, "k", began, value=None if kind == "delete" else value, expected=expected)
            )
            if kind == "get" or random.random() < 0.5:
                call.ended, call.succeeded = (
                    began + random.randrange(4),
                    kind == "put" or random.random() < 0.5,
                )
        verdicts.add(verdict := any(map(explains, permutations(calls))))
        assert (not unexplained_keys(calls)) == verdict
    assert verdicts == {True, False}


def jepsen_calls(path):
    calls, open_calls = [], {}
    for time, line in enumerate(path.read_text().splitlines()):
        process, event, operation, *words = line.split(" - ")[1].replace("[", "").replace("]", "").split()
        values = [int(word) if word.isdigit() else None for word in words]
        if event == ":invoke":
            kind = {":read": "get", ":write": "put", ":cas": "cas"}[operation]
            calls.append(Call(kind, "register", time, value=values[-1], expected=values[0]))
            open_calls[process] = calls[-1]
        elif event != ":info":
            call = open_calls.pop(process)
            call.ended, call.value, call.succeeded = time, values[-1], event == ":ok"
    return calls


@pytest.mark.skipif(not HISTORIES, reason="RAFTSTORE_TEST_HISTORIES names no folder of Jepsen histories")
def test_it_gives_the_published_verdict_on_recorded_histories():
    published = json.loads(Path(HISTORIES, "linearizable.json").read_text())

    assert {
        name: not unexplained_keys(jepsen_calls(Path(HISTORIES, name))) for name in published
    } == published
    assert set(published.values()) == {True, False}
