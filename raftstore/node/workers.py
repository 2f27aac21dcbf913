"""Threads for what blocks, so that the Raft thread never does."""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Any

Job = Callable[[], Any]
Finish = Callable[[Any, Exception | None], None]


class WorkerThread:
    """Runs jobs in order. After a failure it runs no more: a failed fsync must not be tried again.

    A thread pool would do, but its futures cost more than a fast fsync.
    """

    def __init__(self, name: str, call_soon: Callable[..., object]) -> None:
        self._jobs: SimpleQueue[tuple[Job, Finish] | None] = SimpleQueue()
        self._call_soon = call_soon
        self._thread = Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def submit(self, job: Job, finish: Finish) -> None:
        self._jobs.put((job, finish))

    def stop(self, timeout_s: float) -> bool:
        """Says whether all its jobs have ended."""
        self._jobs.put(None)
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def _work(self) -> None:
        while work := self._jobs.get():
            job, finish = work
            try:
                result = job()
            except Exception as error:
                self._call_soon(finish, None, error)
                return
            self._call_soon(finish, result, None)
            del work, job, finish, result  # they may hold megabytes, and the next job may be long in coming
