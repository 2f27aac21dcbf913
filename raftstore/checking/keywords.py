"""Our own keywords, in the form that the validator takes."""

from typing import Any

from raftstore.model.scalars import FORMAT, Scalar


class _FormatKeyword:
    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self._scalar = Scalar(parent_schema)

    def validate(self, instance: Any) -> None:
        self._scalar.read(instance)


KEYWORDS: dict[str, Any] = {FORMAT: _FormatKeyword}
