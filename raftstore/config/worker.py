"""This process as one of an application's workers.

It starts the mirror and the reports at the first read, and again after a fork. It also handles the reads
whose value is not cached on the field.
"""

import atexit
import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from django.core.signals import setting_changed

from raftstore.config.connection import OFFLINE
from raftstore.config.fields import UNSHARED, ConfigError, Field, ParsedValue, TargetedField
from raftstore.config.mirror import background
from raftstore.config.mirror.feed import STALE_S, Feed
from raftstore.config.mirror.memory import UNDECIDED, Pin, Source, current_pin, log, memory
from raftstore.config.mirror.override_file import OverrideFile
from raftstore.config.options import is_offline, named_urls, option
from raftstore.config.reports.exits import call_before_exit
from raftstore.config.reports.process import Process
from raftstore.config.reports.reporter import IMPORTED_IN, TIMEOUT_S, Reporter

# A first read turns to the cache by itself after the first of these, and gives up after the second.
# Both count from when a part of the values last arrived.
CACHE_AFTER_S = 3
FIRST_READ_S = 4.25
# A process that has not run for so long was frozen. Its next request waits up to the second for new values.
FROZEN_S = 2
THAW_S = 2
MIRROR_OPTIONS = (
    "RAFTSTORE_(URL|TOKEN|TOKEN_FILE|CA_FILE|LABEL|ACCEPT_CLUSTER|CACHE_DIR|SHARED_CACHE|OVERRIDE_FILE"
    "|DEFAULTS|OFFLINE|TEST_VALUES)"
)


@dataclass(frozen=True)
class Status:
    """`error` says why the cluster is not being followed, and `problems` why a key's value is not used."""

    revision: int | None
    source: Source
    seconds_since_contact: float | None
    error: str
    problems: dict[str, str]
    overridden: list[str]


class Worker:
    def __init__(self) -> None:
        self.feed: Feed | None = None
        self._reporter: Reporter | None = None
        self._file: OverrideFile | None = None
        self._pid, self._process = os.getpid(), Process()
        self._exits_watched_in = 0
        self._awake_at = self._thawing_until = 0.0
        self._was_following = False

    def read(self, field: Field, who: object = None) -> Any:
        return field.unpack(self.parsed(field, who if isinstance(field, TargetedField) else None))

    def parsed(self, field: Field, who: object = None) -> ParsedValue:
        if (pin := current_pin.get()).is_trial:
            return pin.values[field] or field.default
        if field.test_overrides:
            return field.test_overrides[-1]
        if not (memory.is_open and field.current):
            feed = self.start()
            if not field.from_file:
                self.settle(feed)
        # In this order, since a change hands the pin its old value before it shows the new one.
        latest = memory.latest(field)
        if field in memory.canaries:
            memory.enter_canary(field, pin)
        if (parsed := self._pinned(field, pin)) is UNDECIDED:
            parsed = memory.choose_side(field, pin, who)
        if parsed := parsed or latest:
            return parsed
        if memory.test_overrides:
            return field.default
        cause = (self.feed and self.feed.error) or "No node answered in time."
        raise ConfigError(
            f"{field.key!r} cannot be read, because no cluster is available and no value is cached. {cause} "
            "To use the declared defaults instead, set RAFTSTORE_DEFAULTS to true."
        )

    def start(self, *, anew: bool = False) -> Feed:
        """The feed of all that is declared by now."""
        self.notice_fork()
        with memory.lock:
            if (old := self.feed) and len(old.fields) == len(memory.fields) and not anew:
                return old
            watches = not background.is_preloading()
            if old:
                old.stopped.set()
            elif path := option("RAFTSTORE_OVERRIDE_FILE"):
                self._file = self._file or OverrideFile(Path(path).absolute())
                self._file.start(watches=watches)
            if self._file:
                self._file.apply()
            if watches and not old and (threading_problem := background.threading_problem()):
                log.error("Settings will not be updated in this process. %s", threading_problem)
            self.feed = Feed(memory.fields, watches=watches)
            if watches and not is_offline():
                self._start_reports(self.feed)
                self._awake_at, self._was_following = time.monotonic(), True
                background.run_in_background("clock", partial(self._keep_time, self.feed))
            self.feed.start()
            return self.feed

    def settle(self, feed: Feed) -> None:
        """Waits for the first values. Once that has failed, later reads fail at once."""
        since = feed.awaited_at = feed.awaited_at or time.monotonic()
        if not (feed := self._wait(feed, since, CACHE_AFTER_S)).ready.is_set():
            feed.fall_back()
            (feed := self._wait(feed, since, FIRST_READ_S)).settle()
        if feed.watches:
            # A wait for a change must know of this process before it acts on its values.
            if feed.prefixes is not None and (reporter := self._reporter):
                reporter.has_tried.wait(min(TIMEOUT_S, feed.deadline(since, FIRST_READ_S) - time.monotonic()))
            memory.open()
        elif not feed.stopped.is_set():
            feed.saver.save()
            feed.stopped.set()
            background.wait_for_threads(feed.deadline(since, FIRST_READ_S))

    def status(self) -> Status:
        self.settle(feed := self.start())
        with memory.lock:
            problems = {field.key: problem for field, problem in memory.problems.items()}
            if self._file and self._file.error:
                problems[str(self._file.path)] = self._file.error
            age_s = None if memory.contact_at is None else time.monotonic() - memory.contact_at
            error = (self.feed or feed).error or background.threading_problem()
            if not error and age_s and age_s > STALE_S:
                error = (
                    f"The settings were last confirmed {age_s:.0f} s ago. "
                    "The cluster may be unreachable, or a config_changed receiver may be slow."
                )
            return Status(memory.revision, memory.source, age_s, error, problems, list(memory.overridden))

    def reset(self) -> None:
        """Forgets every value. The next read starts anew, with the options as they are then."""
        with memory.lock:
            for work in (self.feed, self._file):
                if work:
                    work.stopped.set()
            self._process.leave()
            self.feed = self._file = self._reporter = None
            self._process = Process()
            memory.forget()
            memory.lock.notify_all()

    def save(self) -> None:
        if self.feed:
            self.feed.saver.save()

    def send_last_report(self) -> None:
        if self.feed and self._reporter and self._pid == os.getpid():
            with memory.lock:
                self._process.leave()
            self._reporter.send_last_report()

    def after_fork(self) -> None:
        memory.renew_lock()
        self._leave_parent()

    def notice_fork(self) -> None:
        """For a fork that ran no hook, and for a uWSGI process that has gone from loading to serving."""
        if self._is_inherited():
            with memory.lock:
                if self._is_inherited():
                    self._leave_parent()

    def catch_up(self) -> None:
        """Before a request or task. After a freeze, as on Lambda, it waits briefly for the present values."""
        self._notice_freeze()
        if (left_s := self._thawing_until - self._awake_at) > 0:
            with memory.lock:
                memory.lock.wait_for(
                    lambda: not self.feed or self.feed.ready.is_set() or self.feed.error, left_s
                )

    def _keep_time(self, feed: Feed) -> None:
        """Only this tells a freeze from an outage, in which no request may wait."""
        while not feed.stopped.wait(FROZEN_S / 2):
            self._notice_freeze()

    def _notice_freeze(self) -> None:
        if (now := time.monotonic()) - self._awake_at > FROZEN_S and self._was_following:
            with memory.lock:
                # The feed may have woken first, and be only part of the way through what was queued.
                is_stale = memory.contact_at and now - min(memory.contact_at, self._awake_at) > STALE_S
                if is_stale and self.feed and now - self._awake_at > FROZEN_S:
                    self._thawing_until = now + THAW_S
                    self.start(anew=True)
        self._awake_at = now
        self._was_following = bool(self.feed and self.feed.watches and not self.feed.error)

    def _is_inherited(self) -> bool:
        feed = self.feed
        return self._pid != os.getpid() or bool(feed and not (feed.watches or background.is_preloading()))

    def _leave_parent(self) -> None:
        """Threads do not survive a fork. The values do, but may be old by the time of the first read."""
        if self.feed:
            self.feed.abandon()
        background.end_inherited_work()
        memory.close()
        self.feed = self._reporter = None
        self._pid, self._process = os.getpid(), Process()

    def _start_reports(self, feed: Feed) -> None:
        self._process.declare(memory.fields)
        self._reporter = Reporter(feed, self._process)
        feed.on_progress, feed.is_reported = self._reporter.notice, True
        background.run_in_background("reports", self._reporter.run)
        if self._exits_watched_in != self._pid:
            self._exits_watched_in = self._pid
            call_before_exit(self.send_last_report, is_forked=self._pid != IMPORTED_IN)

    def _wait(self, feed: Feed, since: float, patience_s: float) -> Feed:
        """Another thread may declare more meanwhile, and so replace the feed."""
        with memory.lock:
            while (left_s := (self.feed or feed).deadline(since, patience_s) - time.monotonic()) > 0:
                if memory.lock.wait_for(lambda: (self.feed or feed).ready.is_set(), left_s):
                    break
            return self.feed or feed

    def _pinned(self, field: Field, pin: Pin) -> ParsedValue | None:
        """A field that was first loaded after the pin is fetched as of the pin's revision."""
        if field not in (held := pin.values):
            return None
        if held[field] is None:
            past = {}
            if pin.revision not in (None, memory.revision) and self.feed:
                late = [other for other, parsed in held.copy().items() if parsed is None]
                past = self.feed.load_past(late, pin.revision or 0)
            memory.backfill(held, field, past)
        return held[field]


worker = Worker()
status = worker.status


def reader(field: Field) -> Callable[[Any], Any]:
    """The getter of a setting's property. A targeted value passes it the person that it is asked about."""
    get_pin, read_slowly = current_pin.get, worker.read

    def read(who: Any) -> Any:
        value = field.value
        if field in (past := get_pin().values):
            value = UNSHARED if field.test_overrides or (parsed := past[field]) is None else parsed.value
        return read_slowly(field, who) if value is UNSHARED else value

    return read


def wait_for(revision: int, timeout: float = 5) -> None:
    """Returns once reads show this revision or a later one. A pinned request or task moves on to it."""
    if is_offline():
        raise TimeoutError(f"Revision {revision} cannot arrive. {OFFLINE}")
    feed = worker.start(anew=background.is_preloading())

    def has_arrived() -> bool:
        return (worker.feed or feed).ready.is_set() and (memory.revision or 0) >= revision

    with memory.lock:
        if not memory.lock.wait_for(has_arrived, timeout):
            raise TimeoutError(
                f"Revision {revision} did not arrive within {timeout} s. "
                f"This process is at revision {memory.revision}. {feed.error}".strip()
            )
    worker.settle(worker.feed or feed)
    memory.renew_pin()


def write_offline(values: Mapping[Field, ParsedValue]) -> None:
    """Stands in for a write while `is_offline()`. Reads show the values at once, also inside a pin."""
    worker.settle(worker.start())
    memory.send_changed(memory.take_offline_write(values))


def _on_setting_changed(setting: str, **_: Any) -> None:
    if re.fullmatch(MIRROR_OPTIONS, setting) or (setting == "DEBUG" and not (named_urls() or is_offline())):
        worker.reset()


setting_changed.connect(_on_setting_changed)
atexit.register(worker.save)
atexit.register(worker.send_last_report)
if hasattr(os, "register_at_fork"):
    # Holding the lock keeps a half-applied transaction out of the child.
    os.register_at_fork(
        before=lambda: memory.lock.acquire(),
        after_in_parent=lambda: memory.lock.release(),
        after_in_child=worker.after_fork,
    )
