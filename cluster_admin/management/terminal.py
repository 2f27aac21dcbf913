"""Keeps users' text from acting on a terminal."""

from rich.text import Text


def printable(text: str) -> str:
    """Control characters, line ends among them, become visible escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def plain(text: str, style: str = "") -> Text:
    """For rich, which would read a string's brackets as markup."""
    return Text(printable(text), style)
