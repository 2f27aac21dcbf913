"""Names that are valid, but probably not what the writer meant. Existing keys are never questioned."""

import re
from difflib import get_close_matches

from raftstore.model.errors import Invalid
from raftstore.model.keys import check_new_key, check_prefix, has_edge_space, is_under, spans
from raftstore.operations.core.attempt import Attempt
from raftstore.state.documents import KeyOp
from raftstore.state.schemas import DECLARED_BY_FOLDER, DECLARED_BY_NAME, SCHEMAS, is_declared
from raftstore.state.secrets import WRITE_ONLY
from raftstore.state.state import State

# These bound the time that the search for a hint takes.
MAX_HINTED_KEYS = 10
MAX_CANDIDATES = 200
MAX_COMPARED_CHARS = 60
SIMILARITY = 0.75
# Shorter names that differ in one letter are often different words.
MIN_MISSPELT_CHARS = 5


def check_new_keys(attempt: Attempt, ops: list[KeyOp]) -> str | None:
    """Refuses a twin of another key. Returns a warning if a new key is nearly the name of a setting."""
    state, hints, searches = attempt.node.state, [], 0
    for op in ops:
        if op.value is None or op.key in state.keys.records:
            continue
        if has_edge_space(op.key):
            attempt.require_fresh()
            check_new_key(op.key)
        if not state[DECLARED_BY_NAME]:
            continue
        folder, name, siblings, namesakes = _neighbours(state, op.key)
        if (siblings or namesakes) and searches < MAX_HINTED_KEYS and op.key not in siblings:
            searches += 1
            secret = misspelt_secret(state, op.key) if op.secret else None
            meant = secret or _nearest(attempt, name, siblings, 2) or _nearest(attempt, folder, namesakes, 0)
            if meant and attempt.principal.rights.may_read(meant):
                hints.append(f"No application declares {op.key!r}. Did you mean {meant!r}?")
            if secret:
                hints.append(f"{op.key!r} is stored as a secret, because it is nearly the name of one.")
    return " ".join(hints) or None


def misspelt_secret(state: State, key: str) -> str | None:
    """The published secret that a new key was probably meant to be. Its value must not be stored in clear."""
    if not state[WRITE_ONLY] or key in state.keys.records or key in state[SCHEMAS]:
        return None
    *_, siblings, namesakes = _neighbours(state, key)
    near = (each for each in siblings + namesakes if each in state[WRITE_ONLY] and _is_slip(key, each))
    return meant if (meant := next(near, None)) and not is_declared(state, key) else None


async def check_granted(attempt: Attempt, prefix: str) -> None:
    """A list or a wildcard would be taken for the name of one folder, and cover nothing."""
    prefix = check_prefix(prefix)
    if not (has_edge_space(prefix) or "," in prefix or "*" in prefix) or await has_keys(attempt, prefix):
        return
    if "," in prefix:
        raise Invalid(f"{prefix!r} would be one prefix with a comma in it. Give each prefix separately.")
    if "*" in prefix:
        meant = prefix.partition("*")[0].rstrip("/")
        advice = f"{meant!r} covers every key under it" if meant else "'/' covers every key"
        raise Invalid(f"{prefix!r} would cover nothing, because a prefix has no wildcards. {advice}.")
    check_new_key(prefix)


async def has_keys(attempt: Attempt, prefix: str) -> bool:
    return await attempt.read(lambda state: any(state.keys.within(spans([prefix]))))


def _neighbours(state: State, key: str) -> tuple[str, str, tuple[str, ...], tuple[str, ...]]:
    """The key's folder and name, and the published settings that share each."""
    folder, _, name = key.rpartition("/")
    if not folder and "." in name:  # code reads the key shop/page_size as shop.page_size
        folder, _, name = name.rpartition(".")
    return folder, name, state[DECLARED_BY_FOLDER].get(folder, ()), state[DECLARED_BY_NAME].get(name, ())


def _is_slip(typed: str, meant: str) -> bool:
    """Whether the prefix is missing or doubled, or one letter is wrong, ignoring case and punctuation.

    It is stricter than a hint, which would take `database_port` for `database_pass`.
    """
    is_doubled = typed.endswith(f"/{meant}") and is_under(meant, typed.removesuffix(f"/{meant}"))
    if is_doubled or meant.endswith(f"/{typed}"):
        return True
    one, other = (re.sub(r"[\W_]", "", each.casefold()) for each in (typed, meant))
    if abs(len(one) - len(other)) > 1 or len(meant.rpartition("/")[2]) < MIN_MISSPELT_CHARS:
        return one == other
    is_numbered = re.findall(r"\d", one) != re.findall(r"\d", other)
    return not (is_numbered or _with_a_gap(one).isdisjoint(_with_a_gap(other)))


def _with_a_gap(text: str) -> set[str]:
    """The text itself, and each way to leave out one character."""
    return {text[:place] + text[place + 1 :] for place in range(len(text) + 1)}


def _nearest(attempt: Attempt, typed: str, settings: tuple[str, ...], part: int) -> str | None:
    """The setting whose folder (part 0) or name (part 2) is most like what was typed."""
    readable = filter(attempt.principal.rights.may_read, settings[:MAX_CANDIDATES])
    by_part = {key.rpartition("/")[part].lower(): key for key in readable}
    near = (
        get_close_matches(typed.lower(), by_part, 1, SIMILARITY) if len(typed) <= MAX_COMPARED_CHARS else []
    )
    return by_part[near[0]] if near else None
