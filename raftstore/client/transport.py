"""What both shells need of httpcore: the options of a pool, TLS, and its failures as ours."""

import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import httpcore

from raftstore import __version__
from raftstore.client.messages import NoReply, NotSent, Untrusted
from raftstore.client.network import HttpCall
from raftstore.model.errors import Invalid

NOT_CONNECTED = (httpcore.ConnectError, httpcore.ConnectTimeout)
# A connection that the other side closes under a write makes its outcome unknown, so this side goes first.
KEEP_ALIVE_S = 4
MAX_IDLE_CONNECTIONS = 64


class Transport:
    """The part of a `Network` that does not wait."""

    def __init__(self, urls: Sequence[str], token: str, ca_file: str | None) -> None:
        self._urls, self._token, self._ca_file = urls, token, ca_file

    def now(self) -> float:
        return time.monotonic()

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except NOT_CONNECTED as failure:
            cause = str(failure) or "The connection attempt timed out"
            if "CERTIFICATE_VERIFY_FAILED" not in cause:
                raise NotSent(cause) from None
            if self._ca_file:
                raise Untrusted(f"{cause}. It was checked against the CA in {self._ca_file}.") from None
            raise Untrusted(f"{cause}. If you use a private CA, set RAFTSTORE_CA_FILE to its file.") from None
        except httpcore.TimeoutException:
            raise NoReply("The request timed out.") from None
        except (httpcore.NetworkError, httpcore.ProtocolError) as failure:
            raise NoReply(str(failure) or "The connection was lost.") from None

    def _request(self, call: HttpCall) -> httpcore.Request:
        headers = {
            "Host": urlsplit(call.url).netloc,
            "Authorization": f"Bearer {self._token}",
            "User-Agent": f"raftstore/{__version__}",
            **call.headers,
        }
        if call.method != "GET":
            headers |= {"Content-Type": "application/json", "Content-Length": str(len(call.body))}
        timeout = {"connect": call.connect_s, "read": call.wait_s, "write": call.wait_s}
        return httpcore.Request(
            call.method,
            call.url,
            headers=[*headers.items()],
            content=call.body,
            extensions={"timeout": timeout},
        )

    @cached_property
    def _pool_options(self) -> dict[str, Any]:
        return {
            # Loading the system's CAs would cost 20 ms.
            "ssl_context": self._tls()
            if any(url.lower().startswith("https:") for url in self._urls)
            else None,
            "max_connections": None,
            "max_keepalive_connections": MAX_IDLE_CONNECTIONS,
            "keepalive_expiry": KEEP_ALIVE_S,
        }

    def _tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self._ca_file)
        except OSError as error:
            raise Invalid(f"The CA file {self._ca_file} cannot be used: {error}.") from None
        # From Python 3.13 this flag is on, and refuses the CA that a plain `openssl req -x509` makes, for
        # lack of a key usage. Signatures, dates and names are checked without it.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context


def headers_of(response: httpcore.Response) -> dict[str, str]:
    return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers}


def share_s(deadline: float, addresses: int) -> float:
    """The time for the next of a name's addresses, of which so many are left to try."""
    return max((deadline - time.monotonic()) / addresses, 0.05)
