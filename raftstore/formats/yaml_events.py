"""YAML text as ruamel.yaml's parser events, mended where the library departs from YAML 1.2."""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

from raftstore.formats.refusals import MAX_FILE_NESTING, not_valid, too_deep
from raftstore.model.errors import Invalid

# Text in YAML 1.2, but line ends to the library, which would fold them into spaces.
_OLD_LINE_ENDS = re.compile("[\x85\u2028\u2029]")
# What the library's errors quote from the file, which may be part of a secret. `'<scalar>'` names a token.
_QUOTED = re.compile(r"""(, but (found|got))? ('(?!<[a-z ]+>'|[:,\]}?-]').*'|".*")""")


def yaml_events(text: str) -> Iterator[Any]:
    if found := _OLD_LINE_ENDS.search(text):
        raise _needs_escape(text, found.start())
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _Scanner
    try:
        yield from yaml.parse(text)
    except MarkedYAMLError as error:
        raise not_valid("YAML", _cause(error), text, error.problem_mark.line + 1) from None
    except ReaderError as error:
        raise _needs_escape(text, error.position) from None
    except (AssertionError, ValueError, OverflowError):  # how the library meets these two
        raise Invalid("This is not valid YAML: a \\U escape or the %YAML version is out of range.") from None


class _Scanner(Scanner):
    """Takes a tab for a space anywhere but in indentation, and stops early at deep brackets."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.reader.peek() == "\t":
            length = self._blanks()
            if self.allow_simple_key and self.reader.peek(length) not in "#\n\0":
                return
            self.reader.forward(length)
            super().scan_to_next_token()

    def scan_plain_spaces(self, indent: Any, start_mark: Any) -> Any:
        if "\t" in (blanks := self.reader.prefix(self._blanks())):
            self.reader.forward(len(blanks))
            if self.reader.peek() != "\n":
                return [blanks]
        return super().scan_plain_spaces(indent, start_mark)

    def fetch_flow_collection_start(self, TokenClass: Any, to_push: str) -> None:
        if self.flow_level > MAX_FILE_NESTING:
            raise too_deep(self.reader.line + 1)
        super().fetch_flow_collection_start(TokenClass, to_push)

    def _blanks(self) -> int:
        length = 0
        while self.reader.peek(length) in " \t":
            length += 1
        return length


def _needs_escape(text: str, position: int) -> Invalid:
    cause = "it holds a control character or a line separator, which needs a \\u escape in double quotes"
    return not_valid("YAML", cause, text, text.count("\n", 0, position) + 1)


def _cause(error: MarkedYAMLError) -> str:
    if "'\\t'" in (problem := error.problem or ""):
        return "a tab stands where it needs spaces"
    cause = f"{_QUOTED.sub('', problem)} at column {error.problem_mark.column + 1}"
    if error.context and error.context_mark:
        cause += f", {error.context} from line {error.context_mark.line + 1}"
    return cause
