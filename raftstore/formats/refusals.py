"""Why a file is refused, and where. No message quotes a value, since it may be a secret.

Messages suit both the commands and the admin. The fact `option` names the option that is the way out, if any.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from raftstore.model.errors import Invalid, StoreError
from raftstore.model.limits import MAX_KEY_BYTES, MAX_NESTING, MAX_NUMBER_DIGITS
from raftstore.model.wording import some_of

# The segments of the longest key, and then the deepest value.
MAX_FILE_NESTING = MAX_KEY_BYTES // 2 + MAX_NESTING
MAX_KEYS_NAMED = 20


@contextmanager
def naming_file(name: str) -> Iterator[None]:
    """Puts the file, and the line if it is known, before an error."""
    try:
        yield
    except StoreError as error:
        where = f"{name}, line {line}" if (line := error.facts.get("line")) else name
        raise type(error)(f"{where}: {error.detail}", **error.facts) from None


@contextmanager
def naming_key(key: str) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        facts = error.facts | {"key": key}
        where = f", at line {line} of its value" if (line := facts.pop("line", None)) else ""
        raise type(error)(f"For the key {key!r}{where}: {error.detail}", **facts) from None


def listed(keys: list[str]) -> str:
    return some_of([repr(key) for key in keys], MAX_KEYS_NAMED)


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def not_valid(syntax: str, cause: str, text: str, line: int) -> Invalid:
    """Also names what pasting leaves behind, which a parser reports as something else."""
    source = text.split("\n", line)[:line][-1]
    if source.startswith("```"):
        cause = "a Markdown fence (```) is left in it"
    elif "\xa0" in source:
        cause += "; the line holds a no-break space, which does not count as a space"
    return Invalid(f"This is not valid {syntax}: {cause}.", line=line)


def named_twice(name: str, line: int | None = None) -> Invalid:
    return Invalid(f"The name {name[:200]!r} is given twice. Keep one of them.", line=line)


def too_deep(line: int | None = None) -> Invalid:
    return Invalid(
        f"The file is nested too deeply. A value can have at most {MAX_NESTING} levels.", line=line
    )


def too_many_digits(line: int | None = None) -> Invalid:
    return Invalid(f"A number has more than {MAX_NUMBER_DIGITS:,} digits. Put it in quotes.", line=line)
