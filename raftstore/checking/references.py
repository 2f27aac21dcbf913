"""Finds the parts of a schema that a reference or a path names."""

from collections.abc import Iterable, Iterator
from typing import Any


def resolve(schema: Any, reference: object) -> Any:
    """The target of a plain JSON pointer, such as `#/$defs/size`. None for any other kind of reference."""
    if not isinstance(reference, str) or "%" in reference or reference.split("/")[0] != "#":
        return None
    for step in reference.split("/")[1:]:
        schema = _member(schema, step.replace("~1", "/").replace("~0", "~"))
    return schema


def along(schema: Any, path: Iterable[str | int]) -> Iterator[tuple[str, Any]]:
    """Each keyword on an evaluation path, with the subschema that holds it (None if that is not found)."""
    node, steps = schema, iter(path)
    for step in steps:
        if isinstance(step, str):
            yield step, node
        node = _member(node, step)
        if step == "$ref":
            node = resolve(schema, node)
        elif step in ("properties", "patternProperties", "dependentSchemas", "dependencies"):
            node = _member(node, next(steps, ""))


def _member(node: Any, step: str | int) -> Any:
    if isinstance(node, list) and isinstance(step, int) and step < len(node):
        return node[step]
    return node.get(str(step)) if isinstance(node, dict) else None
