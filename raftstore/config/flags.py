"""Feature flags and targeted values: settings whose value depends on who is asking."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import wraps
from types import NoneType
from typing import Any, Generic, Self, TypeVar, Unpack, cast, get_args

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.dispatch import Signal

from raftstore.config.caches import guard_caches
from raftstore.config.contexts import ForgivingContext, RequestContext, context_of, request_context
from raftstore.config.fields import UNSHARED, Lifecycle, ParsedValue, Spec, TargetedField, Validators
from raftstore.config.mirror.memory import current_pin, memory
from raftstore.config.privacy import mark_personal
from raftstore.config.types.frozen import freeze
from raftstore.config.types.rule_schemas import Rules
from raftstore.config.worker import reader, worker
from raftstore.model.flags.context import Context, Subject
from raftstore.model.flags.evaluation import Decision, Targeting
from raftstore.model.flags.rules import as_rules, parse_stored
from raftstore.model.values import decode_value

T = TypeVar("T")
View = TypeVar("View", bound=Callable[..., Any])

# Sent with the declaring class as `sender`, and the `key`, `value`, `reason`, `rule` and `context`.
flag_evaluated = Signal()
_PLAIN = {
    value: Decision(ParsedValue(str(value).lower().encode(), value), "STATIC") for value in (True, False)
}
_NOBODY = Context()
_get_pin = current_pin.get


class Targeted(Generic[T]):
    """Reading the attribute gives this object and no value yet, so a decorator can take it at import."""

    # Fetching `_read` from a slot, and calling it afterwards, saves a tenth of a plain flag's time.
    __slots__ = ("__dict__", "__weakref__", "_read")
    key: str
    field: TargetedField
    _read: Callable[[object], bool | Targeting[ParsedValue]]

    def __init__(
        self,
        default: T | Rules[T],
        *,
        help: str = "",
        min: Any = None,
        max: Any = None,
        validators: Validators = (),
        by: str = "id",
        public: bool = False,
        **lifecycle: Unpack[Lifecycle],
    ) -> None:
        self.spec = Spec(
            default, help=help, min=min, max=max, validators=validators, by=by, public=public, **lifecycle
        )

    def declared_as(self, owner: type, prefix: str, name: str, hint: Any) -> Self:
        """A copy that reads PREFIX/NAME. Its type is in `Targeted[TYPE]`, or else is that of the default."""
        is_flag = isinstance(self, Flag)
        named = get_args(getattr(self, "__orig_class__", None)) or get_args(hint)
        kind = bool if is_flag else named[0] if named else type(self.spec.default)
        if not named and kind not in (bool, int, float, str):
            raise TypeError(f"{owner.__name__}.{name} has no type. Declare it as Targeted[TYPE](DEFAULT).")
        bound = copy(self)
        bound.field = TargetedField(owner, prefix, name, kind, self.spec, is_flag=is_flag)
        bound.key, bound._read = bound.field.key, reader(bound.field)
        return bound

    def __bool__(self) -> bool:
        raise TypeError(
            f"{self.key!r} is a targeted value, so it cannot be used as a boolean. Call value_for()."
        )

    @property
    def rules(self) -> Rules[T]:
        """The current value as read-only JSON, always in the form of rules."""
        self.field.unpack(parsed := worker.parsed(self.field))  # which raises if there is no usable value
        stored = as_rules(parse_stored(parsed.raw, is_flag=self.field.is_flag))
        rules: Rules[T] = freeze(decode_value(stored.encode(self.spec.by)))
        return rules

    def value_for(self, who: object) -> T:
        """For a request, a user, an id, a dict of attributes or a `Context`."""
        parsed = self._decide(self._read(who), who).value
        value: T = self.field.unpack(parsed) if parsed.value is UNSHARED else parsed.value
        return value

    async def avalue_for(self, who: object) -> T:
        """For async code, where a query for a user or their attributes would block the event loop."""
        is_instant = self.field not in memory.canaries and (
            isinstance(current := self._read(who), bool)
            or not current.needs_context
            or type(who) in (str, int, NoneType)
            or (type(who) is Context and who.is_plain())
        )
        if is_instant and not flag_evaluated.receivers:
            return self.value_for(who)
        return await sync_to_async(self.value_for)(who)

    def decide(self, who: object) -> Decision[ParsedValue]:
        return self._decide(self._read(who), who)

    def _decide(self, current: bool | Targeting[ParsedValue], who: object) -> Decision[ParsedValue]:
        context: Subject | None = None
        if current is True or current is False:
            decision = _PLAIN[current]
        elif current.needs_context:
            request = _get_pin().request
            context = who if type(who) is Context else context_of(who, request)
            asked = None
            if type(context) is RequestContext:
                context.personal_reads += 1
                if (asked := context.request) is not request:  # the project may have no ConfigMiddleware
                    guard_caches()
            # A user, an id or a context may well have come from the current request.
            if request is not None and request is not asked and who is not None:
                mark_personal(request)
            try:
                decision = current.evaluate(context)
            except Exception:  # from a function in the caller's own context
                decision = current.evaluate(context := ForgivingContext(context))
        else:
            decision = current.evaluate(_NOBODY)
        if flag_evaluated.receivers:
            flag_evaluated.send_robust(
                self.field.owner,
                key=self.key,
                value=self.field.unpack(decision.value),
                reason=decision.reason,
                rule=decision.rule,
                context=context or context_of(who, _get_pin().request),
            )
        return decision


class Flag(Targeted[bool]):
    def __init__(
        self,
        default: bool | Rules[bool] | Mapping[str, Any] = False,
        *,
        help: str = "",
        by: str = "id",
        public: bool = False,
        **lifecycle: Unpack[Lifecycle],
    ) -> None:
        self.spec = Spec(default, help=help, by=by, public=public, **lifecycle)

    def __bool__(self) -> bool:
        """Whether it is on for everyone."""
        current = self._read(None)
        return current if isinstance(current, bool) else all(v.value for v in current.possible_values())

    def enabled_for(self, who: object) -> bool:
        """For a request, a user, an id, a dict of attributes or a `Context`."""
        read = self._read
        current = read(who)
        if (current is True or current is False) and not flag_evaluated.receivers:
            return current
        return self._decide(current, who).value.value is True

    async def aenabled_for(self, who: object) -> bool:
        return await self.avalue_for(who)


def flag_required(flag: Flag) -> Callable[[View], View]:
    """The view answers 404 to those for whom the flag is off."""
    from django.http import Http404  # it loads the ORM, which commands would otherwise wait for

    if not isinstance(flag, Flag):
        raise TypeError("flag_required takes a flag, as in @flag_required(shop.new_checkout).")

    def decorate(view: View) -> View:
        is_api_view = hasattr(view, "cls")

        def guarded(request: Any, *args: Any, **kwargs: Any) -> Any:
            if is_api_view:
                request_context(request).view = view
            if not flag.enabled_for(request):
                raise Http404
            return view(request, *args, **kwargs)

        async def guarded_async(request: Any, *args: Any, **kwargs: Any) -> Any:
            if not await flag.aenabled_for(request):
                raise Http404
            return await view(request, *args, **kwargs)

        return cast(View, wraps(view)(guarded_async if iscoroutinefunction(view) else guarded))

    return decorate
