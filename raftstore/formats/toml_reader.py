"""TOML as a tree. Its dates and times stay objects, which become ISO text with the rest of a value."""

import re
import tomllib
from typing import Any

from msgspec import Raw

from raftstore.formats.json_text import MAX_FILE_NESTING, named_twice, number, too_deep
from raftstore.model.errors import Invalid
from raftstore.model.limits import MAX_NUMBER_DIGITS

_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_NAME = re.compile(rf"[ \t\[]*+((?:{_PART}\.)*+{_PART})[=\]]")
# tomllib takes time and memory by the square of the number of dots in a name.
_TOO_MANY_DOTS = re.compile(rf"(?:^|[\[{{,])(?:{_PART}\.){{{MAX_FILE_NESTING}}}", re.MULTILINE)


def parse_toml(text: str) -> dict[str, Any]:
    if found := _TOO_MANY_DOTS.search(text):
        raise too_deep(text.count("\n", 0, found.start()) + 1)
    try:
        return tomllib.loads(text, parse_float=_float)
    except tomllib.TOMLDecodeError as error:
        raise _explained(str(error), text.split("\n")) from None
    except ValueError:
        raise Invalid(f"The file holds a number of more than {MAX_NUMBER_DIGITS:,} digits.") from None


def _float(text: str) -> Raw | float:
    return float(text) if text.endswith(("inf", "nan")) else number(text.replace("_", ""))


def _explained(message: str, lines: list[str]) -> Invalid:
    cause, _, place = message.rpartition(" (at ")
    line = int(found[1]) if (found := re.match(r"line (\d+)", place)) else len(lines)
    if cause == "Cannot overwrite a value" and (name := _NAME.match(lines[line - 1])):
        return named_twice(name[1].strip(), line)
    return Invalid(f"This is not valid TOML. {cause}.", line=line)
