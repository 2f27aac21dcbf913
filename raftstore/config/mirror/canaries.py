"""Canaries in an application: which value a request or task gets, and how it fared. No I/O.

While a field has a canary, its reads take the slow path, and the pin's `Participant` chooses a side. So the
new value is never a field's own, and no cache can hold it. A flag takes the side of whoever it is asked for.
"""

import secrets
from collections.abc import Container
from contextvars import ContextVar
from threading import Event
from typing import Any

from msgspec import Struct

from raftstore.config.contexts import ForgivingContext, context_of, request_context
from raftstore.config.fields import Field, ParsedValue, TargetedField
from raftstore.config.mirror.open_requests import OpenRequests
from raftstore.config.privacy import mark_personal
from raftstore.model.api.base import Valued
from raftstore.model.canary_log import CanaryLog, Visit
from raftstore.model.flags.context import Subject
from raftstore.model.keys import prefixes_of
from raftstore.model.limits import MAX_REPORTED_CHARS

_is_identifying = ContextVar("raftstore_is_identifying", default=False)


class Canary:
    """Use it under `memory.lock`."""

    def __init__(self, id: int, fields: list[Field], report_now: Event) -> None:
        """`fields` are those that this process declares. The canary may have other keys too."""
        self.fields, self.log, self.open_requests = fields, CanaryLog(fields[0].key, id), OpenRequests()
        self.report_now = report_now
        # The new value of each key. It is emptied when one of the fields changes, and then asked for again.
        self.offered: dict[str, Valued] = {}
        # Each field's old and new value.
        self.values: dict[Field, tuple[ParsedValue, ParsedValue]] = {}
        # A plain setting cannot follow the person that a flag is asked about, so such a flag follows it.
        self.has_one_side = False
        # The mirror's `changed_revision` when the validators last ran.
        self.validated_at: int | None = None

    def by(self, field: Field) -> str:
        return self.log.by or field.spec.by

    def parse_offer(self, problems: Container[Field]) -> None:
        self.values = {}
        for field in self.fields:
            if field.from_file or not field.current or field.key not in self.offered:
                continue
            new = field.parse_item(self.offered[field.key])
            if new is field.masked and field in problems:
                continue  # it may not see the present value either
            if new.error:
                self.log.objection = new.error[:MAX_REPORTED_CHARS]
            self.values[field] = field.current, new
        has_plain = not all(isinstance(field, TargetedField) for field in self.values)
        self.has_one_side = has_plain and len(self.offered) > 1


class SentCanary(Struct):
    """`identity` and `step` decide the sender's side. The first is empty if it lacks the attribute."""

    id: int
    key: str
    identity: str
    step: int = 0


class Sender(Struct):
    """The code that queued a task. Under `prefixes`, it took part in these `canaries` and in no others."""

    cluster_id: str
    revision: int
    # The last one that changed a value of its own.
    changed_revision: int
    prefixes: list[str] = []
    canaries: list[SentCanary] = []

    def took_no_part_in(self, canary: Canary) -> bool:
        is_followed = any(prefix in self.prefixes for key in canary.offered for prefix in prefixes_of(key))
        return is_followed and all(each.id != canary.log.id for each in self.canaries)


class Participant:
    """The part that one request or task takes in canaries. Except to identify it, hold `memory.lock`."""

    def __init__(self, request: Any, sender: Sender | None, began_s: float) -> None:
        self._request, self._began_s = request, began_s
        self._canaries: dict[Field, Canary] = {}
        self._values: dict[Field, tuple[ParsedValue, ParsedValue]] = {}
        # By the canary's id: the identity and the step that hold to the end.
        self._settled = {each.id: each.identity for each in sender.canaries} if sender else {}
        self._steps = {each.id: each.step for each in sender.canaries} if sender else {}
        # By the attribute that a canary is split by.
        self._identities: dict[str, str] = {}
        self._visits: dict[Canary, Visit] = {}
        self._failure: tuple[str, str] | None = None

    def enter(self, canary: Canary) -> None:
        """For all of its fields at once, so that nothing that happens later can separate them."""
        self._canaries |= dict.fromkeys(canary.values, canary)
        self._values |= canary.values
        self._steps.setdefault(canary.log.id, canary.log.step)

    def identify(self, field: Field, who: object = None) -> str:
        """What decides the side of `who`, or else of this request or task. Empty if it takes no part."""
        by = (canary := self._canaries[field]).by(field)
        if _is_identifying.get():  # loading the user may itself read the setting
            return self._identities.get(by, "")
        token = _is_identifying.set(True)
        try:
            own = None if self._request is None else request_context(self._request)
            if own:
                mark_personal(own.request)
            person = own if who is None or (own and canary.has_one_side) else context_of(who, self._request)
            identity = person and person is not own and _identity(ForgivingContext(person), by)
            identity = identity or self._own_identity(canary, by, own)
            return self._settled.setdefault(canary.log.id, identity) if canary.has_one_side else identity
        finally:
            _is_identifying.reset(token)

    def identities(self) -> list[SentCanary]:
        """They name every key, since the task's process may declare other keys of a canary than this one."""
        sent = []
        for canary, field in {canary: field for field, canary in self._canaries.copy().items()}.items():
            id_, identity = canary.log.id, self.identify(field)
            sent += [
                SentCanary(id_, key, identity, self._steps[id_]) for key in canary.offered or [field.key]
            ]
        return sent

    def sides(self) -> dict[str, str]:
        visits = {field.key: self._visits.get(canary) for field, canary in self._canaries.items()}
        return {key: "new" if visit.is_new else "old" for key, visit in visits.items() if visit}

    def join(self, field: Field, identity: str) -> ParsedValue:
        """The field's value for that identity. A failure counts for the one that joined last."""
        canary, (old, new) = self._canaries[field], self._values[field]
        if not identity:
            return old
        log, visit = canary.log, self._visits.get(canary)
        visitor, is_first = log.visitor_of(identity), visit is None
        if visit is None or visit.visitor != visitor:
            visit = self._visits[canary] = log.begin(self, visitor, self._began_s, self._steps[log.id])
            canary.open_requests.add(self, visit)
        if is_first and self._failure is not None:
            log.fail(visit, *self._failure)
        return new if visit.is_new else old

    def fail(self, kind: str, name: str, reason: str) -> None:
        """`kind` is such as an exception's class. Unlike `reason`, it cannot quote a value."""
        self._failure = reason, f"{kind} in {self._view(name)}" if self._view(name) else kind
        for canary, visit in self._visits.items():
            canary.log.fail(visit, *self._failure)

    def end(self, now_s: float, name: str) -> None:
        """Without a name, it is not timed. A streamed body may still fail afterwards."""
        for canary in self._visits:
            canary.log.end(self, now_s, name and self._view(name))
            canary.open_requests.remove(self)

    def _view(self, name: str) -> str:
        match = getattr(self._request, "resolver_match", None)
        return f"/{match.route}" if match else name

    def _own_identity(self, canary: Canary, by: str, own: Subject | None) -> str:
        if (settled := self._settled.get(canary.log.id)) is not None:
            return settled
        if by not in self._identities:
            self._identities[by] = (own and _identity(own, by)) or (
                secrets.token_hex(8) if by == "id" else ""
            )
        return self._identities[by]


def _identity(person: Subject, by: str) -> str:
    """As for a flag's percentage."""
    found = person.lasting_id() if by == "id" else person.get(by)
    return found if isinstance(found, str) else ""
