import json
import random

import pytest
from msgspec import Raw

from raftstore.formats.differences import compare, compare_change
from raftstore.formats.matching import Matcher
from raftstore.model.api.base import Difference


def compared(old, new):
    return compare(json.dumps(old).encode(), json.dumps(new).encode())


def changed(comparison, kind):
    return [s.text for line in comparison.lines if line.kind == kind for s in line.segments if s.is_changed]


def test_a_change_of_type_is_named():
    comparison = compared("1", 1)

    assert [(line.kind, line.text) for line in comparison.lines] == [("removed", '"1"'), ("added", "1")]
    assert (comparison.is_short, comparison.type_change) == (True, "from text to a number")


def test_text_is_compared_line_by_line_around_the_change():
    old = [f"line {number}" for number in range(1000)]
    comparison = compared("\n".join(old), "\n".join([*old[:700], "new", *old[701:]]))

    texts = ["…", "line 698", "line 699", "line 700", "new", "line 701", "line 702", "…"]
    assert [line.text for line in comparison.lines] == texts


@pytest.mark.parametrize("words", [10, 50_000])
def test_a_long_line_shows_each_of_its_differences(words):
    same = " x " * words
    comparison = compared(f"{same}one{same}two{same}", f"{same}ONE{same}TWO{same}")

    assert (changed(comparison, "removed"), changed(comparison, "added")) == (["one", "two"], ["ONE", "TWO"])
    assert max(len(line.text) for line in comparison.lines) < 500


@pytest.mark.parametrize("length", [2000, 50_000])
def test_a_long_list_shows_each_of_its_differences(length):
    old = list(range(length))
    comparison = compared(old, ["first", *old[1:900], *old[901:], "last"])

    assert all(word in "".join(changed(comparison, "added")) for word in ("first", "last"))
    assert "900" in "".join(changed(comparison, "removed"))
    assert sum(len(line.text) for line in comparison.lines) < 1500


def test_a_secret_is_compared_only_on_request_and_with_both_values():
    known = Difference(key="k", op="put", secret=True, raw=Raw(b"2"), raw_previous=Raw(b"1"))
    withheld = Difference(key="k", op="put", raw=Raw(b"2"))

    assert not compare_change(known).lines
    assert [line.text for line in compare_change(known, reveal=True).lines] == ["1", "2"]
    assert compare_change(withheld, reveal=True).is_secret


@pytest.mark.parametrize("seed", range(30))
def test_the_stretches_hold_both_sides_whole(seed):
    chance = random.Random(seed)
    kinds = chance.choice([2, 50, 5000])
    old = [str(chance.randrange(kinds)) for _ in range(chance.choice([0, 5, 100, 1000]))]
    new = [new for item in old for new in chance.choices([[item], [], [item, "x"], ["y"]], [20, 1, 1, 1])[0]]

    stretches = list(Matcher().stretches(old, new))

    assert [item for stretch in stretches for item in stretch.old] == old
    assert [item for stretch in stretches for item in stretch.new] == new
    assert all(stretch.old == stretch.new for stretch in stretches if stretch.is_same)
