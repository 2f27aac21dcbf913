"""Decides whether what clients saw could have come from one copy of each key.

It tries every order that the calls' times allow, and never the same set of calls with the same value twice.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from math import inf
from typing import Any, Literal


@dataclass(slots=True)
class Call:
    """An absent key holds None. A call that never `ended` may take effect at any later time, or never.

    `value` is what was read or written. `succeeded` is False for a compare-and-set that did not find
    `expected`, and for a delete that found nothing.
    """

    kind: Literal["get", "put", "delete", "cas"]
    key: str
    began: float
    ended: float = inf
    value: Any = None
    expected: Any = None
    succeeded: bool = True


_IMPOSSIBLE = object()
# Stands for every value that nobody read or expected, since nothing tells them apart.
_UNOBSERVED = object()


def unexplained_keys(calls):
    """The keys whose history is not linearizable. Keys are independent, so each is checked by itself."""
    by_key = defaultdict(list)
    for call in calls:
        by_key[call.key].append(call)
    return [key for key, history in by_key.items() if not _is_linearizable(history)]


def _value_after(call, value):
    if call.kind == "get":
        return value if value == call.value else _IMPOSSIBLE
    succeeds = {"put": True, "delete": value is not None, "cas": value == call.expected}[call.kind]
    if succeeds != call.succeeded:
        return _IMPOSSIBLE
    return call.value if succeeds else value


def _is_linearizable(calls):
    observed = {None} | {call.value if call.kind == "get" else call.expected for call in calls}
    calls = [call if call.value in observed else replace(call, value=_UNOBSERVED) for call in calls]
    calls.sort(key=lambda call: call.began)
    known = [call for call in calls if call.ended < inf]
    unknown = [call for call in calls if call.ended == inf and call.kind != "get"]
    # Sets of calls are bit masks. To have used fewer unknown calls is never worse, since each is optional.
    tried = defaultdict(list)
    stack = [(0, 0, None)]
    while stack:
        done, used, value = stack.pop()
        if done == (1 << len(known)) - 1:
            return True
        if any(earlier & used == earlier for earlier in tried[done, value]):
            continue
        tried[done, value].append(used)
        ready, horizon = _ready(known, done)
        results = {place: _value_after(known[place], value) for place in reversed(ready)}
        # An unknown call can always wait, so it is used only for a call that cannot do without.
        for place in (place for place, after in results.items() if after is _IMPOSSIBLE):
            for more_used, other in _detours(unknown, used, horizon, [value]):
                if (after := _value_after(known[place], other)) is not _IMPOSSIBLE:
                    stack.append((done | 1 << place, more_used, after))
        stack += [
            (done | 1 << place, used, after) for place, after in results.items() if after is not _IMPOSSIBLE
        ]
    return False


def _detours(unknown, used, horizon, path):
    """The values that unknown calls can lead to. Of calls that do the same, the earliest stands for all."""
    effects = set()
    for place, call in enumerate(unknown):
        effect = (call.kind, call.expected, call.value)
        if used >> place & 1 or call.began > horizon or effect in effects:
            continue
        effects.add(effect)
        after = _value_after(call, path[-1])
        # Only a compare-and-set gains from a step before it.
        if after is not _IMPOSSIBLE and after not in path and (len(path) == 1 or call.kind == "cas"):
            yield used | 1 << place, after
            yield from _detours(unknown, used | 1 << place, horizon, [*path, after])


def _ready(known, done):
    """The calls that may come next, and the time by which the first of them had ended."""
    ready, horizon = [], inf
    for place in range((~done & done + 1).bit_length() - 1, len(known)):
        if known[place].began > horizon:
            break
        if not done >> place & 1:
            ready.append(place)
            horizon = min(horizon, known[place].ended)
    return ready, horizon
