"""The `RAFTSTORE_*` options. The environment wins over Django's settings."""

import os
from typing import Any

from django.conf import ENVIRONMENT_VARIABLE, settings


def option(name: str) -> Any:
    """None if it is unset or empty."""
    return os.environ.get(name) or _setting(name) or None


def defaults_apply() -> bool:
    """Whether a read may fall to its declared default where there is neither cluster nor cache."""
    if (given := option("RAFTSTORE_DEFAULTS")) is not None:
        return str(given).strip().lower() in ("1", "true", "yes", "on")
    return bool(_setting("DEBUG")) and not option("RAFTSTORE_URL")


def _setting(name: str) -> Any:
    has_settings = settings.configured or ENVIRONMENT_VARIABLE in os.environ
    return getattr(settings, name, None) if has_settings else None
