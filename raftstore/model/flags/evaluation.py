"""Evaluates flags and targeted values. Applications, nodes and the admin all use `Targeting.evaluate`."""

from collections.abc import Callable
from hashlib import sha256
from math import ceil
from typing import Generic, Literal, TypeVar

from msgspec import Raw, Struct

from raftstore.model.errors import Invalid
from raftstore.model.flags.conditions import Test, compile_condition, is_missing, listed_by
from raftstore.model.flags.context import Subject
from raftstore.model.flags.rules import FALSE, ShortForm, Stored, StoredRule, as_rules

V = TypeVar("V")
# As OpenFeature names them.
Reason = Literal["STATIC", "TARGETING_MATCH", "SPLIT", "DEFAULT", "DISABLED"]


class Decision(Struct, Generic[V], frozen=True):
    """`rule` is the number of the rule that matched, from 1."""

    value: V
    reason: Reason
    rule: int | None = None


class _CompiledRule(Struct, Generic[V], frozen=True):
    # The usual condition is a set of texts, since a call to a test takes several times as long.
    conditions: list[tuple[str, Test | frozenset[str]]]
    # None if it matches everyone.
    percent: float | None
    last_digest: bytes
    by: str
    decision: Decision[V]


class Targeting(Generic[V]):
    """A stored value, compiled once. `convert` turns the JSON of each value that it can give into a `V`."""

    __slots__ = ("_fallback", "_needs_user", "_rules", "_salted", "needs_context")

    def __init__(self, key: str, stored: Stored, convert: Callable[[Raw], V], *, is_flag: bool) -> None:
        self._salted = sha256(f"{key}\0".encode(errors="surrogatepass"))
        self._needs_user = isinstance(stored, ShortForm)
        given = as_rules(stored)
        self._rules = [_compile(rule, number, convert) for number, rule in enumerate(given.rules, 1)]
        otherwise = convert(given.otherwise)
        if given.enabled:
            self._fallback = Decision(otherwise, "DEFAULT" if self._rules else "STATIC")
        else:
            self._rules, self._fallback = [], Decision(convert(FALSE) if is_flag else otherwise, "DISABLED")
        # Whether the result can differ between people. Otherwise an empty context gives it.
        first = next((rule for rule in self._rules if rule.percent != 0), None)
        self.needs_context = bool(first and (first.conditions or first.percent or self._needs_user))

    def possible_values(self) -> list[V]:
        """What anyone can get, as far as the rules show without their conditions being compared."""
        values = []
        for rule in self._rules:
            if rule.percent != 0:
                values.append(rule.decision.value)
            if not (rule.conditions or self._needs_user) and rule.percent is None:
                return values
        return [*values, self._fallback.value]

    def evaluate(self, context: Subject) -> Decision[V]:
        if self._needs_user and self._rules and context.get("user_id") is None:
            return self._fallback
        for rule in self._rules:
            for name, test in rule.conditions:
                if (found := context.get(name)) is None:
                    if test is not is_missing:
                        break
                elif isinstance(test, frozenset):
                    if found not in test if isinstance(found, str) else test.isdisjoint(found):
                        break
                elif not test(found):
                    break
            else:
                if (percent := rule.percent) is None:
                    return rule.decision
                identity = percent and context.get(rule.by)
                if identity is None and rule.by == "id":
                    identity = context.lasting_id()
                if isinstance(identity, str):
                    hashed = self._salted.copy()
                    hashed.update(identity.encode("utf-8", "surrogatepass"))
                    if hashed.digest() <= rule.last_digest:
                        return rule.decision
        return self._fallback


def _compile(rule: StoredRule, number: int, convert: Callable[[Raw], V]) -> _CompiledRule[V]:
    conditions = []
    # Groups take a query, which a failed condition before them saves.
    for name, given in sorted(rule.when.items(), key=lambda condition: condition[0] == "groups"):
        try:
            conditions.append((name, listed_by(given) or compile_condition(given)))
        except ValueError as error:
            raise Invalid(
                f"Rule {number} has a condition on {name!r} that cannot be evaluated: {error}."
            ) from None
    percent = None if rule.percent == 100 else rule.percent
    reason: Reason = "TARGETING_MATCH" if percent is None else "SPLIT"
    return _CompiledRule(
        conditions,
        percent,
        _last_digest(percent or 0),
        rule.by,
        Decision(convert(rule.value), reason, number),
    )


def _last_digest(percent: float) -> bytes:
    """Someone is within the percentage if the SHA-256 of the salt and their id is no greater than this.

    Its first four bytes are their place, out of 2**32. Changing that reshuffles every rollout.
    """
    places = (ceil(percent * 2**32) + 99) // 100
    return ((places << 224) - 1).to_bytes(32) if places else b""
