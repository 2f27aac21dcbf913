"""Slows down repeated failed logins. Each node counts for itself, so it works without a quorum."""

import math
import threading
import time
from collections.abc import Callable

FREE_ATTEMPTS = 5
# For one address, or one name, in all. Higher, so that one person's mistakes do not hold up the others.
FREE_SHARED_ATTEMPTS = 30
MAX_WAIT_S = 60
FORGET_AFTER_S = 15 * 60
MAX_COUNTERS = 30_000

Counter = tuple[str | None, str | None]


class LoginThrottle:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        # Failures, and the time of the last. The oldest come first.
        self._failures: dict[Counter, tuple[int, float]] = {}

    def admit(self, name: str, address: str) -> int:
        """The seconds left to wait, or 0. An attempt counts as failed at once, so parallel ones count too."""
        counters = _counters(name, address)
        with self._lock:
            now_s = self._clock()
            self._forget(now_s)
            if wait_s := max(self._wait_s(counter, now_s) for counter in counters):
                return wait_s
            for counter in counters:
                self._failures[counter] = self._failures.pop(counter, (0, 0))[0] + 1, now_s
            return 0

    def forgive(self, name: str, address: str) -> None:
        own, *shared = _counters(name, address)
        with self._lock:
            self._failures.pop(own, None)
            for counter in self._failures.keys() & shared:
                count, last_s = self._failures[counter]
                self._failures[counter] = count - 1, last_s

    def _wait_s(self, counter: Counter, now_s: float) -> int:
        count, last_s = self._failures.get(counter, (0, 0))
        excess = count - (FREE_SHARED_ATTEMPTS if None in counter else FREE_ATTEMPTS)
        return 0 if excess < 0 else max(math.ceil(last_s + min(5 << min(excess, 8), MAX_WAIT_S) - now_s), 0)

    def _forget(self, now_s: float) -> None:
        while oldest := next(iter(self._failures), None):
            if len(self._failures) < MAX_COUNTERS and now_s - self._failures[oldest][1] < FORGET_AFTER_S:
                return
            del self._failures[oldest]


def _counters(name: str, address: str) -> list[Counter]:
    return [(name, address), (name, None), (None, address)]
