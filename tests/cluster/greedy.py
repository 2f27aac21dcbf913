"""Clients that ask a node for too much. The tests run each of them small, and the benchmark at full size.

Each takes a node and a size, works under the prefix `greedy`, and counts what became of its requests.
"""

import asyncio
import json
import socket
import ssl
from collections import Counter
from contextlib import AsyncExitStack, suppress

from raftstore.model.limits import MAX_BODY_BYTES, MAX_KEYS_PER_REVISION
from raftstore.model.requests import CreateToken
from tests.checking.schemas import DOUBLING, EXPRESSION

MEGABYTE = "x" * 1_000_000
CLOSED = "closed"


def request(node, line, body=None, *headers, token=None):
    method, path = line.split()
    body = b"" if body is None else json.dumps(body, separators=(",", ":")).encode()
    length = [f"Content-Length: {len(body)}"] * bool(body)
    credentials = f"Authorization: Bearer {token or node.cluster.token}"
    lines = [f"{method} /api/v1/{path} HTTP/1.1", "Host: node", credentials, *headers, *length, "", ""]
    return "\r\n".join(lines).encode() + body


def puts(values):
    return {"ops": [{"op": "put", "key": f"greedy/{key}", "value": value} for key, value in values.items()]}


class Connections(AsyncExitStack):
    """Closes all that it has opened."""

    def __init__(self, node):
        super().__init__()
        self.node = node

    async def open(self, data=b""):
        reader, writer = await asyncio.open_connection(*self.node.listen.split(":"))
        self.callback(writer.transport.abort)
        self.callback(writer.is_closing)  # a writer that nothing refers to closes itself
        writer.write(data)
        return reader

    async def open_many(self, count, data=b""):
        return [await self.open(data(n) if callable(data) else data) for n in range(count)]

    async def send(self, *args, **options):
        return await status_of(await self.open(request(self.node, *args, **options)))

    async def must(self, *args):
        assert (status := await self.send(*args)) == 200, status

    async def together(self, count, *args):
        return await statuses(await self.open_many(count, request(self.node, *args)))


async def status_of(reader):
    """Reads one reply to its end, or only its head if it is a stream."""
    with suppress(OSError, EOFError):
        head = await reader.readuntil(b"\r\n\r\n")
        _, has_length, rest = head.partition(b"content-length: ")
        left = int(rest.split()[0]) if has_length else 0
        while left:
            left -= len(await reader.read(left) or await reader.readexactly(1))
        return int(head.split()[1])
    return CLOSED


async def statuses(readers, wait_s=60):
    replies = [asyncio.create_task(status_of(reader)) for reader in readers]
    await asyncio.wait(replies, timeout=wait_s)
    return Counter("waiting" if reply.cancel() else reply.result() for reply in replies)


async def recursive_schema(node, count):
    value = 1
    for _ in range(11):
        value = {"op": "and", "args": [value]}
    async with Connections(node) as links:
        await links.must("PUT schemas/greedy/rule", {"schema": EXPRESSION})
        return await links.together(count, "PUT keys/greedy/rule", {"value": value})


async def endless_check(node, count):
    async with Connections(node) as links:
        await links.must("PUT schemas/greedy/endless", {"schema": DOUBLING})
        return await links.together(count, "PUT keys/greedy/endless", {"value": 1})


async def short_headers(node, count):
    async with Connections(node) as links:
        return await statuses(await links.open_many(count, b"GET / HTTP/1.1\r\n" + b"a:b\r\n" * 12_000))


async def long_headers(node, count):
    async with Connections(node) as links:
        return await statuses(await links.open_many(count, b"GET / HTTP/1.1\r\na:" + b"b" * 60_000), 2)


async def pipelines(node, count):
    async with Connections(node) as links:
        return await statuses(
            await links.open_many(count, b"GET /healthz HTTP/1.1\r\nHost: node\r\n\r\n" * 10_000)
        )


async def watchers_of_a_large_change(node, count, *, differ=False):
    """With `differ` no two watch the same prefixes, so they cannot share what is sent."""

    def watch(number):
        return request(node, f"GET watch?prefix=greedy/large&prefix=greedy/{number * differ}")

    async def outcome(reader):
        with suppress(OSError):
            tail = b""
            while data := await reader.read(1 << 20):
                if b"greedy/large/last" in tail + data[:20] or b"greedy/large/last" in data:
                    return "got it"
                tail = data[-20:]
        return CLOSED

    async with Connections(node) as links:
        readers = await links.open_many(count, watch)
        assert await statuses(readers) == {200: count}
        await links.must("POST txn", puts({f"large/{n}": MEGABYTE for n in range(8)} | {"large/last": 0}))
        return Counter(await asyncio.gather(*map(outcome, readers)))


async def large_pages(node, count):
    async with Connections(node) as links:
        await links.must("POST txn", puts({f"page/{n}": MEGABYTE for n in range(8)}))
        return await links.together(count, "GET keys?prefix=greedy/page")


async def long_pages(node, count):
    async with Connections(node) as links:
        await links.must("POST txn", puts({f"long/{n}": n for n in range(MAX_KEYS_PER_REVISION)}))
        return await links.together(count, "GET keys?prefix=greedy/long&limit=10000")


async def unread_values(node, count):
    """The replies are read only after a while."""
    async with Connections(node) as links:
        await links.must("PUT keys/greedy/value", {"value": MEGABYTE})
        readers = await links.open_many(count, request(node, "GET keys/greedy/value") * 8)
        await asyncio.sleep(count / 1000)
        return await statuses(readers)


async def idle_connections(node, count):
    async with Connections(node) as links:
        await links.open_many(count)
        return await _fill_log_segments(links)


async def idle_watchers(node, count):
    async with Connections(node) as links:
        found = await statuses(await links.open_many(count, request(node, "GET watch?prefix=greedy/quiet")))
        assert set(await _fill_log_segments(links)) == {200}
        return found


async def _fill_log_segments(links):
    """The log needs a new descriptor for each of its segments."""
    large = puts({f"log/{n}": MEGABYTE for n in range(2)})
    return Counter([await links.send("POST txn", large) for _ in range(10)])


async def prefix_checks(node, count, keys=100_000):
    """Each of 200 nested prefixes covers all the keys."""
    deep = "/".join("a" * 200)
    async with Connections(node) as links:
        for start in range(0, keys, 1000):
            await links.must("POST txn", puts({f"{deep}/{n}": 0 for n in range(start, start + 1000)}))
        revision = node.client().put("greedy/elsewhere", 0).revision - 1
        checks = [{"prefix": f"greedy/{deep[:end]}", "revision": revision} for end in range(1, 400, 2)]
        return await links.together(count, "POST txn", puts({"elsewhere": 1}) | {"checks": checks})


async def crammed_bodies(node, count):
    """Each is 8 MB of the smallest parts that a transaction can have."""
    body = {"ops": [], "checks": [{"revision": 0}] * 550_000}
    async with Connections(node) as links:
        return await links.together(count, "POST txn", body)


async def crammed_values(node, count):
    async with Connections(node) as links:
        return await links.together(count, "PUT keys/greedy/crammed", {"value": [[]] * 340_000})


async def deep_keys(node, count):
    """Each key has 240 prefixes, of which any might have a schema that makes it secret."""
    deep = "/".join("a" * 240)
    async with Connections(node) as links:
        await links.must("PUT schemas/greedy/secret", {"schema": {"writeOnly": True}})
        body = puts({f"{deep}/{n}": 0 for n in range(MAX_KEYS_PER_REVISION)})
        return await links.together(count, "POST txn", body)


async def wide_deletes(node, count):
    """Each is refused, but only after a walk through as many keys as a revision may hold."""
    async with Connections(node) as links:
        for start in range(0, MAX_KEYS_PER_REVISION + 1, 1000):
            await links.must("POST txn", puts({f"wide/{n}": 0 for n in range(start, start + 1000)}))
        return await links.together(count, "POST txn", {"ops": [{"op": "delete", "prefix": "greedy/wide"}]})


async def monitors(node, count):
    """Half ask for the cluster's activity, and half for the node's metrics."""
    activity = request(node, "GET cluster?activity=true")
    metrics = activity.replace(b"/api/v1/cluster?activity=true", b"/metrics")
    async with Connections(node) as links:
        return await statuses(await links.open_many(count, lambda n: metrics if n % 2 else activity))


async def visitors(node, count):
    """Without credentials, they ask for a page that Django renders."""
    async with Connections(node) as links:
        return await statuses(
            await links.open_many(count, b"GET /admin/login/ HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        )


async def peer_handshakes(node, count, rounds=5):
    """They hold no certificate of the cluster."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent := ssl.MemoryBIO()).do_handshake()
    hello, found = sent.read(), Counter()

    async def knock():
        for _ in range(rounds):
            # Sent at once. Behind all the other connects it could come so late that it counts as stalled.
            (sock := socket.create_connection(tuple(node.peer.split(":")))).sendall(hello)
            reader, writer = await asyncio.open_connection(sock=sock)
            outcome = CLOSED
            with suppress(OSError):
                outcome = "answered" if await reader.read(1) else CLOSED
            found[outcome] += 1
            writer.transport.abort()

    await asyncio.gather(*(knock() for _ in range(count)))
    return found


async def stalled_uploads(node, count):
    """Tokens without rights declare large bodies and send one byte. Counts another caller's large writes."""
    store = node.client()
    tokens = [store.call(CreateToken(f"greedy-{count}-{n}")).token for n in range(3)]

    def upload(number):
        length = f"Content-Length: {MAX_BODY_BYTES}"
        return request(node, "POST txn", None, length, token=tokens[number % 3]) + b"{"

    async with Connections(node) as links:
        await links.open_many(count, upload)
        await links.must("GET me")
        return Counter([await links.send("PUT keys/greedy/upload", {"value": MEGABYTE}) for _ in range(2)])


async def tiny_keys(node, most):
    """Until the quota refuses them."""
    async with Connections(node) as links:
        for start in range(0, most, 1000):
            ops = [{"op": "put", "key": f"{n:x}", "value": 0} for n in range(start, start + 1000)]
            if (status := await links.send("POST txn", {"ops": ops})) != 200:
                return Counter({"keys": start, status: 1})
    return Counter(keys=most)
