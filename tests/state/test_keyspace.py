from random import Random

import pytest

from raftstore.model.keys import is_under
from raftstore.state.documents import Record
from raftstore.state.keyspace import Keyspace


@pytest.mark.parametrize("seed", range(5))
def test_the_last_change_under_a_prefix_is_that_of_a_walk_through_all_keys(seed, monkeypatch):
    monkeypatch.setattr("raftstore.state.last_changes.MAX_BLOCK_KEYS", 4)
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


def test_a_check_of_a_prefix_does_not_walk_its_keys(monkeypatch):
    keys, walks = Keyspace(), []
    for number in range(10_000):
        keys.put(f"a/{number}", Record(b"0", number + 1, 0, ""))
    walk = keys.latest_in
    monkeypatch.setattr(keys, "latest_in", lambda *span: walks.extend(keys.known_in(*span)) or walk(*span))

    assert keys.last_change("a") == 10_000
    assert len(walks) < 1000
