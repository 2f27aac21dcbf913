"""Finds all that a project declares."""

from functools import lru_cache
from typing import Any

from django.apps import apps
from django.conf import settings

from raftstore.config.fields import Field, TargetedField
from raftstore.config.flags import Targeted
from raftstore.config.mirror.memory import memory
from raftstore.config.project_modules import import_declarations, import_declarations_once


def declared_fields() -> list[Field]:
    """Imports each app's `config` module first."""
    import_declarations()
    return list(memory.fields)


def project_fields() -> list[Field]:
    """Empty for the `raftstore` command, which has no project and loads no apps."""
    return declared_fields() if apps.ready else []


def find_targeted(key: str) -> Targeted[Any] | None:
    """The flag or targeted value that the project declares under this key."""
    if key not in memory.by_key:
        import_declarations_once(*settings.INSTALLED_APPS)
    fields = (field for field in memory.by_key.get(key, ()) if isinstance(field, TargetedField))
    return next((getattr(field.owner, field.name) for field in fields), None)


def public_flags() -> dict[str, Targeted[Any]]:
    """The flags and targeted values that browsers may see, by key."""
    import_declarations_once(*settings.INSTALLED_APPS)
    return _public_among(tuple(memory.fields))


@lru_cache(1)
def _public_among(fields: tuple[Field, ...]) -> dict[str, Targeted[Any]]:
    return {field.key: getattr(field.owner, field.name) for field in fields if field.spec.public}
