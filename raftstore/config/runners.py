"""Tells whether this process runs tests, before any plugin or test runner could say so.

It looks at what is being executed. Imported modules and environment variables would mislead: production code
may import pytest, and a server that a test starts inherits its variables.
"""

import sys
import traceback
from pathlib import PurePath
from types import FrameType

_RUNNERS = {"_pytest.config", "_pytest.main", "django.core.management.commands.test", "django.test.runner"}
_DJANGO_SCRIPTS = {"manage", "django-admin"}
_was_seen = False


def is_test_run() -> bool:
    """Once true it stays so, since a greenlet or an exit handler does not see the runner's stack."""
    global _was_seen
    _was_seen = _was_seen or _is_named_on_command_line() or _is_on_a_stack()
    return _was_seen


def _is_named_on_command_line() -> bool:
    return sys.argv[1:2] == ["test"] and PurePath(sys.argv[0]).stem in _DJANGO_SCRIPTS


def _is_on_a_stack() -> bool:
    stacks = sys._current_frames().values()
    return any(_runs_tests(frame) for top in stacks for frame, _ in traceback.walk_stack(top))


def _runs_tests(frame: FrameType) -> bool:
    module, function = frame.f_globals.get("__name__"), frame.f_code.co_qualname
    # Django imports the settings and the apps before it loads the command.
    if (module, function) == ("django.core.management", "ManagementUtility.execute"):
        return list(frame.f_locals["self"].argv[1:2]) == ["test"]
    return module in _RUNNERS and function != "<module>"


is_test_run()
