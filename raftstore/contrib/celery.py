"""Pins Celery's tasks, and gives each the revision and the canaries of the code that queued it."""

from contextlib import ExitStack
from typing import Any
from weakref import WeakSet

from celery import Celery, signals, states

from raftstore.config.middleware import pinned_task
from raftstore.config.mirror.memory import current_pin, memory
from raftstore.config.tasks import catch_up, describe_sender

HEADER = "raftstore"
_apps: WeakSet[Celery] = WeakSet()


def install(app: Celery) -> None:
    """Call it where the app is created, so that it runs in both senders and workers."""
    _apps.add(app)
    signals.before_task_publish.connect(_add_header)
    signals.task_prerun.connect(_pin)
    signals.task_postrun.connect(_release)


def _add_header(headers: dict[str, Any], **_: Any) -> None:
    if sender := describe_sender():
        headers[HEADER] = sender


def _pin(task: Any, **_: Any) -> None:
    if task.app in _apps:
        task.request._raftstore_pin = stack = ExitStack()
        stack.enter_context(pinned_task(task.name, catch_up(task.request.get(HEADER))))


def _release(task: Any, state: str | None, retval: Any, **_: Any) -> None:
    if stack := vars(task.request).pop("_raftstore_pin", None):
        with stack:
            if state == states.FAILURE or (state == states.RETRY and getattr(retval, "exc", None)):
                memory.fail(current_pin.get(), type(getattr(retval, "exc", retval)).__name__)
