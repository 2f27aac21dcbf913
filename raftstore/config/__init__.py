"""Typed settings for applications, read from memory. Imports no server code.

A read goes from `declarations` to `memory`. `mirror` starts the `follower`, which keeps that memory current.
"""

from raftstore.config import checks  # noqa: F401
from raftstore.config.declarations import Config, Setting
from raftstore.config.fields import ConfigError
from raftstore.config.flags import Flag, Targeted, flag_evaluated, flag_required
from raftstore.config.locks import lock, once
from raftstore.config.memory import config_changed
from raftstore.config.mirror import Status, status, wait_for
from raftstore.config.pinning import ConfigMiddleware, pinned
from raftstore.config.rule_schemas import Rule, Rules
from raftstore.model.context import Context
from raftstore.model.errors import LockLost

__all__ = [
    "Config",
    "ConfigError",
    "ConfigMiddleware",
    "Context",
    "Flag",
    "LockLost",
    "Rule",
    "Rules",
    "Setting",
    "Status",
    "Targeted",
    "config_changed",
    "flag_evaluated",
    "flag_required",
    "lock",
    "once",
    "pinned",
    "status",
    "wait_for",
]
