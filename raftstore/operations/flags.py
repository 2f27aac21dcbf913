"""Evaluates published flags and targeted values, for programs that cannot read the mirror."""

import asyncio
from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import UNSET, Raw, Struct, json

from raftstore.model import requests
from raftstore.model.api.base import Route
from raftstore.model.errors import Invalid
from raftstore.model.flags.context import Context
from raftstore.model.flags.evaluation import Reason, Targeting
from raftstore.model.flags.rules import parse_stored
from raftstore.model.flags.values import for_openfeature, variant_of
from raftstore.model.limits import KIB
from raftstore.model.rights import Rights
from raftstore.model.schemas import marks_of, value_schema
from raftstore.model.values import decode_value
from raftstore.operations.core.attempt import Attempt, operation
from raftstore.state import secrets
from raftstore.state.schemas import SCHEMAS, TARGETED_KEYS
from raftstore.state.state import State

# A key's schema and value.
Source = tuple[bytes, bytes | None]
# Up to these sizes, evaluating takes less time than handing it to a thread, or not much more.
QUICK_RULES_BYTES, QUICK_CONTEXT_BYTES = 32 * KIB, 512


class Evaluation(Struct):
    """One flag in an OFREP reply. That has no null: without a value, a provider gives its caller's own."""

    key: str
    value: Any
    reason: Reason
    variant: str


class Unusable(Struct, rename="camel"):
    key: str
    error_code: str
    error_details: str


class _Flag:
    """A published key as it is now. It is compiled at its first evaluation, and each answer is made once."""

    __slots__ = ("_answers", "_targeting", "for_everyone", "key", "rules", "source")

    def __init__(self, key: str, source: Source) -> None:
        self.key, self.source = key, source
        self.rules = source[1] or marks_of(source[0]).default or b""
        self.for_everyone: Evaluation | None = None
        self._targeting: Targeting[Any] | str | None = None
        self._answers: dict[int | None, Evaluation] = {}

    def evaluate(self, context: Context) -> Evaluation | Unusable:
        targeting = self._targeting = self._targeting or _compile(self.key, self.source[0], self.rules)
        if isinstance(targeting, str):
            return Unusable(self.key, "PARSE_ERROR", targeting)
        decision = targeting.evaluate(context)
        if (answer := self._answers.get(decision.rule)) is None:
            value, reason = decision.value, decision.reason
            # OFREP has no DEFAULT. Providers drop a DISABLED value, which could turn a flag on.
            shown: Reason = "STATIC" if reason in ("DEFAULT", "DISABLED") else reason
            answer = Evaluation(
                self.key, UNSET if value is None else value, shown, variant_of(decision, value)
            )
            self._answers[decision.rule] = answer
            self.for_everyone = None if targeting.needs_context else answer
        return answer


class _Listing(NamedTuple):
    flags: dict[str, _Flag]
    rules_bytes: int


_flags: dict[str, _Flag] = {}
# All the flags that a caller may read, by the state and the caller's rights.
_listings: dict[tuple[object, ...], _Listing] = {}
KEPT_LISTINGS = 8


class EvaluateFlags(requests.Read[list[Evaluation | Unusable]]):
    """Evaluate one key, or without a key all that the caller may read. Secrets are left out."""

    route = Route("", "", list[Evaluation | Unusable])
    context: dict[str, Any]
    key: str | None = None


@operation
async def evaluate_flags(attempt: Attempt, request: EvaluateFlags) -> list[Evaluation | Unusable]:
    def find(state: State) -> _Listing:
        published, rights = state[TARGETED_KEYS], attempt.principal.rights
        if request.key is not None:
            return _readable(state, rights, published.keys() & {request.key})
        view = state.summary.cluster_id, state.summary.position.index, state.digest, rights
        if (listing := _listings.get(view)) is None:
            if len(_listings) >= KEPT_LISTINGS:
                _listings.clear()
            listing = _listings[view] = _readable(state, rights, published)
        return listing

    def evaluate() -> list[Evaluation | Unusable]:
        attributes = dict(request.context)
        context = Context.of(attributes.pop("targetingKey", None), attributes)
        return [flag.for_everyone or flag.evaluate(context) for flag in flags.values()]

    flags, rules_bytes = await attempt.read(find)
    attempt.node.watches.note_unreported(flags)
    if rules_bytes <= QUICK_RULES_BYTES and len(json.encode(request.context)) <= QUICK_CONTEXT_BYTES:
        return evaluate()
    return await asyncio.to_thread(evaluate)


def _readable(state: State, rights: Rights, keys: Iterable[str]) -> _Listing:
    schemas, records, found = state[SCHEMAS], state.keys.records, {}
    if len(_flags) > len(state[TARGETED_KEYS]):
        _flags.clear()
    for key in sorted(keys):
        if rights.may_read(key) and not secrets.is_secret(state, key):
            source = schemas[key], record.value if (record := records.get(key)) else None
            if (flag := _flags.get(key)) is None or flag.source != source:
                flag = _flags[key] = _Flag(key, source)
            found[key] = flag
    return _Listing(found, sum(len(flag.rules) for flag in found.values()))


def _compile(key: str, schema_text: bytes, rules: bytes | Raw) -> Targeting[Any] | str:
    """Or why it cannot be evaluated, which a hand-written schema can bring about."""
    if not rules:
        return "The key is not set, and has no default."
    is_flag, plain = marks_of(schema_text).is_flag, value_schema(decode_value(schema_text))
    try:
        stored = parse_stored(rules, is_flag=is_flag)
        return Targeting(key, stored, lambda raw: for_openfeature(raw, plain), is_flag=is_flag)
    except Invalid as error:
        return error.detail
