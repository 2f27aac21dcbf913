"""Phrases that messages, pages and commands share."""


def counted(count: int, noun: str, plural: str = "") -> str:
    """Such as "1 key" and "1,200 keys"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def joined(*sentences: str | None) -> str | None:
    """Those that there are as one text, or None."""
    return " ".join(filter(None, sentences)) or None


def some_of(names: list[str], most: int) -> str:
    """Such as "a, b, and 3 more"."""
    more = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return ", ".join(names[:most] + more)
