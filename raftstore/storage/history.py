"""Queries of the history. Each goes through an index, so that none slows down as the history grows."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlite_utils import Database

from raftstore.model.keys import Span, spans
from raftstore.state.documents import PLACE_BITS, AuditRow, Row

# A search for a prefix's changes looks at this many of the newest rows before it turns to the index.
RECENT_ROWS = 20_000

# The distinct keys of a range, with one seek each however often they changed.
_NAMES = """WITH RECURSIVE names(key) AS (
    SELECT min(key) FROM changes WHERE key >= :low
    UNION ALL SELECT (SELECT min(key) FROM changes WHERE key > names.key) FROM names WHERE key < :high)"""


class Step(NamedTuple):
    """A change, with what its key held before."""

    id: int
    key: str
    value: bytes | None
    previous_id: int | None
    previous: bytes | None
    author: str
    person: str
    time_ms: int
    comment: str


def first_id(revision: int) -> int:
    return revision << PLACE_BITS


def revision_of(row_id: int | None) -> int:
    return (row_id or 0) >> PLACE_BITS


def latest_rows(db: Database, ranges: Iterable[Span], revision: int) -> Iterator[Row]:
    """Each key's last change up to the revision, deletions included, in key order."""
    for low, high in ranges:
        yield from db.execute(
            f"""{_NAMES} SELECT changes.* FROM names CROSS JOIN changes ON id = {_last_id("names", ":end")}
            WHERE names.key < :high""",
            {"low": low, "high": high, "end": first_id(revision + 1)},
        )


def differences(db: Database, ranges: Iterable[Span], old: int, new: int) -> Iterator[Step]:
    """For each key that was written between the revisions, the step from its one value to its other."""
    for low, high in ranges:
        yield from map(
            Step._make,
            db.execute(
                f"""{_NAMES}
                SELECT coalesce(new.id, 0), names.key, new.value, old.id, old.value, '', '', 0, ''
                FROM names
                LEFT JOIN changes AS old ON old.id = {_last_id("names", ":old")}
                LEFT JOIN changes AS new ON new.id = {_last_id("names", ":new")}
                WHERE names.key < :high AND old.id IS NOT new.id""",
                {"low": low, "high": high, "old": first_id(old + 1), "new": first_id(new + 1)},
            ),
        )


def steps(db: Database, ranges: list[Span], ids: range, author: str | None, limit: int) -> Iterator[Step]:
    """Up to `limit` changes with these ids, newest first."""
    if not ranges:
        return
    in_ranges, bounds = _any_range(ranges)
    matching = f"id >= :start AND id < :stop AND {in_ranges}" + (" AND author = :author" if author else "")
    walked = "INDEXED BY by_author" if author else "NOT INDEXED"

    def find(source: str, start: int, stop: int, count: int) -> Iterator[Step]:
        found = db.execute(
            f"""SELECT new.id, new.key, new.value, old.id, old.value, new.author, new.person, new.time_ms,
                (SELECT comment FROM changes WHERE id = new.id >> {PLACE_BITS} << {PLACE_BITS})
            FROM changes AS new LEFT JOIN changes AS old ON old.id = {_last_id("new", "new.id")}
            WHERE new.id IN (SELECT id FROM changes {source} ORDER BY id DESC LIMIT :limit)
            ORDER BY new.id DESC""",
            bounds | {"start": start, "stop": stop, "author": author, "limit": count},
        )
        return map(Step._make, found)

    if ranges == spans([""]):
        yield from find(f"{walked} WHERE {matching}", ids.start, ids.stop, limit)
        return
    if len(ranges) == 1:  # a single key
        yield from find(f"INDEXED BY by_key WHERE key = :low0 AND {matching}", ids.start, ids.stop, limit)
        return
    # A busy prefix fills its page from the newest rows. A quiet one has few entries in the index.
    older = "SELECT id FROM changes WHERE id < ? ORDER BY id DESC LIMIT 1 OFFSET ?"
    middle = max([ids.start, *(db.execute(older, [ids.stop, RECENT_ROWS]).fetchone() or ())])
    for step in find(f"{walked} WHERE {matching}", middle, ids.stop, limit):
        limit -= 1
        yield step
    if limit and middle > ids.start:
        yield from find(f"INDEXED BY by_key WHERE {matching}", ids.start, middle, limit)


def rows_between(db: Database, ranges: list[Span], after: int, through: int) -> Iterator[Row]:
    """The changes of these revisions, oldest first."""
    in_ranges, bounds = _any_range(ranges)
    return db.execute(
        f"SELECT * FROM changes NOT INDEXED WHERE id >= :start AND id < :stop AND {in_ranges} ORDER BY id",
        bounds | {"start": first_id(after + 1), "stop": first_id(through + 1)},
    )


def first_revision_at(db: Database, time_ms: float, last_revision: int) -> int:
    """The first revision made at or after the time. Times never decrease, so it is found by bisection."""

    def is_late_enough(revision: int) -> bool:
        found = db.execute(
            "SELECT time_ms FROM changes WHERE id >= ? ORDER BY id LIMIT 1", [first_id(revision)]
        )
        return all(made_ms >= time_ms for (made_ms,) in found)

    return bisect_left(range(last_revision + 1), True, key=is_late_enough)


def audit_rows(db: Database, before_id: int) -> Iterator[tuple[int, AuditRow]]:
    for row in db.execute("SELECT * FROM audit WHERE id < ? ORDER BY id DESC", [before_id]):
        yield row[0], row[1:]


def _last_id(table: str, below: str) -> str:
    return f"(SELECT max(id) FROM changes WHERE key = {table}.key AND id < {below})"


def _any_range(ranges: list[Span]) -> tuple[str, dict[str, object]]:
    tests = " OR ".join(f"key >= :low{n} AND key < :high{n}" for n in range(len(ranges)))
    bounds: dict[str, object] = {}
    for n, (low, high) in enumerate(ranges):
        bounds |= {f"low{n}": low, f"high{n}": high}
    return f"({tests or 0})", bounds
