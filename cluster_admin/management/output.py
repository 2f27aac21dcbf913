"""What a subcommand prints. Every piece of text passes through here, and is made harmless to a terminal.

Rows are written as they come, where a table of rich's would first hold and measure them all.
"""

import os
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

import msgspec
from django.core.management.base import OutputWrapper
from rich.cells import cell_len
from rich.style import Style

from cluster_admin.management.terminal import printable
from raftstore.formats.json_text import visible_json

# Text with a style of rich's, such as "bold red".
Styled = tuple[str, str]
Part = str | Styled
ROWS_MEASURED = 1000
MAX_COLUMN_CELLS = 48


class Output:
    def __init__(self, stdout: OutputWrapper, stderr: OutputWrapper, options: dict[str, Any]) -> None:
        self._stdout, self._stderr = stdout, stderr
        self.is_json: bool = options["json"]
        is_wanted = not (
            options["no_color"] or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        )
        self.is_terminal = stdout.isatty()
        self._has_color = options["force_color"] or (is_wanted and self.is_terminal)

    def line(self, *parts: Part) -> None:
        self.exactly("".join(map(self._painted, parts)) + "\n")

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Part]], *, empty: str) -> None:
        """The first rows set the widths. A longer cell pushes its row out, and is never cut."""
        rows = iter(rows)
        if not (first := list(islice(rows, ROWS_MEASURED))):
            return self.note(empty)
        first.insert(0, [(title, "bold") for title in header])
        widths = [min(max(map(_width, column)), MAX_COLUMN_CELLS) for column in zip(*first, strict=True)]
        for row in chain(first, rows):
            cells = (self._painted(c) + " " * (w - _width(c)) for c, w in zip(row, widths, strict=True))
            self.exactly("  ".join(cells).rstrip(" ") + "\n")
        return None

    def json(self, document: Any) -> None:
        self.exactly(visible_json(msgspec.json.encode(document)) + "\n")

    def result(self, document: Any, *parts: Part) -> None:
        """The document with `--json`, and otherwise the line."""
        if self.is_json:
            self.json(document)
        else:
            self.line(*parts)

    def note(self, text: str) -> None:
        """For the person, on standard error, so that a pipe does not get it."""
        self.flush()
        self._stderr.write(printable(text), style_func=str)

    def exactly(self, text: str) -> None:
        self._stdout.write(text, ending="")

    def flush(self) -> None:
        self._stdout.flush()

    def _painted(self, part: Part) -> str:
        if isinstance(part, str):
            return printable(part)
        text, style = printable(part[0]), part[1]
        return Style.parse(style).render(text) if self._has_color and style else text


def _width(part: Part) -> int:
    text = printable(part if isinstance(part, str) else part[0])
    return len(text) if text.isascii() else cell_len(text)
