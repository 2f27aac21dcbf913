"""Keeps users' text from acting on a terminal."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from rich.text import Text


def printable(text: str) -> str:
    """Control characters, line ends among them, become visible escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def plain(text: str, style: str = "") -> Text:
    """For rich, which would read a string's brackets as markup."""
    return Text(printable(text), style)


def command_line(*args: str) -> str:
    """Another of these commands, to be pasted into a shell: run the way that this one was."""
    python = Path(sys.executable)
    if shutil.which("python") == sys.executable:
        python = Path("python")
    elif python.is_relative_to(Path.cwd()):
        python = python.relative_to(Path.cwd())
    script = sys.argv[0]
    if os.path.basename(script) == "manage.py":
        return shlex.join([str(python), script, *args])
    if shutil.which("raftstore") == script:
        return shlex.join(["raftstore", *args])
    return shlex.join([str(python), "-m", "raftstore", *args])
