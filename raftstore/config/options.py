"""The `RAFTSTORE_*` options. The environment wins over Django's settings."""

import os
from typing import Any

from django.conf import ENVIRONMENT_VARIABLE, settings


def option(name: str) -> Any:
    """None if it is unset or empty."""
    has_settings = settings.configured or ENVIRONMENT_VARIABLE in os.environ
    return os.environ.get(name) or (getattr(settings, name, None) if has_settings else None) or None
