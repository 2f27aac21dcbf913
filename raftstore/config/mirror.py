"""Starts the background work at a process's first read, and answers the reads that have no shortcut."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from django.core.signals import setting_changed

from raftstore.config.fields import UNSHARED, ConfigError, Field, Version
from raftstore.config.follower import MirrorFeed
from raftstore.config.memory import Pin, Source, current_pin, memory
from raftstore.config.options import is_offline, named_urls, option
from raftstore.config.override_file import OverrideFile

FIRST_READ_S = 4
MIRROR_OPTIONS = {
    f"RAFTSTORE_{name}"
    for name in (
        "URL",
        "TOKEN",
        "TOKEN_FILE",
        "CA_FILE",
        "LABEL",
        "CACHE_DIR",
        "OVERRIDE_FILE",
        "DEFAULTS",
        "OFFLINE",
    )
}


@dataclass(frozen=True)
class Status:
    """`error` says why the cluster is not being followed, and `problems` why a key's value is not used."""

    revision: int | None
    source: Source
    seconds_since_contact: float | None
    error: str
    problems: dict[str, str]
    overridden: list[str]


class Mirror:
    def __init__(self) -> None:
        self.follower: MirrorFeed | None = None
        self.test_overrides = 0
        self._file: OverrideFile | None = None

    def read(self, field: Field) -> Any:
        if field.forced:
            return field.unpack(field.forced[-1])
        if not (memory.is_open and field.version):
            follower = self.start()
            if not field.from_file:
                self.settle(follower)
        # In this order, since a change hands the pin its old version before it shows the new one.
        latest, pin = memory.latest(field), current_pin.get()
        if version := self._pinned(field, pin) or latest:
            return field.unpack(version)
        if self.test_overrides:
            return field.unpack(field.default)
        cause = (self.follower and self.follower.error) or "No node answered in time."
        raise ConfigError(
            f"{field.key!r} cannot be read: there is neither a cluster nor a cached value. {cause} "
            "To use the declared defaults, set RAFTSTORE_DEFAULTS."
        )

    def start(self) -> MirrorFeed:
        """The follower of all that is declared by now."""
        with memory.lock:
            if (old := self.follower) and len(old.fields) == len(memory.fields):
                return old
            if old:
                old.retired.set()
            elif path := option("RAFTSTORE_OVERRIDE_FILE"):
                self._file = self._file or OverrideFile(Path(path).absolute())
                self._file.start()
            if self._file:
                self._file.apply()
            self.follower = MirrorFeed(memory.fields)
            self.follower.start()
            return self.follower

    def settle(self, follower: MirrorFeed) -> None:
        """Waits for the first values. Once that has failed, later reads fail at once."""
        deadline = follower.started_at + FIRST_READ_S
        while not follower.settled.is_set() and (left_s := deadline - time.monotonic()) > 0:
            follower.settled.wait(min(left_s, 0.05))
            follower = self.follower or follower  # another thread may have declared more
        memory.open()

    def status(self) -> Status:
        self.settle(follower := self.start())
        with memory.lock:
            problems = {field.key: problem for field, problem in memory.problems.items()}
            if self._file and self._file.error:
                problems[str(self._file.path)] = self._file.error
            return Status(
                memory.revision,
                memory.source,
                None if memory.contact_at is None else time.monotonic() - memory.contact_at,
                follower.error,
                problems,
                sorted({field.key for field in memory.fields if field.from_file}) if self._file else [],
            )

    def reset(self) -> None:
        """Forgets every value. The next read starts anew, with the options as they are then."""
        with memory.lock:
            for work in (self.follower, self._file):
                if work:
                    work.retired.set()
            self.follower = self._file = None
            memory.forget()

    def save(self) -> None:
        if self.follower:
            self.follower.save()

    def after_fork(self) -> None:
        """Threads do not survive a fork. The values do, but may be old by the time of the first read."""
        memory.lock = threading.Condition()
        self.follower = None
        memory.close()

    def _pinned(self, field: Field, pin: Pin) -> Version | None:
        """A field that was first loaded after the pin is fetched as of the pin's revision."""
        if field not in (past := pin.past):
            return None
        if past[field] is None and pin.revision not in (None, memory.revision) and self.follower:
            late = [other for other, version in past.copy().items() if version is None]
            loaded = self.follower.load_past(late, pin.revision or 0)
            past.update({f: version for f, version in loaded.items() if not (version.error or f.from_file)})
        past[field] = version = past[field] or field.version
        return version


mirror = Mirror()
status = mirror.status


def reader(field: Field) -> Callable[[Any], Any]:
    """The getter of a setting's property."""
    get_pin, read_slowly = current_pin.get, mirror.read

    def read(_: Any) -> Any:
        value = field.value
        if field in (past := get_pin().past):
            value = UNSHARED if field.forced or (version := past[field]) is None else version.value
        return read_slowly(field) if value is UNSHARED else value

    return read


def wait_for(revision: int, timeout: float = 5) -> None:
    """Returns once reads show this revision or a later one. A pinned request or task moves on to it."""
    deadline = time.monotonic() + timeout
    follower = mirror.start()

    def has_arrived() -> bool:
        return (mirror.follower or follower).settled.is_set() and (memory.revision or 0) >= revision

    with memory.lock:
        while not has_arrived():
            if (left_s := deadline - time.monotonic()) <= 0:
                raise TimeoutError(
                    f"Revision {revision} did not arrive within {timeout} s; "
                    f"this process is at {memory.revision}. {follower.error}".strip()
                )
            memory.lock.wait(min(left_s, 0.05))
        memory.open()
        if memory.holds(pin := current_pin.get()):
            memory.pin(pin)


def write_offline(versions: Mapping[Field, Version]) -> None:
    """Stands in for a write while `is_offline()`. Reads show the values at once, also inside a pin."""
    mirror.settle(mirror.start())
    with memory.lock:
        changed = memory.store(versions)
        if memory.holds(pin := current_pin.get()):
            memory.pin(pin)
    memory.announce(changed)


def _on_setting_changed(setting: str, **_: Any) -> None:
    if setting in MIRROR_OPTIONS or (setting == "DEBUG" and not (named_urls() or is_offline())):
        mirror.reset()


setting_changed.connect(_on_setting_changed)
atexit.register(mirror.save)
# Holding the lock keeps a half-applied transaction out of the child.
os.register_at_fork(
    before=lambda: memory.lock.acquire(),
    after_in_parent=lambda: memory.lock.release(),
    after_in_child=mirror.after_fork,
)
