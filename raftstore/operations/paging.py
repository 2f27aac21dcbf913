"""Pages of replies, and values as a caller may see them."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec import UNSET, Raw, UnsetType

from raftstore.model.errors import Invalid
from raftstore.model.keys import prefixes_of
from raftstore.model.limits import MAX_PAGE_BYTES
from raftstore.model.replies import OpName
from raftstore.operations.attempt import Attempt

T = TypeVar("T")


def take_page(
    items: Iterable[T], limit: int, size: Callable[[T], int], cursor: Callable[[T], object]
) -> tuple[list[T], str | None]:
    """The items that fit, and the `after` of the next page if there is one."""
    page: list[T] = []
    size_bytes = 0
    for item in items:
        if len(page) == limit or size_bytes >= MAX_PAGE_BYTES:
            return page, str(cursor(page[-1]))
        page.append(item)
        size_bytes += size(item)
    return page, None


def keys_after(keys: Iterable[str], prefixes: list[str], after: str | None) -> list[str]:
    """Those under the prefixes that a page may start with, in order."""
    wanted = set(prefixes)
    return sorted(key for key in keys if key > (after or "") and not wanted.isdisjoint(prefixes_of(key)))


def numeric_cursor(after: str | None, start: int) -> int:
    if after is None:
        return start
    if not (after.isascii() and after.isdigit() and len(after) <= 19 and int(after) < 2**63):
        raise Invalid("`after` must be the `next` of the page before.")
    return int(after)


def shown(attempt: Attempt, key: str, value: bytes | None, is_secret: bool) -> Raw | UnsetType:
    if value is None or (is_secret and not attempt.principal.shows_secrets):
        return UNSET
    return Raw(attempt.opened(key, value))


def op_of(value: bytes | None) -> OpName:
    return "delete" if value is None else "put"
