"""A webhook's receiver on loopback, which keeps what it gets and answers as a test tells it to."""

import json
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook

from tests.cluster.harness import wait_until

HANG, DROP = "hang", "drop"


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int | str


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(OSError):  # the sender was killed, or gave up
            super().handle()

    def do_POST(self):
        receiver, length = self.server, int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:
            return
        status = receiver.status(body) if callable(receiver.status) else receiver.status
        receiver.requests.append(Request(self.path, dict(self.headers), body, status))
        if status == HANG:
            receiver.closing.wait()
        if status in (HANG, DROP):
            self.close_connection = True
            return
        self.send_response(status)
        for name, value in ({"Content-Length": "0"} | receiver.reply_headers).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """`status` may be a function of the body. Set `secret` to that of the webhook."""

    def __init__(self, status=204, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.status, self.reply_headers, self.secret, self.requests = status, {}, None, []
        self.path = f"/hook/{uuid.uuid4().hex}"
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}{self.path}"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def events(self):
        """What it has accepted, verified and without repeats, in the order of first arrival."""
        found = {}
        for request in self.requests[:]:
            if request.status in (200, 204):
                found.setdefault(request.headers["webhook-id"], request)
        if self.secret is None:
            return [json.loads(request.body) for request in found.values()]
        return [Webhook(self.secret).verify(request.body, request.headers) for request in found.values()]

    def take(self, count):
        return wait_until(lambda: len(events := self.events) >= count and events, f"{count} events")
