"""Sends a request to one node after another, until one answers or the time is up."""

import itertools
import os
import random
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, cast
from urllib.parse import quote, urlencode

import httpx
import msgspec

from raftstore.model import errors, requests
from raftstore.model.keys import check_key, check_prefix
from raftstore.model.limits import KIB, MAX_BODY_BYTES
from raftstore.model.names import check_name

CONNECT_TIMEOUT_S = 1
# A frozen node is left after the first. A running one answers within the second.
FIRST_ATTEMPT_S = 2
ATTEMPT_S = 5.5
SMALL_BODY_BYTES = 64 * KIB
SHORTEST_ATTEMPT_S = 1
REPLY_MARGIN_S = 0.7
# These take as long as they take, or cannot be repeated.
_PATIENCE_S: dict[type, float] = {
    requests.Compact: 3600,
    requests.Backup: 3600,
    requests.CreateToken: ATTEMPT_S,
    requests.RotateSecret: ATTEMPT_S,
    requests.TransferLeadership: ATTEMPT_S,
}
# A node gives these to a repeat only if it has no earlier attempt on record.
_SETTLING = (errors.Conflict, errors.NotFound, errors.SchemaViolation, errors.Compacted)
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_PATH_CHECKS = {"key": check_key, "prefix": check_prefix, "name": check_name, "id": check_name}
# Not the shared generator, which the application may have seeded.
_jitter = random.SystemRandom().uniform


class _Bounded(httpx.SyncByteStream):
    """httpx limits each pause in a reply, but not their sum."""

    def __init__(self, stream: httpx.SyncByteStream, deadline: float) -> None:
        self._stream, self._deadline = stream, deadline

    def __iter__(self) -> Iterator[bytes]:
        for number, chunk in enumerate(self._stream):
            if number and time.monotonic() > self._deadline:
                raise httpx.ReadTimeout("the reply came too slowly")
            yield chunk

    def close(self) -> None:
        self._stream.close()


class Nodes:
    def __init__(self, urls: str | Sequence[str], token: str, ca_file: str | None) -> None:
        given = urls.split(",") if isinstance(urls, str) else urls
        self.urls = list(dict.fromkeys(_check_url(url.strip()) for url in given if url.strip()))
        if not self.urls:
            raise errors.Invalid("Give the URL of at least one node.")
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise errors.Invalid("The token is empty, or holds characters that no token has.")
        self.url = self.urls[0]
        self._token, self._ca_file = token, ca_file
        self._pool: tuple[int, httpx.Client] | None = None

    def close(self) -> None:
        if self._pool and self._pool[0] == os.getpid():
            self._pool[1].close()
        self._pool = None

    def move_on(self, failed_url: str) -> None:
        self.url = self.urls[(self.urls.index(failed_url) + 1) % len(self.urls)]

    def send(
        self,
        request: requests.Request[Any],
        headers: dict[str, str],
        timeout_s: float,
        *,
        stream_s: float | None = None,
    ) -> tuple[str, httpx.Response]:
        """A node's URL and its good reply. With `stream_s` the body is unread, and may pause so long."""
        target, body = _encode(request)
        deadline, is_write = time.monotonic() + timeout_s, isinstance(request, requests.Write)
        # An attempt without the time to finish would only make the outcome unknown.
        last_start = deadline - min(SHORTEST_ATTEMPT_S, timeout_s / 2)
        causes: dict[str, errors.StoreError] = {}
        is_unknown = False
        for attempt in itertools.count(1):
            url, left_s = self.url, max(deadline - time.monotonic(), 0.05)
            is_hasty = attempt < len(self.urls) and len(body) <= SMALL_BODY_BYTES
            wait_s = min(left_s, FIRST_ATTEMPT_S if is_hasty else ATTEMPT_S)
            wait_s = _PATIENCE_S.get(type(request), stream_s or wait_s)
            timeout = httpx.Timeout(wait_s, connect=min(CONNECT_TIMEOUT_S, left_s))
            # Asked to answer sooner than we give up, a node can say that a write was not applied.
            asked = {requests.TIMEOUT_HEADER: str(int(1000 * max(wait_s - REPLY_MARGIN_S, wait_s / 2)))}
            prepared = self._http.build_request(
                request.route.method, url + target, content=body, headers=headers | asked, timeout=timeout
            )
            outcome = self._attempt(prepared, None if stream_s else time.monotonic() + max(wait_s, left_s))
            if isinstance(outcome, httpx.Response):
                return url, outcome
            if not isinstance(outcome, errors.Unavailable | errors.OutcomeUnknown | errors.Overloaded):
                raise _final(request, outcome, is_unknown)
            is_unknown |= is_write and isinstance(outcome, errors.OutcomeUnknown)
            causes[url] = outcome
            self.move_on(url)
            if attempt % len(self.urls) == 0:
                if all(cause.facts.get("is_untrusted") for cause in causes.values()):
                    break
                pause_s = min(0.005 * 2 ** min(attempt // len(self.urls), 10), 0.5) * _jitter(0.5, 1)
                time.sleep(max(min(pause_s, last_start - time.monotonic()), 0))
            if time.monotonic() >= last_start:
                break
        raise _gave_up(causes, is_unknown)

    def _attempt(self, prepared: httpx.Request, deadline: float | None) -> httpx.Response | errors.StoreError:
        """Without a deadline, a good reply's body is left unread."""
        try:
            response = self._http.send(prepared, stream=True)
            if deadline is not None:
                response.stream = _Bounded(cast(httpx.SyncByteStream, response.stream), deadline)
            if deadline is not None or not response.is_success:
                with closing(response):
                    response.read()
        except httpx.RequestError as failure:
            cause = str(failure) or type(failure).__name__
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                hint = "For a private CA, name its file in RAFTSTORE_CA_FILE."
                return errors.Unavailable(f"{cause}. {hint}", is_untrusted=True)
            return (errors.Unavailable if isinstance(failure, _NOT_SENT) else errors.OutcomeUnknown)(cause)
        return response if response.is_success else _problem(response)

    @property
    def _http(self) -> httpx.Client:
        """A forked process must not share its parent's connections."""
        if (pool := self._pool) is None or pool[0] != os.getpid():
            headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=64)
            pool = self._pool = (
                os.getpid(),
                httpx.Client(headers=headers, verify=self._tls(), limits=limits, trust_env=False),
            )
        return pool[1]

    def _tls(self) -> ssl.SSLContext:
        if not any(url.lower().startswith("https:") for url in self.urls):
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the system's CAs would cost 20 ms
        try:
            return ssl.create_default_context(cafile=self._ca_file)
        except OSError as error:
            raise errors.Invalid(f"The CA file {self._ca_file} cannot be used: {error}.") from None


def _check_url(url: str) -> str:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.userinfo or parsed.query:
        raise errors.Invalid(
            f"{url.rpartition('@')[2]!r} is not a node's URL. Write it like http://127.0.0.1:8001."
        )
    return url.rstrip("/")


def _encode(request: requests.Request[Any]) -> tuple[str, bytes]:
    """The path with its query, and the body."""
    route = request.route
    path = requests.API_ROOT + route.stem
    try:
        fields = msgspec.to_builtins(request, builtin_types=(msgspec.Raw,))
        if route.parameter:
            # Checked here too, since httpx would turn the path `a/../b` into that of another key.
            path += quote(_PATH_CHECKS[route.parameter](fields.pop(route.parameter, "")))
        if not route.has_body:
            given = {
                name: str(value).lower() if isinstance(value, bool) else value
                for name, value in fields.items()
            }
            return path + "?" * bool(given) + urlencode(given, doseq=True), b""
        body = msgspec.json.encode(fields)
    except UnicodeError:
        raise errors.Invalid("The request holds text that is not valid Unicode.") from None
    if len(body) > MAX_BODY_BYTES:
        raise errors.TooLarge(f"The request is {len(body):,} bytes; the limit is {MAX_BODY_BYTES:,} (8 MiB).")
    return path, body


def _problem(response: httpx.Response) -> errors.StoreError:
    if response.headers.get("Content-Type") == "application/problem+json":
        with suppress(ValueError, KeyError):
            return errors.StoreError.from_problem(msgspec.json.decode(response.content, type=dict[str, Any]))
    # A proxy that failed may well have passed the request on.
    kind = errors.OutcomeUnknown if response.is_server_error else errors.StoreError
    return kind(f"{response.url.netloc.decode()} answered HTTP {response.status_code}, unlike a node.")


def _final(request: requests.Request[Any], error: errors.StoreError, is_unknown: bool) -> errors.StoreError:
    """What to raise for an answer that no repeat would change."""
    if is_unknown and isinstance(request, requests.CreateToken):
        return errors.OutcomeUnknown(
            f"The token {request.name!r} may have been made, but the reply was lost. Revoke it and try again."
        )
    has_failed_midway = isinstance(error, errors.Internal) and isinstance(request, requests.Write)
    if has_failed_midway or (is_unknown and not isinstance(error, _SETTLING)):
        return _unknown(error.detail)
    return error


def _unknown(cause: str) -> errors.OutcomeUnknown:
    return errors.OutcomeUnknown(
        f"The write may or may not have been applied; read the key to find out. {cause}"
    )


def _gave_up(causes: dict[str, errors.StoreError], is_unknown: bool) -> errors.StoreError:
    tried = "; ".join(f"{url}: {cause.detail.removesuffix('.')}" for url, cause in causes.items())
    if is_unknown:
        return _unknown(f"{tried}.")
    is_busy = any(isinstance(cause, errors.Overloaded) for cause in causes.values())
    return (errors.Overloaded if is_busy else errors.Unavailable)(f"No node served the request. {tried}.")
