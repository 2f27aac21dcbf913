from random import Random

import pytest

from raftstore.model.keys import is_under, spans
from raftstore.state import keyspace
from raftstore.state.documents import Record
from raftstore.state.keyspace import Keyspace


@pytest.mark.parametrize("seed", range(5))
def test_the_keys_and_the_last_change_under_a_prefix_are_those_of_a_walk_through_all(seed, monkeypatch):
    monkeypatch.setattr("raftstore.state.key_order.MAX_BLOCK_KEYS", 4)
    random, keys, changed = Random(seed), Keyspace(), {}

    def name():
        return "/".join(random.choices(["a", "a-", "b", "é"], k=random.randint(1, 4)))

    for revision in range(1, 1500):
        key, choice = name(), random.random()
        changed[key] = revision
        if choice < 0.5:
            keys.put(key, Record(b"0", revision, 0, ""))
        else:
            keys.delete(key, revision)
        if choice > 0.95:
            keys.forget_deletions(through := revision - random.randrange(20))
            changed = {key: at for key, at in changed.items() if key in keys.records or at > through}
        prefix, at_least = random.choice(["", name()]), random.choice([0, revision - random.randrange(50)])
        walked = max([at for key, at in changed.items() if is_under(key, prefix)], default=0)

        assert keys.last_change(prefix, max(at_least, 0)) == max(walked, at_least)
        ranges = spans([prefix], after := random.choice([None, name()]))
        present = sorted(key for key in keys.records if is_under(key, prefix) and key > (after or ""))
        assert (keys.count(ranges), list(keys.within(ranges))) == (len(present), present)


def test_a_check_of_a_prefix_does_not_walk_its_keys(monkeypatch):
    walks, walk = [], keyspace._latest_of
    monkeypatch.setattr(keyspace, "_latest_of", lambda *given: walks.extend(given[2]) or walk(*given))
    keys = Keyspace()
    for number in range(10_000):
        keys.put(f"a/{number}", Record(b"0", number + 1, 0, ""))
    walks.clear()

    assert keys.last_change("a") == 10_000
    assert 0 < len(walks) < 1000
