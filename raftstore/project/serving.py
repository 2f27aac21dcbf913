"""Makes this Django project the web side of one node."""

from collections.abc import Callable, Iterable
from typing import Any

from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.urls import get_resolver

from raftstore.node.node import Node


def make_django(node: Node, *, has_admin: bool = True) -> Callable[[Any, Any], Iterable[bytes]]:
    addresses, cluster_id = node.identity.addresses, node.state.summary.cluster_id
    # Cookies ignore ports, so each cluster on a host has names of its own.
    settings.SESSION_COOKIE_NAME = f"raftstore_session_{cluster_id}"
    settings.CSRF_COOKIE_NAME = f"raftstore_csrf_{cluster_id}"
    is_https = bool(addresses.tls_cert or addresses.behind_proxy)
    settings.SESSION_COOKIE_SECURE = settings.CSRF_COOKIE_SECURE = is_https
    # Without a certificate the node has no HTTPS address of its own to redirect to.
    settings.SECURE_SSL_REDIRECT = bool(addresses.tls_cert)
    if addresses.behind_proxy:
        settings.SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    settings.NODE_HAS_ADMIN = has_admin
    handler = WSGIHandler()
    # Imported now, while no Raft thread can be kept waiting by it.
    get_resolver().url_patterns  # noqa: B018

    def django(environ: Any, start_response: Any) -> Iterable[bytes]:
        # For each request, so that a rotation of the secret ends every session at once.
        settings.SECRET_KEY = node.keychain.current.signing_key
        return handler(environ, start_response)

    return django
