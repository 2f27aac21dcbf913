from raftstore.config import Config


def declare(prefix, *names):
    """Whole numbers that default to 0."""
    body = dict.fromkeys(names, 0) | {"__annotations__": dict.fromkeys(names, int)}
    return type("Numbers", (Config,), body, prefix=prefix)()
