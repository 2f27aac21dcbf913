"""Names that are valid, but probably not what the writer meant. Existing keys are never questioned."""

from difflib import get_close_matches

from raftstore.model.errors import Invalid
from raftstore.model.keys import check_new_key, check_prefix, has_edge_space, loose_spellings, spans
from raftstore.model.wording import some_of
from raftstore.operations.core.attempt import Attempt
from raftstore.state.documents import KeyOp
from raftstore.state.schemas import (
    DECLARED_BY_FOLDER,
    DECLARED_BY_NAME,
    SCHEMAS,
    SECRETS_BY_SLIP,
    is_declared,
)
from raftstore.state.state import State

# These bound the time that the search for a hint takes.
MAX_HINTED_KEYS = 10
MAX_CANDIDATES = 200
MAX_COMPARED_CHARS = 60
SIMILARITY = 0.75


def check_new_keys(attempt: Attempt, ops: list[KeyOp]) -> str | None:
    """Refuses a twin of another key. Returns a warning if a new key is nearly the name of a setting."""
    state, hints, slips, searches = attempt.node.state, [], [], 0
    for op in ops:
        if op.value is None or op.key in state.keys.records:
            continue
        if has_edge_space(op.key):
            attempt.require_fresh()
            check_new_key(op.key)
        if not state[DECLARED_BY_NAME] or op.key in state[SCHEMAS]:
            continue
        if secret := misspelt_secret(state, op.key) if op.secret else None:
            slips.append(repr(op.key))
        folder, _, name = op.key.rpartition("/")
        if not folder and "." in name:  # code reads the key shop/page_size as shop.page_size
            folder, _, name = name.rpartition(".")
        siblings, namesakes = state[DECLARED_BY_FOLDER].get(folder, ()), state[DECLARED_BY_NAME].get(name, ())
        if (secret or siblings or namesakes) and searches < MAX_HINTED_KEYS:
            searches += 1
            meant = secret or _nearest(attempt, name, siblings, 2) or _nearest(attempt, folder, namesakes, 0)
            if meant and attempt.principal.rights.may_read(meant):
                hints.append(f"No application declares {op.key!r}. Did you mean {meant!r}?")
    if slips:
        named = some_of(slips, MAX_HINTED_KEYS)
        hints.append(f"A key with nearly the name of a secret is stored as a secret: {named}.")
    return " ".join(hints) or None


def misspelt_secret(state: State, key: str) -> str | None:
    """The published secret that a new key was probably meant to be. Its value must not be stored in clear.

    It is stricter than a hint, which would take `database_port` for `database_pass`.
    """
    if not (by_slip := state[SECRETS_BY_SLIP]) or key in state.keys.records or key in state[SCHEMAS]:
        return None
    near = [found[0] for slip in (f"/{key}", *loose_spellings(key)) if (found := by_slip.get(slip))]
    return min(near) if near and not is_declared(state, key) else None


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


def _nearest(attempt: Attempt, typed: str, settings: tuple[str, ...], part: int) -> str | None:
    """The setting whose folder (part 0) or name (part 2) is most like what was typed."""
    readable = filter(attempt.principal.rights.may_read, settings[:MAX_CANDIDATES])
    by_part = {key.rpartition("/")[part].lower(): key for key in readable}
    near = (
        get_close_matches(typed.lower(), by_part, 1, SIMILARITY) if len(typed) <= MAX_COMPARED_CHARS else []
    )
    return by_part[near[0]] if near else None
