"""Load on loopback, bounded in time: wrk for HTTP and h2load for gRPC."""

import json
import random
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from msgspec import Raw

from raftstore.model.limits import MAX_KEYS_PER_REVISION
from raftstore.model.requests import Put, Txn

# With its two quotes, a value is 256 bytes.
TEXT = "x" * 254
MARK = "@" * 12


def key(number, folders=100):
    return f"app{number % folders}/key{number}"


def keys(count):
    return [key(number) for number in random.Random(count).sample(range(count), count)]


def fill(store, numbers, text=TEXT, folders=100):
    value = Raw(json.dumps(text).encode())
    for start in range(0, len(numbers), MAX_KEYS_PER_REVISION):
        store.call(
            Txn(
                [
                    Put(key(number, folders), value)
                    for number in numbers[start : start + MAX_KEYS_PER_REVISION]
                ]
            )
        )


class Result(NamedTuple):
    good: int
    shed: int = 0
    full: int = 0
    other: int = 0
    seconds: float = 0
    median_ms: float = 0
    p99_ms: float = 0

    @property
    def rate(self):
        return self.good / self.seconds


class Load:
    """Prepared requests. `start` sends them round and round, and `result` waits for the end."""

    def __init__(self, requests):
        self._file = tempfile.NamedTemporaryFile()  # noqa: SIM115 - lives as long as the load
        encoded = b"\0".join(request.encode() for request in requests)
        self._file.write(encoded)
        self._file.flush()
        self._marks = [MARK] if MARK.encode() in encoded else []

    def start(self, node, clients, seconds, enough=0):
        options = [
            "-t1",
            f"-c{clients}",
            f"-d{seconds}s",
            "--timeout=10s",
            "-s",
            Path(__file__).with_suffix(".lua"),
        ]
        command = ["wrk", *options, node.url, "--", self._file.name, str(enough), *self._marks]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        process.load = self  # keeps the file until wrk has read it
        return process

    def run(self, node, clients, seconds, enough=0):
        return result(self.start(node, clients, seconds, enough))


def result(process):
    return Result(**json.loads(process.communicate()[0].splitlines()[-1]))


def grpc_puts(node, clients, seconds):
    """h2load sends one body, so this writes a single key."""
    name, value = key(0).encode(), f'"{TEXT}"'.encode()
    message = (
        bytes([0x0A, len(name)]) + name + bytes([0x12, len(value) & 0x7F | 0x80, len(value) >> 7]) + value
    )
    with tempfile.NamedTemporaryFile(buffering=0) as body:
        body.write(b"\0" + len(message).to_bytes(4) + message)
        headers = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
        if token := node.cluster.token:
            headers += ["-H", f"token: {token}"]
        command = [
            "h2load",
            f"-c{clients}",
            f"-D{seconds}",
            "-d",
            body.name,
            *headers,
            f"{node.url}/etcdserverpb.KV/Put",
        ]
        shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return Result(int(re.search(r"(\d+) 2xx", shown)[1]), seconds=seconds)
