"""Keys, and prefixes that match whole segments."""

import re
from collections.abc import Callable, Iterable, Iterator

from raftstore.model.errors import Invalid, TooLarge
from raftstore.model.limits import MAX_KEY_BYTES

# A half-open range of keys. Code points sort as their UTF-8 bytes do.
Span = tuple[str, str]
PAST_EVERY_KEY = "\U0010ffff" * MAX_KEY_BYTES
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_EDGE_SPACE = re.compile(r"(?<![^/])[\s\u200b\ufeff]+|[\s\u200b\ufeff]+(?![^/])")
_BAD_SEGMENTS = frozenset(("", ".", ".."))
# Shorter names that differ in one letter are often different words. Longer keys have too many spellings.
MIN_MISSPELT_CHARS, MAX_MISSPELT_CHARS = 5, 100


def check_key(key: str) -> str:
    if len(key if key.isascii() else key.encode(errors="replace")) > MAX_KEY_BYTES:
        raise TooLarge(f"The key {key[:40]!r}... is longer than the limit of {MAX_KEY_BYTES} bytes.")
    if not key.isprintable() and (found := _UNPRINTABLE.search(key)):
        raise Invalid(
            f"The key {key!r} contains {found[0]!r}, which is a control character or invalid Unicode."
        )
    if not _BAD_SEGMENTS.isdisjoint(key.split("/")):
        raise Invalid(f"The key {key!r} has an empty, '.' or '..' segment. Write keys like shop/page_size.")
    return key


def is_tidy_key(key: str) -> bool:
    """Whether it may be the name of a new key."""
    try:
        check_new_key(key)
    except (Invalid, TooLarge):
        return False
    return True


def has_edge_space(key: str) -> bool:
    return (" " in key or not key.isascii()) and bool(_EDGE_SPACE.search(key))


def check_new_key(key: str) -> str:
    """A space at either end of a segment cannot be seen, so it would make a twin of another key."""
    if has_edge_space(check_key(key)):
        meant = "/".join(_EDGE_SPACE.sub("", segment) for segment in key.split("/"))
        raise Invalid(f"The key {key!r} has a space at the start or end of a segment. Write it as {meant!r}.")
    return key


def check_prefix(prefix: str) -> str:
    """The prefix without its optional final slash. The empty prefix is everything."""
    prefix = prefix.removesuffix("/")
    return prefix and check_key(prefix)


def is_under(key: str, prefix: str) -> bool:
    return not prefix or key == prefix or key.startswith(prefix + "/")


def is_under_any(key: str, prefixes: Iterable[str]) -> bool:
    for prefix in prefixes:  # noqa: SIM110 - every request asks, and a generator is slower
        if is_under(key, prefix):
            return True
    return False


def prefixes_of(key: str) -> Iterator[str]:
    """Every prefix that covers the key, from the key itself to the empty one."""
    while key:
        yield key
        key = key.rpartition("/")[0]
    yield ""


def loose_spellings(key: str) -> set[str]:
    """Two keys share one of these if they differ only in case, in punctuation and in one letter.

    A digit or a short word sets keys apart on purpose, as in `db_host2` and `stripe_pk`.
    """
    words = re.findall(r"[^\W_]+", key.casefold())
    text = "".join(words)
    if len(key.rpartition("/")[2]) < MIN_MISSPELT_CHARS or len(key) > MAX_MISSPELT_CHARS:
        return {text}
    may_slip = (len(word) > 2 and letter.isalpha() for word in words for letter in word)
    return {text, *(text[:place] + text[place + 1 :] for place, may in enumerate(may_slip) if may)}


def covered_by(prefixes: Iterable[str]) -> Callable[[str], bool]:
    """A quick test of whether a key is under any of them."""
    starts = tuple(map(_as_folder, prefixes))
    return lambda key: (key + "/").startswith(starts)


def outermost(prefixes: Iterable[str]) -> list[str]:
    """The prefixes that no other one covers, sorted."""
    return sorted(prefix for prefix, is_covered in _nesting(prefixes) if not is_covered)


def overlap(these: Iterable[str], those: Iterable[str]) -> list[str]:
    """Prefixes for exactly the keys that both sides cover."""
    both = _nesting(outermost(these) + outermost(those))
    return sorted(prefix for prefix, is_covered in both if is_covered)


def _nesting(prefixes: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Each, and whether one before it covers it. In this order, what a prefix covers follows it directly."""
    outer = None
    for prefix in sorted(prefixes, key=_as_folder):
        is_covered = outer is not None and is_under(prefix, outer)
        outer = outer if is_covered else prefix
        yield prefix, is_covered


def _as_folder(prefix: str) -> str:
    return prefix and prefix + "/"


def only(key: str) -> list[Span]:
    return [(key, key + "\1")]


def spans(prefixes: Iterable[str], after: str | None = None) -> list[Span]:
    """The ranges that the prefixes cover, in key order, from just past `after`."""
    found: list[Span] = []
    for prefix in outermost(prefixes):
        # `shop-old` sorts between `shop` and `shop/a`, so a prefix is two ranges. "0" follows "/".
        found += [*only(prefix), (prefix + "/", prefix + "0")] if prefix else [("", PAST_EVERY_KEY)]
    start = "" if after is None else after + "\1"
    return [(max(low, start), high) for low, high in sorted(found) if start < high]
