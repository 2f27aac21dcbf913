"""Tells the cluster when one of this project's people loses a permission or changes their name.

The cluster knows only the project's token, so it cannot find that out by itself. A thread tells it, so that
a save neither waits for the cluster nor fails with it.
"""

import logging
import threading
import traceback
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.contrib.admin.models import LogEntry
from django.contrib.auth import get_user_model
from django.db import connections, transaction
from django.db.models.signals import m2m_changed, post_delete, post_init, post_save, pre_save

from raftstore.config.options import is_offline
from raftstore.model.errors import Invalid, OutcomeUnknown, StoreError, Unavailable

log = logging.getLogger("raftstore.admin")
# A loss cannot be undone, and code often clears a user's groups just before it adds them again.
SETTLE_S = 1
RETRY_S = 30

_timer: threading.Timer | None = None


def connect_signals() -> None:
    users, groups = get_user_model(), apps.get_model("auth", "Group")
    for model in apps.get_models():  # a proxy model sends signals as itself
        if issubclass(model, users):
            post_init.connect(_on_user_loaded, model)
            pre_save.connect(_on_user_saving, model)
        if issubclass(model, (users, groups)):
            post_save.connect(_on_changed, model)
            post_delete.connect(_on_changed, model)
    post_save.connect(_on_admin_action, LogEntry)
    for model, name in ((users, "groups"), (users, "user_permissions"), (groups, "permissions")):
        # Joining a group can take permissions away too, through RAFTSTORE_GROUP_PREFIXES.
        if relation := getattr(model, name, None):
            m2m_changed.connect(_on_changed, relation.through)


def _may_tell() -> bool:
    """Not in tests, and not in migrations, where permissions may be half made."""
    with suppress(Invalid):
        modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
        return not is_offline() and "django.core.management.commands.migrate" not in modules
    return False


def _matters(instance: Any, created: bool = False, update_fields: Any = None, **_: Any) -> bool:
    """Customers and logins are far too many to cost a request each."""
    if created or update_fields == {"last_login"}:
        return False
    is_customer = isinstance(instance, get_user_model()) and not getattr(instance, "is_staff", False)
    was_staff = hasattr(instance, "_raftstore_was_staff") or "is_staff" in (update_fields or ())
    return (was_staff or not is_customer) and _may_tell()


def _on_user_loaded(instance: Any, **_: Any) -> None:
    if vars(instance).get("is_staff"):  # the attribute would cost a query if it is deferred
        instance._raftstore_was_staff = True


def _on_user_saving(sender: Any, instance: Any, using: str, **signal: Any) -> None:
    if instance.pk is not None and _matters(instance, **signal):
        stored = sender._base_manager.using(using).filter(pk=instance.pk)
        name = stored.values_list(sender.USERNAME_FIELD, flat=True).first()
        if name and name != instance.get_username():
            instance._raftstore_former_names = {str(instance.pk): str(name)}


def _on_changed(instance: Any, using: str, **signal: Any) -> None:
    if _matters(instance, **signal):
        names = vars(instance).pop("_raftstore_former_names", {})
        transaction.on_commit(lambda: _recheck_soon(names), using, robust=True)


def _on_admin_action(instance: LogEntry, using: str, **_: Any) -> None:
    """It catches the user who has just stopped being staff, also where `is_staff` is no field."""
    if not (instance.is_change() and _may_tell() and instance.content_type):
        return
    if issubclass(instance.content_type.model_class() or object, get_user_model()):
        transaction.on_commit(lambda: _recheck_soon({}), using, robust=True)


def _recheck_soon(former_names: dict[str, str]) -> None:
    """Its thread is no daemon, so a script waits for it before it exits."""
    global _timer
    timer = threading.Timer(SETTLE_S, _recheck, [former_names])
    timer.daemon = False
    if _timer:
        _timer.cancel()
    if not former_names:  # no later recheck could stand in for one that has these
        _timer = timer
    timer.start()


def _recheck(former_names: dict[str, str]) -> None:
    """It keeps trying during an outage, but no process waits for that. The next approval checks again too."""
    from cluster_admin.backends import HostBackend  # it loads the client, which most processes never need

    try:
        HostBackend().recheck_people(former_names)
    except StoreError as error:
        log.warning("Could not tell the configuration store about changed permissions. %s", error.detail)
        if isinstance(error, Unavailable | OutcomeUnknown):
            retry = threading.Timer(RETRY_S, _recheck, [former_names])
            retry.daemon = True
            retry.start()
    finally:
        connections.close_all()
