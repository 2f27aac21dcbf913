"""`once`: a job that runs once in each period, however many hosts start it."""

import asyncio
import re
import secrets
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, date, datetime, tzinfo
from decimal import Decimal
from enum import Enum
from functools import wraps
from hashlib import sha256
from inspect import iscoroutinefunction, signature
from typing import Any, ParamSpec, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

from django.conf import settings
from django.core.management.base import BaseCommand
from msgspec.structs import replace

from raftstore.client import Conflict, HeldLock, Invalid
from raftstore.client.leases import Seconds, seconds
from raftstore.client.locks import finished_result
from raftstore.client.periods import Period, period_at
from raftstore.config.connection import find_cluster, shared_client
from raftstore.config.locks import lock
from raftstore.config.options import is_offline
from raftstore.config.runners import current_test
from raftstore.config.transactions import KeptLock
from raftstore.model.api.locks import ClaimRun
from raftstore.model.keys import check_new_key
from raftstore.model.limits import MAX_TTL_S

P = ParamSpec("P")
T = TypeVar("T")


def once(
    name: str,
    *,
    every: Seconds,
    tz: str | tzinfo | None = None,
    retry: bool = False,
    by: Collection[str] | None = None,
) -> Callable[[Callable[P, T]], Callable[P, T | None]]:
    """Of all calls with the same arguments in one period, the first runs. The others return None.

    Periods of whole days follow the calendar of `tz`, by default `TIME_ZONE`. With `retry`, a run that fails
    or dies gives its period back. `by` names the arguments that tell jobs apart, by default all of them.
    """
    check_new_key(name)
    if not 1 <= (every_s := seconds("every", every)) <= MAX_TTL_S:
        raise Invalid("`every` must be at least one second, and at most ten years.")
    zone = _zone(tz) if tz else None

    def decorate(function: Callable[P, Any]) -> Callable[P, Any]:
        if unknown := set(by or ()) - signature(function).parameters.keys():
            raise TypeError(
                f"`by` must be a list of the function's arguments, and {min(unknown)!r} is not one."
            )

        def run_for(*args: Any, **kwargs: Any) -> _Run:
            own_zone = zone or (_zone(settings.TIME_ZONE) if settings.configured else UTC)
            period = period_at(time.time(), every_s, own_zone)
            return _Run(name, _arguments(function, by, args, kwargs), period, retry)

        def blocking(*args: P.args, **kwargs: P.kwargs) -> Any:
            if not (run := run_for(*args, **kwargs)).start():
                return None
            with run.stack:
                result = function(*args, **kwargs)
                if run.held:
                    finished_result(function, result)
                    KeptLock(run.held, run.stack.pop_all()).keep()
                return result

        async def awaiting(*args: P.args, **kwargs: P.kwargs) -> Any:
            if not await asyncio.to_thread((run := run_for(*args, **kwargs)).start):
                return None
            failure: Any = (None, None, None)
            try:
                return await function(*args, **kwargs)
            except BaseException:
                failure = sys.exc_info()
                raise
            finally:
                await asyncio.to_thread(run.stack.__exit__, *failure)

        return wraps(function)(awaiting if iscoroutinefunction(function) else blocking)

    return decorate


class _Run:
    """One call's claim. With `retry` it depends on a lock until the run has finished."""

    def __init__(self, name: str, arguments: str, period: Period, retry: bool) -> None:
        lock_name = f"{name}/run-{secrets.token_hex(8)}" if retry else ""
        self._request = ClaimRun(period.start, period.end, name, arguments, lock_name)
        self._is_repeat = _is_celery_repeat()
        self.stack = ExitStack()
        self.held: HeldLock | None = None

    def start(self) -> bool:
        """Whether the period is this call's. If it is, leave `stack` when the run ends."""
        request = self._request
        try:
            with ExitStack() as stack:
                if request.lock:
                    self.held = stack.enter_context(lock(request.lock, until_commit=False))
                stack.enter_context(_offline.claim(request) if is_offline() else self._claim())
                self.stack = stack.pop_all()
        except Conflict as refusal:
            # Returning None would make Celery report that the job has succeeded.
            if self._is_repeat and (not request.lock or refusal.facts.get("running")):
                advice = "Its run has not finished." if request.lock else "Pass retry=True to @once."
                raise Conflict(
                    f"Celery's retry cannot run. {refusal.detail} {advice}", **refusal.facts
                ) from None
            return False
        return True

    @contextmanager
    def _claim(self) -> Iterator[None]:
        store = shared_client(find_cluster())
        store.call(self._request)
        yield
        if self._request.lock:
            store.call(replace(self._request, finished=True))


class _OfflineClaims:
    """Each test starts without claims. It may take periods in any order, since tests set their clocks."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._test: object = None
        self._taken: set[tuple[str, float]] = set()

    @contextmanager
    def claim(self, request: ClaimRun) -> Iterator[None]:
        with self._mutex:
            if (test := current_test()) is not self._test:
                self._test, self._taken = test, set()
            if (claim := (request.job, request.start)) in self._taken:
                raise Conflict(f"This period of {request.job!r} is already taken.", once=request.job)
            self._taken.add(claim)
        try:
            yield
        except BaseException:
            if request.lock:
                self._taken.discard(claim)
            raise


_offline = _OfflineClaims()


def _zone(tz: str | tzinfo) -> tzinfo:
    try:
        return tz if isinstance(tz, tzinfo) else ZoneInfo(tz)
    except (KeyError, ValueError, TypeError, OSError):
        raise Invalid(f"{tz!r} is not a time zone. Give `tz` a name such as Europe/London.") from None


def _is_celery_repeat() -> bool:
    if not (task := getattr(sys.modules.get("celery"), "current_task", None)):
        return False
    return bool(task.request.retries or (task.request.delivery_info or {}).get("redelivered"))


def _arguments(function: Callable[..., Any], by: Collection[str] | None, args: Any, kwargs: Any) -> str:
    """What tells this call's job from the function's other jobs, as the last segment of its name."""
    # A management command's options differ between hosts.
    if not by and (by is not None or (args and isinstance(args[0], BaseCommand))):
        return ""
    parameters, named = signature(function), []
    task_type = getattr(sys.modules.get("celery"), "Task", ())
    for name, value in parameters.bind(*args, **kwargs).arguments.items():
        default = parameters.parameters[name].default
        is_default = type(value) is type(default) and value == default
        if (by is None or name in by) and not (is_default or isinstance(value, task_type)):
            named.append(f"{name}={_spelled(name, value)}")
    text = ",".join(named)
    return text if re.fullmatch(r"[\w=,-]{0,80}", text, re.ASCII) else sha256(text.encode()).hexdigest()[:32]


def _spelled(name: str, value: Any) -> str:
    """The same text on every host. A moment or an arbitrary object would make each call a job of its own."""
    if isinstance(value, Enum):
        return _spelled(name, value.value)
    if hasattr(value, "_meta") and getattr(value, "pk", None) is not None:
        return _spelled(name, value.pk)
    if isinstance(value, list | tuple):
        return f"[{','.join(_spelled(name, item) for item in value)}]"
    if isinstance(value, dict):
        return _spelled(name, sorted(value.items()))
    if isinstance(value, str | int | UUID | Decimal | date | None) and not isinstance(value, datetime):
        return str(value) if re.fullmatch(r"[\w-]+", str(value)) else ascii(str(value))
    raise TypeError(
        f"@once cannot tell which calls are the same job, because {name!r} holds a {type(value).__name__}. "
        "Name the arguments that matter, as in by=['tenant'], or pass by=[]."
    )
