"""Name lookups that can be given up. The system's resolver takes no timeout, so it runs on a thread."""

import ipaddress
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

import httpcore

T = TypeVar("T")
# By process and name. All clients share a lookup until it has been used, so one that hangs holds a single
# thread, and one that is slow still serves the next attempt.
_lookups: dict[tuple[int, str], Future[list[str]]] = {}


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, this one does not hold up the end of the process."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, name="raftstore-client", daemon=True).start()
    return future


class UnresolvedName(httpcore.ConnectError):
    """The lookup failed, or took too long."""


class Lookup:
    """Wait for `future` as long as you can, and then take the `addresses`."""

    def __init__(self, host: str) -> None:
        self._host, self._key = host, (os.getpid(), host)
        with suppress(ValueError):
            ipaddress.ip_address(host)
            self.future: Future[list[str]] = Future()
            self.future.set_result([host])
            return
        self.future = _lookups.get(self._key) or _lookups.setdefault(self._key, in_thread(self._resolve))

    def addresses(self) -> list[str]:
        if not self.future.done():
            raise UnresolvedName(f"The name {self._host} was not resolved in time")
        _lookups.pop(self._key, None)
        try:
            return list(self.future.result())
        except OSError as error:
            raise UnresolvedName(f"The name {self._host} cannot be resolved: {error}") from None

    def _resolve(self) -> list[str]:
        found = socket.getaddrinfo(self._host, None, type=socket.SOCK_STREAM)
        return list(dict.fromkeys(str(address[0]) for *_, address in found))
