"""Lets a page carry what was typed to the next request, which may reach another process, unreadably.

What was typed may be a secret, and no secret belongs in a page's source. Django only signs, and a project
should not need a compiled library for this, so the text is first encrypted with a SHAKE-256 key stream.
"""

import secrets
import zlib
from hashlib import shake_256
from typing import Any

import msgspec
from django.core import signing
from django.utils.crypto import salted_hmac

from raftstore.model.errors import Invalid

_NONCE_BYTES = 24
_SALT = "cluster_admin.sealing"


def seal(content: Any, owner: str) -> str:
    """Only `owner` can have it opened, or any user if that is empty."""
    nonce = secrets.token_bytes(_NONCE_BYTES)
    hidden = _mask(nonce, zlib.compress(msgspec.msgpack.encode((owner, content))))
    return signing.Signer(salt=_SALT).sign(signing.b64_encode(nonce + hidden).decode())


def unseal(sealed: str, user: str) -> Any:
    try:
        data = signing.b64_decode(signing.Signer(salt=_SALT).unsign(sealed).encode())
    except signing.BadSignature:
        raise Invalid(
            "This form can no longer be read, perhaps because the site's secret has changed. Open it again."
        ) from None
    owner, content = msgspec.msgpack.decode(zlib.decompress(_mask(data[:_NONCE_BYTES], data[_NONCE_BYTES:])))
    if owner not in ("", user):
        raise Invalid("Another user filled in this form, so only they can send it. Open it again.")
    return content


def _mask(nonce: bytes, data: bytes) -> bytes:
    key = salted_hmac(f"{_SALT}.key", nonce, algorithm="sha256").digest()
    stream = shake_256(key).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))
