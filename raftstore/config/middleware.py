"""One revision for a whole request or task."""

import sys
from asyncio import CancelledError
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.core.signals import got_request_exception

from raftstore.config.authentication import has_session
from raftstore.config.caches import guard_caches
from raftstore.config.contexts import request_context
from raftstore.config.mirror.canaries import Sender
from raftstore.config.mirror.memory import Pin, current_pin, memory
from raftstore.config.privacy import keep_private, mark_personal
from raftstore.config.visitors import Visitor
from raftstore.config.worker import worker

Task = TypeVar("Task", bound=Callable[..., Any])


class pinned:
    """Every read inside sees one revision. A context manager, or a decorator for a function or coroutine.

    Inside another pin, that pin's revision holds.
    """

    def __enter__(self) -> None:
        self._token = None
        worker.notice_fork()
        if not current_pin.get().is_held:
            worker.catch_up()
            self._pin = memory.pin(Pin())
            self._token = current_pin.set(self._pin)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._token:
            if kind:
                _note_exception(self._pin, kind)
            memory.release(self._pin)
            current_pin.reset(self._token)

    def __call__(self, task: Task) -> Task:
        name = getattr(task, "__qualname__", type(task).__name__)

        def run(*args: Any, **kwargs: Any) -> Any:
            with pinned_task(name):
                return task(*args, **kwargs)

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            with pinned_task(name):
                return await task(*args, **kwargs)

        return cast(Task, wraps(task)(run_async if iscoroutinefunction(task) else run))


@contextmanager
def pinned_task(name: str, sender: Sender | None = None) -> Iterator[None]:
    outer = current_pin.get()
    with pinned():
        if (pin := current_pin.get()) is not outer:
            pin.name, pin.sender = name, sender
        yield


def report_failure(reason: str) -> None:
    """Counts the current request or task as failed in its rollouts, whatever its status or result.

    It does nothing anywhere else. A rollout's verdict may quote the reason.
    """
    memory.fail(current_pin.get(), "report_failure()", str(reason))


class ConfigMiddleware:
    """Pins each request, and the body of a streamed response with it. Keeps a visitor's id in a cookie."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        self._get_response, memory.serves_requests = get_response, True
        guard_caches()
        got_request_exception.connect(_note_request_exception)
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)
            self.process_view = _load_user_for_canaries

    def __call__(self, request: Any) -> Any:
        if self._is_async:
            return self._call_async(request)
        with pinned():
            visitor, pin = Visitor(request), current_pin.get()
            pin.request = request
            return _finished(visitor.answer(request, self._get_response(request)), pin)

    async def _call_async(self, request: Any) -> Any:
        with pinned():
            visitor, pin = Visitor(request), current_pin.get()
            pin.request = request
            return _finished(visitor.answer(request, await self._get_response(request)), pin)


async def _load_user_for_canaries(request: Any, view: Any, *_: Any) -> None:
    """An async view reads a setting without `await`, so loading the user then blocks the event loop."""
    if memory.canaries and iscoroutinefunction(view) and has_session(request):
        names = {canary.by(field) for field, canary in memory.canaries.copy().items()}
        await sync_to_async(request_context(request).preload)(names)


def _note_exception(pin: Pin, kind: type[BaseException]) -> None:
    """It is no failure of a canary's value that the client has gone away."""
    if not issubclass(kind, CancelledError | GeneratorExit):
        memory.fail(pin, kind.__name__)


def _note_request_exception(**_: Any) -> None:
    """Django turns a view's exception into a response before any middleware sees it."""
    if error := sys.exception():
        _note_exception(current_pin.get(), type(error))


@contextmanager
def _using(pin: Pin) -> Iterator[None]:
    token = current_pin.set(pin)
    try:
        yield
    except BaseException as error:
        _note_exception(pin, type(error))
        raise
    finally:
        current_pin.reset(token)


def _finished(response: Any, pin: Pin) -> Any:
    if response.status_code >= 500:
        memory.fail(pin, f"status {response.status_code}")
    # A file reads no settings, and wrapping it would keep the server from using sendfile.
    if response.streaming and getattr(response, "file_to_stream", None) is None:
        if memory.can_differ_by_person(pin):  # the headers leave before the body shows whether it does
            mark_personal(pin.request)
            keep_private(pin.request, response)
        stream = _stream_async if response.is_async else _stream
        response.streaming_content = stream(response.streaming_content, memory.copy_pin(pin))
    return response


def _stream(chunks: Iterator[bytes], pin: Pin) -> Iterator[bytes]:
    try:
        while True:
            with _using(pin):
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk
    finally:
        memory.release(pin)


async def _stream_async(chunks: AsyncIterator[bytes], pin: Pin) -> AsyncIterator[bytes]:
    try:
        while True:
            with _using(pin):
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            yield chunk
    finally:
        memory.release(pin)
