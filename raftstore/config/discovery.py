"""Finds all that a project declares."""

from importlib import import_module

from django.conf import settings
from django.utils.module_loading import autodiscover_modules

from raftstore.config.fields import Field
from raftstore.config.memory import memory

CONSTANCE_MODULE = "raftstore.config.constance"


def declared_fields() -> list[Field]:
    """Imports each app's `config` module first."""
    autodiscover_modules("config")
    if getattr(settings, "CONSTANCE_BACKEND", "").startswith(CONSTANCE_MODULE):
        import_module(CONSTANCE_MODULE).declare_all()
    return list(memory.fields)
