"""Follows the effective values of a whole prefix, for a program that declares none.

To the mirror's feed they are the value of one field. So they have its cache, and its care over clusters.
"""

import time
from collections.abc import Collection

import msgspec

from raftstore.client import Unavailable
from raftstore.config.connection import find_cluster
from raftstore.config.fields import Field, Spec
from raftstore.config.mirror.feed import Feed
from raftstore.config.mirror.loading import LoadedValues, position_of
from raftstore.config.worker import worker
from raftstore.formats.variables import Variables
from raftstore.model.api.base import Consistency
from raftstore.model.api.watches import Event
from raftstore.model.keys import check_prefix
from raftstore.model.requests import WhoAmI
from raftstore.store.interface import Store

# Publishing another default makes no revision, so no watch tells of it.
RELOAD_S = 10


class EffectiveFeed(Feed):
    """It takes over this process's mirror. A change sends `config_changed`, with this class as the sender."""

    def __init__(self, prefix: str, url: str | None, *, watches: bool) -> None:
        self._prefix, self._reload_at = check_prefix(prefix), 0.0
        self.locate = lambda: find_cluster(url, is_command=True)
        self._field = Field(EffectiveFeed, self._prefix, "all", dict[str, str | None], Spec())
        self._field.key = f"{self._prefix}/"  # in the cache, where no real key ends in a slash
        super().__init__([self._field], watches=watches)
        worker.reset()
        self.start()
        worker.settle(self)

    def variables(self, allowed: Collection[str]) -> Variables:
        if (parsed := self._field.stored) is None:
            raise Unavailable(f"{self.error} There are also no cached values to start with.")
        return Variables(self._prefix, self._field.unpack(parsed), allowed)

    def close(self) -> None:
        self.saver.save()
        self.stopped.set()

    def load(
        self, store: Store, fields: Collection[Field], *, consistency: Consistency = "linearizable"
    ) -> LoadedValues:
        confirmed_at = None if consistency == "local" else time.monotonic()
        me = store.call(WhoAmI(consistency=consistency))
        page = store.list(self._prefix, consistency=consistency, effective=True)
        values = {item.key: bytes(item.raw).decode() if item.raw else None for item in page.items}
        parsed = self._field.parse(msgspec.json.encode(values), is_secret=True)
        self._listed, self._reload_at = page.revision, time.monotonic() + RELOAD_S
        return LoadedValues(position_of(me, page.revision), {self._field: parsed}, confirmed_at, me.rights)

    def apply(self, event: Event, confirmed_at: float | None) -> None:
        if (event.changes and event.revision > self._listed) or time.monotonic() >= self._reload_at:
            assert self._client
            self._load(self._client)
        super().apply(event, confirmed_at)
