"""A backend for django-constance. Each of its settings is the key PREFIX/NAME, read through the mirror."""

import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any

from asgiref.sync import sync_to_async
from constance import codecs, config, settings, signals
from constance.backends import Backend
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from msgspec import Meta, Raw

from raftstore.client import Client, Forbidden, Invalid
from raftstore.config.connection import find_cluster
from raftstore.config.fields import Field, Spec
from raftstore.config.memory import log, memory
from raftstore.config.mirror import reader, wait_for
from raftstore.config.options import option
from raftstore.model.keys import check_prefix
from raftstore.model.values import encode_value

PREFIX = check_prefix(option("RAFTSTORE_CONSTANCE_PREFIX") or "constance")
_PLAIN = {kind: kind for kind in (bool, int, float, str, Decimal, date, time, timedelta)}
# Constance allows a time with or without an offset.
_KINDS: dict[Any, Any] = _PLAIN | {datetime: Annotated[datetime, Meta()]}


class RaftstoreBackend(Backend):  # type: ignore[misc]
    def get(self, key: str) -> Any:
        """Never None where there is a default, since constance would then write that."""
        value = _readers[key](None)
        if value is not None and FIELDS[key].kind is Any:
            value = json.loads(json.dumps(value), object_hook=codecs.object_hook)
        return settings.CONFIG[key][0] if value is None else value

    def mget(self, keys: Any) -> dict[str, Any]:
        return {key: self.get(key) for key in keys or () if key in FIELDS}

    def set(self, key: str, value: Any) -> None:
        old_value = self.get(key)
        if value is None and old_value is None:  # constance, writing a default of None at each read
            return
        # To constance, None means the default.
        stored = to_stored(key, settings.CONFIG[key][0] if value is None else value)
        try:
            revision = self._client.put(FIELDS[key].key, stored).revision
        except Forbidden as error:
            raise PermissionDenied(f"{error.detail} Set RAFTSTORE_ADMIN_TOKEN to a token that may.") from None
        try:
            wait_for(revision)
        except TimeoutError as error:
            log.error("%r is written, but this process does not show it yet. %s", FIELDS[key].key, error)
        signals.config_updated.send(sender=config, key=key, old_value=old_value, new_value=value)

    async def aget(self, key: str) -> Any:
        return self.get(key)

    async def amget(self, keys: Any) -> dict[str, Any]:
        return self.mget(keys)

    async def aset(self, key: str, value: Any) -> None:
        await sync_to_async(self.set)(key, value)

    @cached_property
    def _client(self) -> Client:
        try:
            return find_cluster(for_writing=True).connect()
        except Invalid as error:
            raise ImproperlyConfigured(f"A setting cannot be changed. {error.detail}") from None


def to_stored(name: str, value: Any) -> Raw:
    """The JSON for a setting's value. Raises ValueError if it is not of the setting's type."""
    field = FIELDS[name]
    return Raw(field.version_of(_tagged(value) if field.kind is Any else value).raw)


def _tagged(value: Any) -> Raw:
    """Where a form field of the project's own hides the type, constance's codecs record it."""
    return encode_value(Raw(json.dumps(value, cls=codecs.JSONEncoder, ensure_ascii=False)))


def _declare(name: str, default: Any, help: Any, form_field: Any = None) -> Field:
    kind = None if form_field in settings.ADDITIONAL_FIELDS else _KINDS.get(form_field or type(default))
    if kind is None:
        return Field(RaftstoreBackend, PREFIX, name, Any, Spec(None, help=help))
    return Field(RaftstoreBackend, PREFIX, name, kind, Spec(default, help=help))


FIELDS = {name: _declare(name, *options) for name, options in settings.CONFIG.items()}
_readers = {name: reader(field) for name, field in FIELDS.items()}
memory.declare(FIELDS.values())
