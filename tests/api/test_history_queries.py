"""The queries by themselves. Their cost is counted in SQLite's own steps, so no test reads a clock."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlite_utils import Database

from raftstore.model.keys import is_under, only, spans
from raftstore.storage import database, history
from raftstore.storage.history import first_id

ALL = range(2**62)


def history_of(changes):
    """One revision for each key and author, from revision 1."""
    db = Database(memory=True)
    database.migrate(db, 2)
    rows = [(first_id(n), key, b"%d" % n, author, "", n, "") for n, (key, author) in enumerate(changes, 1)]
    db.conn.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    return db


def aged(size):
    """A few rare changes, then a prefix that was busy once, then ever new keys, then what is busy now."""
    return history_of(
        [(f"rare/{n}", "rare") for n in range(5)]
        + [("once/0", "rare")]
        + [(f"once/{n % 20}", "retired") for n in range(size)]
        + [(f"many/{n}", "busy") for n in range(size)]
        + [(f"busy/{n % 20}", "busy") for n in range(size)]
    )


@pytest.fixture(scope="module")
def small_and_large():
    return [(aged(size), 3 * size + 6) for size in (4000, 40_000)]


def page(ranges, author=None):
    return lambda db, _: history.steps(db, ranges, ALL, author, 101)


QUERIES = {
    "everything": (page(spans([""])), 101),
    **{f"prefix {name}": (page(spans([name])), 101) for name in ("busy", "once")},
    "a rare prefix": (page(spans(["rare"])), 5),
    "an absent prefix": (page(spans(["absent"])), 0),
    "several prefixes": (page(spans(["absent", "once", "rare"])), 101),
    "a key that was busy": (page(only("once/3")), 101),
    "a rare key": (page(only("rare/1")), 1),
    "an absent key": (page(only("absent")), 0),
    "an author who was busy": (page(spans([""]), "retired"), 101),
    "a rare author": (page(spans([""]), "rare"), 6),
    "an absent author": (page(spans([""]), "absent"), 0),
    "an absent person": (page(spans([""]), "person:absent"), 0),
    "an absent person in a busy prefix": (page(spans(["busy"]), "person:absent"), 0),
    "as many prefixes as a token may have": (page(spans(["rare", *map(str, range(199))])), 5),
    "a rare author in a busy prefix": (page(spans(["once"]), "rare"), 1),
    "an absent author of a busy key": (page(only("busy/1"), "absent"), 0),
    "a busy author in a rare prefix": (page(spans(["rare"]), "busy"), 0),
    "a key as of long ago": (lambda db, _: history.latest_rows(db, only("once/3"), 100), 1),
    "a prefix as of long ago": (lambda db, _: history.latest_rows(db, spans(["once"]), 100), 20),
    "a prefix's difference over all time": (
        lambda db, last: history.differences(db, spans(["once"]), 0, last),
        20,
    ),
    "all differences of late": (lambda db, last: history.differences(db, spans([""]), last - 9, last), 9),
    "a watcher's gap": (lambda db, last: history.rows_between(db, spans(["rare"]), last - 500, last), 0),
    "the revision at a time": (lambda db, last: [history.first_revision_at(db, 77, last)], 1),
}


@pytest.mark.parametrize("name", QUERIES)
def test_ten_times_the_history_costs_no_more(small_and_large, name):
    query, count = QUERIES[name]
    costs = []
    for db, last in small_and_large:
        ticks = []
        db.conn.set_progress_handler(lambda ticks=ticks: ticks.append(1), 100)
        assert len(list(query(db, last))) == count
        costs.append(len(ticks))

    assert costs[1] <= costs[0] * 1.2 + 5


KEYS = ["a", "a/x", "a/y", "a-b", "a0", "b/x", "b/x/y", "✈"]


@settings(derandomize=True, database=None, max_examples=100, deadline=None)
@given(
    changes=st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from("pq")), min_size=20, max_size=60),
    prefixes=st.lists(st.sampled_from(["", "b", "c", *KEYS]), max_size=3),
    author=st.sampled_from([None, "p"]),
    ends=st.tuples(st.integers(0, 10), st.integers(10, 70)),
    limit=st.integers(1, 12),
)
def test_searches_that_take_turns_find_what_a_plain_scan_does(changes, prefixes, author, ends, limit):
    db, ids = history_of(changes), range(*map(first_id, ends))
    matching = [
        first_id(n)
        for n, (key, by) in enumerate(changes, 1)
        if first_id(n) in ids and author in (None, by) and any(is_under(key, prefix) for prefix in prefixes)
    ]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history, "FIRST_BUDGET", 1)
        found = history.steps(db, spans(prefixes), ids, author, limit)

    assert [step.id for step in found] == matching[::-1][:limit]
