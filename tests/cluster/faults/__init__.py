"""Faults for a node's process, put in from outside: Python imports `sitecustomize` from here as it starts."""

from pathlib import Path


def environment(**faults):
    """For faults that last as long as the process, such as `fsync_ms=2`."""
    named = {f"FAULT_{name.upper()}": str(value) for name, value in faults.items()}
    return {"PYTHONPATH": str(Path(__file__).parent), **named}
