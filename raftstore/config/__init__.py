"""Typed settings for applications, read from memory. Imports no server code.

A read goes from `declarations` to `memory`. `mirror` starts the `follower`, which keeps that memory current.
"""

from raftstore.config import checks  # noqa: F401
from raftstore.config.declarations import Config, Setting
from raftstore.config.fields import ConfigError
from raftstore.config.flags import Flag, flag_required
from raftstore.config.memory import config_changed
from raftstore.config.mirror import Status, status, wait_for
from raftstore.config.pinning import ConfigMiddleware, pinned

__all__ = [
    "Config",
    "ConfigError",
    "ConfigMiddleware",
    "Flag",
    "Setting",
    "Status",
    "config_changed",
    "flag_required",
    "pinned",
    "status",
    "wait_for",
]
