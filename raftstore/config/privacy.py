"""Keeps a response that depended on the person out of shared caches."""

from typing import Any

from raftstore.config.contexts import request_context

# Each would let a CDN store the response in spite of `Cache-Control: private`.
_CDN_HEADERS = ("Surrogate-Control", "CDN-Cache-Control", "Cloudflare-CDN-Cache-Control", "X-Accel-Expires")
_MERGED_HEADERS = frozenset(map(str.lower, ("Cache-Control", "Vary", *_CDN_HEADERS)))


def mark_personal(request: Any) -> None:
    request_context(request).personal_reads += 1


def personal_reads(request: Any) -> int:
    context = getattr(request, "_raftstore_context", None)
    return context.personal_reads if context else 0


def keep_private(request: Any, response: Any) -> Any:
    """Any other response is left as it is."""
    if personal_reads(request):
        headers = response.headers
        # For the browser's own cache, once someone else has logged in.
        vary = ["Cookie", "Authorization"] if "HTTP_AUTHORIZATION" in request.META else ["Cookie"]
        if _MERGED_HEADERS.isdisjoint(map(str.lower, headers)):  # the usual case, at half the cost
            headers["Cache-Control"], headers["Vary"] = "private", ", ".join(vary)
            return response
        from django.utils.cache import patch_cache_control, patch_vary_headers  # it loads the ORM

        patch_cache_control(response, private=True)
        patch_vary_headers(response, vary)
        for name in _CDN_HEADERS:
            del response[name]
    return response
