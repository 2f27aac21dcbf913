"""Checks that hold in production, also under `python -O`."""


class BrokenInvariant(Exception):
    """Going on could lose data, so the node stops."""


def require(condition: bool, rule: str) -> None:
    if not condition:
        raise BrokenInvariant(rule)
