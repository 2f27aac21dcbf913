"""The node of this process as a `Store`, for Django's threads."""

import asyncio
from typing import ClassVar, cast

from raftstore.model.requests import R, Request
from raftstore.model.store import Store
from raftstore.operations.dispatcher import Dispatcher
from raftstore.operations.principal import Credentials


class LocalStore(Store):
    # Set while this process serves as a node.
    dispatcher: ClassVar[Dispatcher]

    def __init__(self, credentials: Credentials, deadline_ms: float | None = None) -> None:
        self._credentials, self._deadline_ms = credentials, deadline_ms

    def call(self, request: Request[R], *, idempotency_key: str | None = None) -> R:
        work = self.dispatcher.run(request, self._credentials, idempotency_key, self._deadline_ms)
        return cast(R, asyncio.run_coroutine_threadsafe(work, self.dispatcher.node.loop).result())
