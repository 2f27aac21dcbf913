"""Simulated time. Everything that happens is an event in one queue, and every choice comes from one seed."""

from collections import Counter
from heapq import heappop, heappush
from itertools import count
from random import Random


class Violation(Exception):
    """A promise of the store was broken."""


def check(condition, promise):
    if not condition:
        raise Violation(promise)


class World:
    def __init__(self, seed, trace=None):
        self.random, self.trace = Random(seed), trace
        self.now_ms = 0.0
        self.reached, self._numbers = Counter(), Counter()
        self._events, self._order = [], count()

    def after(self, delay_ms, action, *args):
        heappush(self._events, (self.now_ms + delay_ms, next(self._order), action, args))

    def run_for(self, duration_ms):
        events, end_ms = self._events, self.now_ms + duration_ms
        while events and events[0][0] <= end_ms:
            self.now_ms, _, action, args = heappop(events)
            action(*args)
        self.now_ms = end_ms

    def run_until(self, condition, within_ms, promise):
        deadline_ms = self.now_ms + within_ms
        while not condition():
            check(self.now_ms < deadline_ms, f"{promise} within {within_ms} ms")
            self.run_for(10)

    def number(self, kind):
        """1, 2, 3 and so on for each kind."""
        self._numbers[kind] += 1
        return self._numbers[kind]

    def chance(self, probability):
        return self.random.random() < probability

    def span_ms(self, shortest, longest):
        """Each order of magnitude is as likely as the next."""
        return shortest * (longest / shortest) ** self.random.random()

    def note(self, *words):
        if self.trace:
            self.trace(f"{self.now_ms:10.2f}  {' '.join(map(str, words))}"[:240])

    def reach(self, situation, *details):
        self.reached[situation] += 1
        self.note("*", situation, *details)
