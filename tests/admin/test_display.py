import json

import pytest

from cluster_admin.pages.display import LINE_CHARS, compare
from cluster_admin.pages.figures import LOG_CELLS, log_cells
from raftstore.model.status import NodeStatus


def lines(old, new):
    return [tuple(line) for line in compare("k", json.dumps(old).encode(), json.dumps(new).encode()).lines]


def test_a_change_of_type_shows():
    assert lines("1", 1) == [("removed", '"1"'), ("added", "1")]


def test_text_is_compared_line_by_line_around_the_change():
    old = [f"line {number}" for number in range(1000)]
    new = [*old[:700], "new", *old[701:]]

    assert lines("\n".join(old), "\n".join(new)) == [
        ("gap", "…"),
        ("same", "line 698"),
        ("same", "line 699"),
        ("removed", "line 700"),
        ("added", "new"),
        ("same", "line 701"),
        ("same", "line 702"),
    ]


@pytest.mark.parametrize("size", [1000, 300_000])
def test_a_long_line_is_cut_around_its_first_difference(size):
    (_, old), (_, new) = lines("x" * size + "OLD" + "y" * size, "x" * size + "NEW" + "y" * size)

    assert "xOLDy" in old
    assert "xNEWy" in new
    assert len(old) <= LINE_CHARS + 2


def test_a_difference_that_is_cut_says_so():
    old = list(range(2000))

    assert lines(old, [-1, *old[1:-1], -1])[-1] == ("gap", "more lines may differ")


def test_logs_are_drawn_on_one_scale():
    def node(applied, committed, last):
        figures = {"applied_index": applied, "commit_index": committed, "last_index": last}
        return NodeStatus(
            name="", url="", peer="", role="follower", reachable=True, lag=0, safe_to_stop=True, **figures
        )

    ahead, behind, far, silent = node(97, 98, 100), node(96, 96, 97), node(3, 3, 3), node(None, None, None)

    assert log_cells(ahead, [ahead, behind])[-4:] == ["applied", "committed", "uncommitted", "uncommitted"]
    assert log_cells(behind, [ahead, behind])[-5:] == ["applied", "uncommitted", *["missing"] * 3]
    assert set(log_cells(far, [ahead, far])) == {"applied", "missing"}
    assert log_cells(silent, [ahead, silent]) == ["missing"] * LOG_CELLS
