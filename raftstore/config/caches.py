"""Keeps Django's caches from serving a page or a fragment once a flag has changed.

Each is stored with a stamp of all the flags, since noting which ones it read would slow every read down. The
cache keys stay Django's own, because projects delete entries by them. Nothing personal is stored.
"""

from functools import cache
from typing import Any
from zlib import crc32

from django.conf import settings

from raftstore.config.fields import TargetedField
from raftstore.config.mirror.memory import current_pin, memory
from raftstore.config.privacy import keep_private, mark_personal, personal_reads
from raftstore.config.project_modules import import_declarations_once
from raftstore.config.worker import worker


def _stamp() -> str | None:
    import_declarations_once(*settings.INSTALLED_APPS)  # or it would depend on what has been served so far
    if memory.fields and not (memory.is_open and memory.fields[-1].current):
        feed = worker.start()
        if any(isinstance(field, TargetedField) for field in feed.fields):
            worker.settle(feed)
    return memory.flags_stamp(current_pin.get())


class _FragmentCache:
    """Stands in for the cache during one rendering of a `{% cache %}` tag."""

    def __init__(self, backend: Any) -> None:
        self._backend, self._request = backend, current_pin.get().request
        self._stamp, self._personal_reads = _stamp(), personal_reads(self._request)

    def get(self, key: str) -> Any:
        found = self._backend.get_many([key, f"{key}.flags"])
        text = found.get(key)
        return text if found.get(f"{key}.flags") == self._stamp_for(text or "") else None

    def set(self, key: str, text: str, timeout: int | None) -> None:
        if self._stamp and (self._stamp, self._personal_reads) == (_stamp(), personal_reads(self._request)):
            self._backend.set_many({key: text, f"{key}.flags": self._stamp_for(text)}, timeout)

    def _stamp_for(self, text: str) -> str:
        """It covers the text, since another process may have written only one of the two entries so far."""
        return f"{self._stamp} {crc32(text.encode(errors='replace'))}"


class _FragmentCaches:
    def __init__(self, backends: Any) -> None:
        self._backends = backends

    def __getitem__(self, alias: str) -> _FragmentCache:
        return _FragmentCache(self._backends[alias])


@cache
def guard_caches() -> None:
    """`cache_page` runs inside every middleware, and Django has no hook around its reads and writes."""
    from django.middleware.cache import FetchFromCacheMiddleware, UpdateCacheMiddleware
    from django.templatetags import cache as tag

    fetch, store = FetchFromCacheMiddleware.process_request, UpdateCacheMiddleware.process_response

    def process_request(self: Any, request: Any) -> Any:
        page = fetch(self, request)
        stamp = request._raftstore_stamp = request.method in ("GET", "HEAD") and _stamp()
        if page is None or (stamp and getattr(page, "_raftstore_stamp", None) == stamp):
            return page
        request._cache_update_cache = True
        return None

    def process_response(self: Any, request: Any, response: Any) -> Any:
        # A page during which a flag changed, or was first declared, matches no stamp.
        stamp = getattr(request, "_raftstore_stamp", None)
        response._raftstore_stamp = stamp if stamp and stamp == _stamp() else None
        if personal_reads(current_pin.get().request):  # the cache may have been given a copy
            mark_personal(request)
        return store(self, request, keep_private(request, response))

    FetchFromCacheMiddleware.process_request = process_request  # type: ignore[method-assign]
    UpdateCacheMiddleware.process_response = process_response  # type: ignore[method-assign]
    tag.caches = _FragmentCaches(tag.caches)  # type: ignore[attr-defined]
