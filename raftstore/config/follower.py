"""The background thread: loads the declared keys, then applies each revision as the watch delivers it."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from raftstore.client import Client, Compacted, Forbidden, Invalid, StoreError, Unauthenticated, Watch
from raftstore.config import fallback
from raftstore.config.cache import Cache
from raftstore.config.connection import find_cluster
from raftstore.config.fields import Field, Version
from raftstore.config.loading import load, prefixes_to_follow
from raftstore.config.memory import Source, log, memory
from raftstore.config.options import defaults_apply, is_offline, named_urls
from raftstore.model.replies import Event
from raftstore.model.requests import WhoAmI
from raftstore.model.rights import Rights

# A reader waits on the first attempt, so that one soon gives way to the fallbacks.
FIRST_TIMEOUT_S = 1
TIMEOUT_S = 5
RETRY_S = 0.1
REFUSED_RETRY_S = 5
REMINDER_S = 60
# Saving costs in proportion to all keys, so it gets a fixed share of the time however many there are.
SAVE_SHARE = 0.01
MIN_SAVE_PAUSE_S = 0.25


class MirrorFeed:
    """Follows a fixed set of fields. When more are declared it is retired, and a new one takes over."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = dict.fromkeys(fields)
        self.started_at = time.monotonic()
        # Set once waiting longer would get a first read nothing better.
        self.settled = threading.Event()
        self.retired = threading.Event()
        self.error = ""
        self._rights = Rights()
        self._cluster_id: str | None = None
        self._is_loaded = self._is_unsaved = False
        self._remind_at = self._save_at = 0.0
        self._saving = threading.Lock()

    def start(self) -> None:
        try:
            self._address = find_cluster()
            self._urls = list(self._address.urls)
        except Invalid as error:
            self.error = error.detail
            if named_urls() and not is_offline():
                log.error("Settings cannot follow the cluster. %s", self.error)
            self._assume_defaults()
            self.settled.set()
        else:
            self._cache = Cache(self._urls, self._address.token)
            threading.Thread(target=self._run, name="raftstore-mirror", daemon=True).start()

    def load_past(self, fields: Sequence[Field], revision: int) -> dict[Field, Version]:
        """For a pin that is older than the fields' first load. Empty if the cluster cannot tell."""
        with suppress(StoreError), self._connect(self._urls, FIRST_TIMEOUT_S) as client:
            return load(client, fields, self._rights, revision)
        return {}

    def save(self) -> None:
        with self._saving:
            with memory.lock:
                if not self._is_unsaved or self.retired.is_set() or memory.revision is None:
                    return
                started_at, revision, self._is_unsaved = time.monotonic(), memory.revision, False
                values = {
                    field.key: None if stored is field.default else stored.raw
                    for field in self.fields
                    if (stored := field.stored) and (stored is field.default or not stored.error)
                }
            try:
                self._cache.write(self._cluster_id, revision, values)
                pause_s = max((time.monotonic() - started_at) / SAVE_SHARE, MIN_SAVE_PAUSE_S)
            except OSError as error:
                log.warning("The settings cannot be cached: %s. Check RAFTSTORE_CACHE_DIR.", error)
                self._is_unsaved, pause_s = True, REMINDER_S
            self._save_at = time.monotonic() + min(pause_s, REMINDER_S)

    def apply(self, event: Event) -> None:
        versions = {
            field: field.judge(change)
            for change in event.changes
            for field in memory.by_key.get(change.key, ())
            if field in self.fields
        }
        self._accept(versions, event.revision, "cluster", time.monotonic())

    def _connect(self, urls: Sequence[str], timeout_s: float) -> Client:
        return replace(self._address, urls=tuple(urls)).connect(timeout_s)

    def _run(self) -> None:
        timeout_s = FIRST_TIMEOUT_S
        while not self.retired.is_set():
            try:
                with self._connect(self._urls, timeout_s) as client:
                    self._follow(client)
            except Compacted:
                self._is_loaded = False
                self.retired.wait(RETRY_S)
            except Exception as error:  # whatever it is, ending here would leave the values stale for good
                is_refused = isinstance(error, Unauthenticated | Forbidden | Invalid)
                self._report(error)
                if not self.settled.is_set():
                    self._fall_back(is_final=is_refused)
                self._save_if_due()
                self._urls, timeout_s = [*self._urls[1:], self._urls[0]], TIMEOUT_S
                self.retired.wait(REFUSED_RETRY_S if is_refused else RETRY_S)

    def _follow(self, client: Client) -> None:
        if not self._is_loaded:
            self._rights = client.call(WhoAmI()).rights
        after, cluster_id = (memory.revision, self._cluster_id) if self._is_loaded else (None, None)
        prefixes = prefixes_to_follow(self.fields, self._rights)
        with client.watch(prefixes, after=after, cluster_id=cluster_id, progress=True) as watch:
            if not self._is_loaded:
                self._load(client, watch)
            for event in watch:
                if self.retired.is_set():
                    return
                self.apply(event)

    def _load(self, client: Client, watch: Watch) -> None:
        versions = load(client, self.fields, self._rights, watch.revision)
        self._cluster_id, self._is_loaded = watch.cluster_id, True
        self._accept(versions, watch.revision, "cluster", time.monotonic())

    def _accept(
        self, versions: Mapping[Field, Version], revision: int, source: Source, contact_at: float
    ) -> None:
        last_good = self._last_good(versions)
        with memory.lock:
            if self.retired.is_set():
                return
            for field, version in last_good.items():
                field.stored = version
            changed = memory.store(versions) + memory.refresh(last_good)
            # A fallback that only fills in what was declared late may be older than the rest.
            if source == "cluster" or revision >= (memory.revision or 0):
                memory.revision, memory.source, memory.contact_at = revision, source, contact_at
                self._is_unsaved |= bool(versions) and source != "cache"
            if source == "cluster":
                if self.error:
                    log.info("Settings follow the cluster again, from revision %d.", revision)
                self.error, self._remind_at = "", 0
                self.settled.set()
            memory.lock.notify_all()
        memory.announce(changed)
        self._save_if_due()

    def _last_good(self, versions: Mapping[Field, Version]) -> dict[Field, Version]:
        """A worker that starts after a bad write goes on with the same value as those that saw it happen."""
        misfits = [f for f, v in versions.items() if v.error and v is not f.default and f.stored is None]
        cached = fallback.from_cache(self._cache.read(), misfits) if misfits else {}
        return {f: known.version for f, known in cached.items() if known.version is not f.default}

    def _fall_back(self, *, is_final: bool) -> None:
        survivor = {} if is_final else fallback.from_survivors(self._connect, self._urls, self.fields)
        cached = fallback.from_cache(self._cache.read(), self.fields)
        if chosen := fallback.newest(memory.revision, survivor, cached):
            revision, _, source, contact_at = min(chosen.values(), key=lambda known: known.revision)
            log.warning("Settings start from revision %d of the %s.", revision, source)
            self._accept({f: known.version for f, known in chosen.items()}, revision, source, contact_at)
        self._assume_defaults()
        if is_final or all(field.version for field in self.fields):
            self.settled.set()

    def _assume_defaults(self) -> None:
        with memory.lock:
            if defaults_apply() and not self.retired.is_set():
                for field in self.fields:
                    field.assumed = field.default
                memory.refresh(self.fields)
                if memory.source == "none":
                    memory.source = "defaults"

    def _save_if_due(self) -> None:
        if self._is_unsaved and time.monotonic() >= self._save_at:
            self.save()

    def _report(self, error: Exception) -> None:
        self.error = error.detail if isinstance(error, StoreError) else f"{error!r}."
        if (now := time.monotonic()) >= self._remind_at and not self.retired.is_set():
            self._remind_at = now + REMINDER_S
            since = "" if memory.contact_at is None else f" for {now - memory.contact_at:.0f} s"
            log.error("Settings have not followed the cluster%s, and may be stale. %s", since, self.error)
