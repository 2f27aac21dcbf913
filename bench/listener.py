"""An application's process, for `watching`: prints the time at which it has each new value."""

import base64
import json
import os
import time

import httpx

from raftstore.config import Config, config_changed


class Bench(Config, prefix="bench"):
    value: str = ""


def show(value):
    print(time.monotonic(), value)


if __name__ == "__main__" and "WATCH" in os.environ:
    method, path, body, headers = json.loads(os.environ["WATCH"])
    url = os.environ["RAFTSTORE_URL"] + path
    with httpx.stream(method, url, content=body, headers=headers, timeout=60, trust_env=False) as reply:
        for line in reply.iter_lines():
            events = json.loads(line)["result"].get("events")
            show(events and json.loads(base64.b64decode(events[0]["kv"]["value"])))
elif __name__ == "__main__":
    bench = Bench()
    config_changed.connect(lambda **_: show(bench.value), weak=False)
    show(bench.value)
    time.sleep(600)
