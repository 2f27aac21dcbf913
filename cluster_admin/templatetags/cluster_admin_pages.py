"""What the admin's own templates need."""

from datetime import datetime
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html

from cluster_admin.pages import display
from cluster_admin.pages.page_request import page_url
from raftstore.model.keys import prefixes_of

register = template.Library()
register.filter(display.brief)
register.filter(display.indented)


@register.simple_tag(takes_context=True)
def page(context: template.RequestContext, page_name: str, **query: Any) -> str:
    return page_url(context.request, page_name, **query)


@register.filter
def trail(prefix: str) -> list[tuple[str, str]]:
    """Each folder down to the prefix, with its last segment."""
    return [(path, path.rpartition("/")[2]) for path in prefixes_of(prefix) if path][::-1]


@register.filter
def moment(at: datetime) -> str:
    shown = f"{timezone.localtime(at):%Y-%m-%d %H:%M:%S %Z}"
    return format_html('<time datetime="{}">{}</time>', at.isoformat(timespec="seconds"), shown)


@register.filter
def who(signed: Any) -> str:
    return f"{signed.on_behalf_of} via {signed.author}" if signed.on_behalf_of else str(signed.author)


@register.filter
def figure(number: float | None) -> str:
    return "–" if number is None else f"{number:,.0f}"
