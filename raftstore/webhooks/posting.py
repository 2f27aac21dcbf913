"""Signs a delivery as Standard Webhooks, and posts it.

The URL is a secret. A library's error may quote it, so every message here is made of our own words.
"""

import asyncio
import hmac
import secrets
import socket
import ssl
from base64 import b64decode, b64encode
from contextlib import AbstractAsyncContextManager, suppress
from typing import Self

import httpcore
import msgspec
from msgspec import Struct

from raftstore import __version__
from raftstore.client.transport import AsyncBackend, UnresolvedName
from raftstore.model.clock import wall_ms
from raftstore.model.errors import Invalid
from raftstore.model.limits import KIB, MAX_WEBHOOK_URL_CHARS, MAX_WEBHOOKS
from raftstore.model.names import check_text
from raftstore.node.secrets.vault import Vault
from raftstore.state.webhooks import DeliveryRecord
from raftstore.webhooks.delivery import Posted

SECRET_PREFIX = "whsec_"
# Only a reply's status counts. A short body is read and dropped, so that the connection can be used again.
MAX_REPLY_BYTES = 64 * KIB
REPLY_BODY_S = 0.25
KEEP_ALIVE_S = 1


class Destination(Struct, frozen=True):
    url: str
    secret: str

    def __repr__(self) -> str:
        return "Destination(<hidden>)"

    @classmethod
    def new(cls, url: str) -> Self:
        """With a new signing secret."""
        url = check_text("URL", url.strip(), MAX_WEBHOOK_URL_CHARS)
        if not _is_usable(url):
            problem = "It must start with https:// or http://, name a host, and contain no spaces."
            raise Invalid(f"The URL is not valid. {problem}", field="url")
        return cls(url, SECRET_PREFIX + b64encode(secrets.token_bytes(32)).decode())

    @classmethod
    def decrypted(cls, vault: Vault, name: str, destination: bytes) -> Self:
        return msgspec.json.decode(vault.decrypt(_label(name), destination), type=cls)

    def encrypted(self, vault: Vault, name: str) -> bytes:
        return vault.encrypt(_label(name), msgspec.json.encode(self))


class Poster(AbstractAsyncContextManager["Poster"]):
    """Use it on one event loop, as a context manager."""

    def __init__(self) -> None:
        self._pool: httpcore.AsyncConnectionPool | None = None

    async def __aexit__(self, *_: object) -> None:
        if self._pool:
            await self._pool.aclose()

    async def post(self, to: Destination, id: str, type: str, body: bytes, timeout_s: float) -> Posted:
        """The timeout covers everything from the lookup of the name to the reply's headers."""
        pool, time_ms = await self._connections(), wall_ms()
        try:
            async with asyncio.timeout(timeout_s):
                reply = await pool.handle_async_request(_request(to, id, time_ms // 1000, body, timeout_s))
        except Exception as error:
            return Posted(DeliveryRecord(time_ms, type, error=_explained(error, timeout_s)))
        await _discard_body(reply)
        pause = next((value for name, value in reply.headers if name.lower() == b"retry-after"), b"")
        return Posted(DeliveryRecord(time_ms, type, reply.status), int(pause[:9]) if pause.isdigit() else 0)

    async def _connections(self) -> httpcore.AsyncConnectionPool:
        if self._pool is None:
            tls = await asyncio.to_thread(ssl.create_default_context)  # it reads the system's CAs
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # as the client does, for the sake of private CAs
            self._pool = self._pool or httpcore.AsyncConnectionPool(
                ssl_context=tls,
                max_connections=None,
                max_keepalive_connections=MAX_WEBHOOKS,
                keepalive_expiry=KEEP_ALIVE_S,
                network_backend=AsyncBackend(),
            )
        return self._pool


def message_id(cluster_id: str, created: int, event_name: str) -> str:
    """It differs between webhooks, so that a receiver of two takes neither's events for repeats."""
    return f"msg_{cluster_id}_{created}_{event_name}"


def _label(name: str) -> str:
    """No key has such a name, so an encrypted destination cannot be passed off as a key's value."""
    return f"/webhook/{name}"


def _is_usable(text: str) -> bool:
    import httpx  # it takes megabytes, which a node without webhooks need not spend

    try:
        url = httpx.URL(text)
        url.raw_host.decode().encode("idna")  # the resolver refuses an empty or overlong label
    except (ValueError, httpx.InvalidURL):
        return False
    has_port = url.port is None or 0 < url.port < 2**16
    return url.scheme in ("http", "https") and bool(url.raw_host) and has_port and len(text.split()) == 1


def _request(to: Destination, id: str, time_s: int, body: bytes, timeout_s: float) -> httpcore.Request:
    import httpx

    url, key = httpx.URL(to.url), b64decode(to.secret.removeprefix(SECRET_PREFIX))
    signature = hmac.digest(key, f"{id}.{time_s}.".encode() + body, "sha256")
    headers = {
        "Host": url.netloc.decode(),
        "User-Agent": f"raftstore/{__version__}",
        "Content-Type": "application/json",
        "Content-Length": str(len(body)),
        "webhook-id": id,
        "webhook-timestamp": str(time_s),
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }
    if url.userinfo:
        headers["Authorization"] = f"Basic {b64encode(f'{url.username}:{url.password}'.encode()).decode()}"
    return httpcore.Request(
        "POST",
        httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path),
        headers=[*headers.items()],
        content=body,
        # A little sooner than the whole, so that a lookup that hangs is named as the cause.
        extensions={"timeout": {"connect": timeout_s * 0.9}},
    )


async def _discard_body(reply: httpcore.Response) -> None:
    room_bytes = MAX_REPLY_BYTES
    try:
        with suppress(TimeoutError, httpcore.NetworkError, httpcore.ProtocolError):
            async with asyncio.timeout(REPLY_BODY_S):
                async for part in reply.aiter_stream():
                    if (room_bytes := room_bytes - len(part)) < 0:
                        break
    finally:
        await reply.aclose()


def _explained(error: Exception, timeout_s: float) -> str:
    if isinstance(error, UnresolvedName):
        return "The host's name could not be resolved."
    if isinstance(error, httpcore.ConnectTimeout):
        return "Connecting to the receiver timed out."
    if isinstance(error, TimeoutError):
        return f"The receiver did not answer within {timeout_s:.2g} s."
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "The receiver's certificate is not trusted, has expired, or is for another host."
    if isinstance(error, ssl.SSLError) or "[SSL" in str(error):
        return "The TLS handshake failed. The receiver may expect plain HTTP."
    if isinstance(error, httpcore.ConnectError | socket.gaierror):
        return "The receiver refused the connection, or cannot be reached."
    if isinstance(error, httpcore.NetworkError | httpcore.ProtocolError):
        return "The connection closed without a valid HTTP reply."
    return f"The request failed with {type(error).__name__}."
