"""How long a file takes to become keys."""

import json
from base64 import b64encode

from bench.table import elapsed_ms, number
from raftstore.formats import read_file

SIZES = (20, 10_000, 100_000)


def files(options):
    """Milliseconds to read a file of so many keys, without a cluster: the best of three."""
    yield "format", *(f"{size:,} keys" for size in SIZES)
    for label, write in WRITERS.items():
        yield (
            label,
            *(number(_reading_ms(label.split()[0], write(_folders(size)).encode())) for size in SIZES),
        )


def _reading_ms(format, data):
    return min(elapsed_ms(lambda: read_file(data, name="bench", format=format)) for _ in range(3))


def _folders(size):
    return {f"app{a}": {f"key{b}": f"value {a} {b}" for b in range(10)} for a in range(size // 10)}


def _lines(heading, line):
    return lambda folders: "".join(
        heading.format(folder) + "".join(line.format(folder, *pair) for pair in keys.items())
        for folder, keys in folders.items()
    )


def _consul(folders):
    pairs = ((f"{folder}/{name}", value) for folder, keys in folders.items() for name, value in keys.items())
    return json.dumps([{"key": key, "value": b64encode(value.encode()).decode()} for key, value in pairs])


WRITERS = {
    "json": json.dumps,
    "json with comments": lambda folders: "// Settings\n" + json.dumps(folders),
    "yaml": _lines("{}:\n", "  {1}: {2}\n"),
    "toml": _lines("[{}]\n", '{1} = "{2}"\n'),
    "env": _lines("", "{}_{}='{}'\n"),
    "properties": _lines("", "{}.{}={}\n"),
    "ini": _lines("[{}]\n", "{1} = {2}\n"),
    "consul": _consul,
}
