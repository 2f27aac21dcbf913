"""Feature flags in templates."""

from typing import Any

from django import template

from raftstore.config.discovery import declared_fields
from raftstore.config.flags import Flag, declared_flag

register = template.Library()


@register.simple_tag(takes_context=True)
def flag(context: template.Context, which: Flag | str, *who: Any) -> bool:
    """`{% flag "shop/new_checkout" as is_on %}`: for the request's user, unless someone else is given."""
    if not isinstance(which, Flag):
        if not declared_flag(which):
            declared_fields()
        if (found := declared_flag(which)) is None:
            raise template.TemplateSyntaxError(f"No Config class declares the flag {which!r}.")
        which = found
    request = getattr(context, "request", None) or context.get("request")
    return which.enabled_for(who[0] if who else request or context.get("user"))
