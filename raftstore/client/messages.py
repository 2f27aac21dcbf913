"""Requests as HTTP, and what the replies and failures mean for the caller."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from raftstore.model import errors, requests
from raftstore.model.api.base import API_ROOT, Validatable
from raftstore.model.errors import StoreError
from raftstore.model.keys import check_key, check_prefix
from raftstore.model.limits import MAX_BODY_BYTES
from raftstore.model.names import check_name

T = TypeVar("T")
# Another node, or the same one a moment later, may well serve the request.
TRANSIENT = (errors.Unavailable, errors.OutcomeUnknown, errors.Overloaded)
# These come from a node that may be the odd one out.
REFUSALS = (errors.Unauthenticated, errors.WrongCluster)
# A node gives these to a repeat only if it has no earlier attempt on record.
_CONCLUSIVE = (errors.Conflict, errors.NotFound, errors.SchemaViolation, errors.Compacted)
_NAMED_LIKE_KEYS = ("locks/", "once/")
_PATH_CHECKS = {"key": check_key, "prefix": check_prefix, "name": check_name, "id": check_name}


class NetworkFailure(Exception):
    """Marks a failure that is no node's answer, such as a refused connection or a proxy's 502."""


class NotSent(NetworkFailure, errors.Unavailable):
    pass


class Untrusted(NotSent):
    """The certificate is not trusted, and will not be on a repeat."""


class NoReply(NetworkFailure, errors.OutcomeUnknown):
    pass


def check_url(url: str) -> str:
    """The URL as it was given, but in ASCII and without a slash at its end."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isprintable() and not re.search("[ @?#]", url) and parts.port != 0
        if is_plain and parts.scheme in ("http", "https") and (host := parts.hostname):
            netloc = parts.netloc.lower().replace(host, host.encode("idna").decode())
            in_ascii = f"{parts.scheme}://{netloc}{quote(parts.path, '/%')}"
            return (url if url.isascii() else in_ascii).rstrip("/")
    raise errors.Invalid(
        f"{url.rpartition('@')[2]!r} is not a node's URL. Write it like http://127.0.0.1:8001."
    )


def can_take_effect(request: requests.Request[Any]) -> bool:
    is_dry_run = isinstance(request, requests.KeyWrite) and request.dry_run
    return isinstance(request, requests.Write) and not is_dry_run


def encode_request(request: requests.Request[Any]) -> tuple[str, bytes]:
    """The path with its query, and the body."""
    route = request.route
    path = API_ROOT + route.stem
    try:
        fields = msgspec.to_builtins(request, builtin_types=(msgspec.Raw,))
        if route.parameter:
            # Checked here too, since a proxy would turn the path `a/../b` into that of another key.
            check = check_key if route.stem in _NAMED_LIKE_KEYS else _PATH_CHECKS[route.parameter]
            path += quote(check(fields.pop(route.parameter, "")))
        if not route.has_body:
            given = {
                name: str(value).lower() if isinstance(value, bool) else value
                for name, value in fields.items()
            }
            return f"{path}?{urlencode(given, doseq=True)}" if given else path, b""
        body = msgspec.json.encode(fields)
    except UnicodeError:
        raise errors.Invalid("The request contains a string that is not valid Unicode.") from None
    if len(body) > MAX_BODY_BYTES:
        raise errors.TooLarge(f"The request is {len(body):,} bytes; the limit is {MAX_BODY_BYTES:,} (8 MiB).")
    return path, body


def decode_reply(url: str, content: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError as error:
        raise StoreError(f"{url} did not answer like a raftstore node: {error}.") from None


def decode_problem(url: str, status: int, headers: Mapping[str, str], content: bytes) -> StoreError:
    if headers.get("content-type") == "application/problem+json":
        with suppress(ValueError, KeyError):
            return StoreError.from_problem(msgspec.json.decode(content, type=dict[str, Any]))
    # A proxy that failed may well have passed the request on.
    kind = NoReply if status >= 500 else StoreError
    return kind(f"{urlsplit(url).netloc} answered HTTP {status}, and not like a raftstore node.")


def is_permanent(causes: Collection[StoreError]) -> bool:
    """Whether asking every node again would change nothing. Refusals must outnumber the other answers."""
    refusals = sum(isinstance(cause, REFUSALS) for cause in causes)
    answers = sum(not isinstance(cause, NetworkFailure) for cause in causes)
    return 2 * refusals > answers or all(isinstance(cause, Untrusted) for cause in causes)


def after_failures(causes: Mapping[str, StoreError]) -> StoreError:
    """One error for what each node last did, where none of them served the request."""
    tried = "; ".join(f"{url}: {cause.detail.removesuffix('.')}" for url, cause in causes.items())
    refusals = [cause for cause in causes.values() if isinstance(cause, REFUSALS)]
    if refusals and is_permanent(causes.values()):
        commonest = max(refusals, key=lambda one: sum(type(other) is type(one) for other in refusals))
        is_unanimous = all(cause.detail == commonest.detail for cause in causes.values())
        return commonest if is_unanimous else type(commonest)(f"{tried}.", **commonest.facts)
    is_busy = any(isinstance(cause, errors.Overloaded) for cause in causes.values())
    return (errors.Overloaded if is_busy else errors.Unavailable)(f"No node served the request. {tried}.")


def final_error(request: requests.Request[Any], error: StoreError, is_unknown: bool) -> StoreError:
    """What to raise for the last answer. `is_unknown` says that an earlier attempt may have been applied."""
    if is_unknown and isinstance(request, requests.CreateToken):
        return errors.OutcomeUnknown(
            f"The token {request.name!r} may have been created, but the reply was lost. "
            "Revoke it and try again."
        )
    has_failed_midway = isinstance(error, errors.Internal) and can_take_effect(request)
    if has_failed_midway or (is_unknown and not isinstance(error, _CONCLUSIVE)):
        advice = " Read the key to find out." if isinstance(request, Validatable) else ""
        return errors.OutcomeUnknown(f"The write may or may not have been applied.{advice} {error.detail}")
    return error
