"""A file of several documents as one tree. Spring's profiles choose among them."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from raftstore.model.errors import Invalid, TooLarge

MAX_DOCUMENTS = 1000
_PROFILE_NAMES = ("spring.config.activate.on-profile", "spring.profiles")
_PLATFORM_NAME = "spring.config.activate.on-cloud-platform"


class Document(NamedTuple):
    line: int
    tree: Any
    notes: tuple[str, ...] = ()


def combine(documents: list[Document], profiles: Collection[str] = ()) -> tuple[dict[str, Any], list[str]]:
    """The tree, and a note for each document that is left out.

    A document for a chosen profile replaces what came before it. Other documents may only add to each other.
    """
    if len(documents) > MAX_DOCUMENTS:
        raise TooLarge(f"The file has more than the limit of {MAX_DOCUMENTS:,} documents. Split it.")
    combined: dict[str, Any] = {}
    notes, named = [note for document in documents for note in document.notes], set[str]()
    for line, tree, _ in documents:
        if not isinstance(tree, dict):
            detail = "The top level must be a mapping of names to values, not a list or a single value."
            raise Invalid(detail, line=line if len(documents) > 1 else None)
        # A lone document is the whole file, whatever it says of profiles.
        if len(documents) > 1:
            conditions = dict(_conditions(tree))
            tree = _without(tree, conditions)
            wanted = ",".join(text for name, text in conditions.items() if name != _PLATFORM_NAME)
            named.update(re.findall(r"[^\s,|&!()]+", wanted))
            if _PLATFORM_NAME in conditions or (wanted and not _holds(wanted, profiles or ["default"], line)):
                what = f"the profile {wanted[:80]!r}" if wanted else "a cloud platform"
                notes.append(f"The document at line {line} is for {what}, and is left out.")
                continue
            combined = _merged(combined, tree, "", None if wanted else line)
        else:
            combined = tree
    if unknown := set(profiles) - named:
        known = f" Its profiles are {', '.join(sorted(named))[:300]}." if named else ""
        raise Invalid(f"The file has no document for the profile {min(unknown)!r}.{known}", option="profile")
    return combined, notes


def _dotted(start: str, name: str) -> str:
    """Spring reads `a.b: 1` as `a: {b: 1}`."""
    return start + name.strip("/").replace("/", ".")


def _conditions(tree: dict[str, Any], start: str = "") -> Iterator[tuple[str, str]]:
    for name, value in tree.items():
        path = _dotted(start, name)
        if isinstance(value, dict) and path.startswith("spring"):
            yield from _conditions(value, f"{path}.")
        elif path in (*_PROFILE_NAMES, _PLATFORM_NAME):
            names = value if isinstance(value, list) else [value]
            if not all(isinstance(name, str) and name for name in names):
                raise Invalid(f"The value of {path} must be a name. Put it in quotes.")
            yield path, ",".join(names)


def _without(tree: dict[str, Any], paths: Collection[str], start: str = "") -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for name, value in tree.items():
        path = _dotted(start, name)
        if isinstance(value, dict) and any(other.startswith(f"{path}.") for other in paths):
            kept |= {name: rest} if (rest := _without(value, paths, f"{path}.")) else {}
        elif path not in paths:
            kept[name] = value
    return kept


def _holds(expression: str, profiles: Collection[str], line: int) -> bool:
    if "(" in expression:
        raise Invalid("A profile expression with brackets is not supported. Remove the brackets.", line=line)
    return any(
        all((term.strip(" !") in profiles) != term.strip().startswith("!") for term in choice.split("&"))
        for choice in re.split("[,|]", expression)
    )


def _merged(
    base: dict[str, Any], more: dict[str, Any], start: str, strict_line: int | None
) -> dict[str, Any]:
    """`base` is changed in place, but not the mappings in it, which aliases may share."""
    for name, value in more.items():
        earlier = base.get(name, value)
        if earlier is not value and isinstance(earlier, dict) and isinstance(value, dict):
            value = _merged(dict(earlier), value, f"{start}{name}/", strict_line)
        elif strict_line and earlier != value:
            raise Invalid(
                f"The name {(start + name).lstrip('/')[:200]!r} is given twice: an earlier document has "
                "another value for it. Keep one of them, or give each document a file of its own.",
                line=strict_line,
            )
        base[name] = value
    return base
