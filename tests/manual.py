"""Reads the manual as a Markdown renderer does, so that tests can run its examples and follow its links.

A page is named by its path from `docs/`, such as "api.md" or "../README.md".
"""

import re
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

DOCS = Path(__file__).resolve().parent.parent / "docs"


def read(page):
    return (DOCS / page).read_text()


def fences(page, under=None):
    """The language and content of each fenced block, in order. `under` is the anchor of a section."""
    tokens = _parse(page) if under is None else _section(page, under)
    return [(token.info, token.content) for token in tokens if token.type == "fence"]


def blocks(page, *languages, under=None):
    """The content of the blocks in these languages, or of all."""
    return [text for language, text in fences(page, under) if not languages or language in languages]


def examples(page, *languages, under=None):
    """The same blocks as one program. Finding none is an error, or a test would pass by running nothing."""
    found = blocks(page, *languages, under=under)
    assert found, f"{page} has no such example"
    return "\n".join(found)


def transcript(block):
    """Each line that is typed at a `$` prompt, with the output that is shown for it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


def adapted(text, replacements):
    """In one pass, so that a random port or path that is put in is never taken for a placeholder."""
    placeholders = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(placeholders, lambda found: str(replacements[found[0]]), text)


def links(page):
    """The target of each link and image."""
    spans = (span for token in _parse(page) for span in token.children or ())
    return [s.attrs.get("href") or s.attrs["src"] for s in spans if s.type in ("link_open", "image")]


def anchors(page):
    """For each heading's anchor, as GitHub spells it, the heading's place among the page's tokens."""
    tokens, places = _parse(page), {}
    for place, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(span.content for span in tokens[place + 1].children)
            anchor = stem = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            repeats = 0
            while anchor in places:
                repeats += 1
                anchor = f"{stem}-{repeats}"
            places[anchor] = place
    return places


@cache
def _parse(page):
    return MarkdownIt().enable("table").parse(read(page))


def _section(page, anchor):
    tokens, places = _parse(page), anchors(page)
    start = places[anchor]
    ends = (place for place in places.values() if place > start and tokens[place].tag <= tokens[start].tag)
    return tokens[start : next(ends, None)]
