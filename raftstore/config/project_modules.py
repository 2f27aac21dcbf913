"""Imports the modules in which a project declares its settings. The mirror can use it, unlike `discovery`."""

from functools import cache
from importlib import import_module

from django.conf import settings
from django.utils.module_loading import autodiscover_modules

CONSTANCE_MODULE = "raftstore.config.constance"


def uses_constance() -> bool:
    return getattr(settings, "CONSTANCE_BACKEND", "").startswith(CONSTANCE_MODULE)


def import_declarations() -> None:
    autodiscover_modules("config")
    if uses_constance():
        import_module(CONSTANCE_MODULE).declare_all()


@cache
def import_declarations_once(*installed_apps: str) -> None:
    """For code that runs in every request, since a search for modules reads the disk."""
    import_declarations()
