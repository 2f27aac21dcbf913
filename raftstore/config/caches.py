"""Keeps a part of a template that depended on the person out of the `{% cache %}` tag's cache."""

from copy import copy
from functools import cache
from typing import Any

from raftstore.config.mirror.memory import current_pin
from raftstore.config.privacy import personal_reads


class _PersonalFragment(Exception):
    """Carries the rendered text past the tag's code that would store it."""


class _WatchedNodes:
    def __init__(self, nodes: Any) -> None:
        self._nodes = nodes

    def render(self, context: Any) -> Any:
        before = personal_reads(request := current_pin.get().request)
        text = self._nodes.render(context)
        if personal_reads(request) > before:
            raise _PersonalFragment(text)
        return text


@cache
def guard_fragment_cache() -> None:
    """Django offers no hook between rendering a fragment and storing it."""
    from django.templatetags.cache import CacheNode

    render_and_store = CacheNode.render

    def render(node: Any, context: Any) -> Any:
        watched = copy(node)
        watched.nodelist = _WatchedNodes(node.nodelist)
        try:
            return render_and_store(watched, context)
        except _PersonalFragment as fragment:
            return fragment.args[0]

    CacheNode.render = render  # type: ignore[method-assign, assignment]
