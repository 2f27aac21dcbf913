"""Checks values against their keys' schemas: here if that is sure to be quick, and otherwise in a worker."""

from collections.abc import Iterator
from functools import lru_cache
from math import inf
from typing import NamedTuple

from raftstore.checking import worker
from raftstore.checking.validator import Validator, decode
from raftstore.checking.weight import weight_of
from raftstore.checking.worker import Candidate
from raftstore.model.errors import SchemaViolation
from raftstore.model.keys import prefixes_of
from raftstore.model.limits import KIB
from raftstore.state.schemas import SCHEMAS
from raftstore.state.state import State

# A schema's weight times a value's bytes. This much takes 4 ms at worst, and usually a few microseconds.
MAX_INLINE_COST = 40_000
MAX_INLINE_SCHEMA_BYTES = 8 * KIB
# The values that one check in the worker takes together, so that many small ones share its limits fairly.
BATCH_BYTES = 64 * KIB


class Rule(NamedTuple):
    text: bytes
    weight: float = inf
    # Only a schema whose weight is known is compiled in this process.
    validator: Validator | None = None


def compile_schema(text: bytes) -> Rule:
    """Checks a new schema. May block."""
    if not (rule := _rule_of(text)).validator:
        worker.first_refused(text, [])
    return rule


def rules_for(state: State, key: str) -> list[Rule]:
    return [_rule_of(text) for prefix in prefixes_of(key) if (text := state[SCHEMAS].get(prefix))]


def cost_of(rules: list[Rule], value: bytes) -> float:
    """A request that checks many values would block once their costs add up to `MAX_INLINE_COST`."""
    return sum([rule.weight for rule in rules]) * len(value)


def would_block(rules: list[Rule], value: bytes) -> bool:
    return cost_of(rules, value) > MAX_INLINE_COST


def validate(rules: list[Rule], key: str, value: bytes, *, is_secret: bool) -> None:
    """Raises `SchemaViolation`. Waits for a worker if `would_block`."""
    is_costly = would_block(rules, value)
    for rule in rules:
        if is_costly or not rule.validator:
            if refused := worker.first_refused(rule.text, [Candidate(key, value, is_secret)]):
                raise refused[1]
        elif not rule.validator.accepts(value):
            raise rule.validator.refusal(key, value, is_secret)


def violations(rule: Rule, candidates: list[Candidate]) -> Iterator[SchemaViolation]:
    """Checks many values against one schema, in the worker. Blocks."""
    start = 0
    while start < len(candidates):
        end, size_bytes = start, 0
        while end < len(candidates) and size_bytes < BATCH_BYTES:
            end, size_bytes = end + 1, size_bytes + len(candidates[end].value)
        if refused := worker.first_refused(rule.text, candidates[start:end]):
            end = start + refused[0] + 1
            yield refused[1]
        start = end


def _rule_of(text: bytes) -> Rule:
    return _small_rule(text) if len(text) <= MAX_INLINE_SCHEMA_BYTES else Rule(text)


@lru_cache(maxsize=4096)
def _small_rule(text: bytes) -> Rule:
    weight = weight_of(decode(text))
    return Rule(text) if weight == inf else Rule(text, weight, Validator(text))
