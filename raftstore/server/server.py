"""Runs a node: uvicorn on the main thread and Raft beside it, until a signal or a failure."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn

from raftstore.model import requests
from raftstore.model.errors import OutcomeUnknown, Overloaded, StoreError, Unavailable
from raftstore.node.backups.location import Location
from raftstore.node.backups.scheduler import BackupScheduler
from raftstore.node.limits.acceptor import Acceptor
from raftstore.node.limits.budgets import Budgets
from raftstore.node.limits.compaction import keep_compacting
from raftstore.node.limits.quota import Quota
from raftstore.node.node import Node
from raftstore.node.peers.addresses import listen_on
from raftstore.node.tuning import Tuning
from raftstore.node.watches.fanout import Fanout
from raftstore.operations.core.dispatcher import Dispatcher
from raftstore.operations.core.local import LocalStore
from raftstore.operations.core.principal import Credentials
from raftstore.server.asgi import AsgiApp
from raftstore.server.certificate import Certificate
from raftstore.server.connection import IDLE_S, ConnectionLimits, connection_limit
from raftstore.server.fast_lane import FastLaneConnection
from raftstore.storage.directory import DataDirectory
from raftstore.webhooks.sender import keep_sending

logger = logging.getLogger("raftstore")
# One for each slot in `Budgets`, one for backups, and one for other chores.
QUERY_THREADS = 11
TLS_CLOSE_S = 0.25


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, node: Node, listener: socket.socket) -> None:
        super().__init__(config)
        self._node, self._listener, self._limits = node, listener, ConnectionLimits(node.budgets.connections)
        self._signalled = asyncio.Event()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self.on_tick(0)  # sets the date, which even the first reply needs
        await super().startup([])
        self._acceptor = Acceptor(
            self._listener, self._connect, self.config.ssl, has_room=self._limits.has_room
        )

    def _connect(self) -> FastLaneConnection:
        connection = FastLaneConnection(self.config, self.server_state, {})
        connection.limits = self._limits
        return connection

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's own raises the signal again at the end, so a clean stop would look like a kill."""
        for number in (signal.SIGINT, signal.SIGTERM):
            self._node.loop.add_signal_handler(number, self._signalled.set)
        yield

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second. Only the date needs a tick, and once is enough."""
        ends = [asyncio.create_task(event.wait()) for event in (self._signalled, self._node.stopped)]
        while not any(end.done() for end in ends):
            await self.on_tick(0)
            await asyncio.wait(ends, timeout=1, return_when=asyncio.FIRST_COMPLETED)
        for end in ends:
            end.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._node.watches.close()
        await self._node.step_aside()
        self._acceptor.close()
        hanging_up = asyncio.create_task(self._hang_up_on_idle_tls())
        await super().shutdown(sockets)
        hanging_up.cancel()

    async def _hang_up_on_idle_tls(self) -> None:
        """Closing waits for the client to close TLS too, which a connection idle in a pool never does."""
        while self.config.ssl:
            closing = [c.transport for c in self.server_state.connections if c.transport.is_closing()]
            await asyncio.sleep(TLS_CLOSE_S)
            for transport in closing:
                transport.abort()


async def serve(
    directory: DataDirectory,
    tuning: Tuning,
    quota: Quota,
    make_django: Callable[[Node], Any],
    location: Location | None = None,
) -> Exception | None:
    """Returns what stopped the node, unless a signal did."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(QUERY_THREADS, "query"))
    addresses = directory.identity.addresses
    certificate = Certificate(addresses.tls_cert, addresses.tls_key) if addresses.tls_cert else None
    node = Node(directory, tuning, Budgets(connection_limit()))
    fanout = Fanout(node)
    dispatcher = LocalStore.dispatcher = Dispatcher(node, quota)
    config = uvicorn_config(
        AsgiApp(dispatcher, make_django(node)),
        certificate,
        http=FastLaneConnection,
        timeout_keep_alive=IDLE_S,
        timeout_graceful_shutdown=6,
    )
    _tune_interpreter()
    # Only now, so that while the data loads a client is refused at once, and turns to another node.
    listener = listen_on(addresses.listen)
    node.start()
    logger.info("Serving %s, with peers at %s", addresses.url, addresses.peer_listen)
    backups = BackupScheduler(node, dispatcher.peers, quota, location) if location else None
    chores: tuple[Callable[[], Awaitable[None]], ...] = (
        dispatcher.peers.keep_informed,
        dispatcher.peers.keep_measuring,
        fanout.keep_probing,
        fanout.keep_pushing,
        partial(keep_sending, node),
        partial(keep_compacting, node, dispatcher.peers, quota),
        *([backups.keep_backing_up, backups.keep_beating] if backups else []),
        partial(_announce_move, dispatcher),
        *([certificate.keep_current] if certificate else []),
    )
    tasks = [asyncio.create_task(_stop_on_error(node, chore)) for chore in chores]
    try:
        await _Server(config, node, listener).serve()
    finally:
        for task in tasks:
            task.cancel()
        await node.stop()
    return node.failure


def uvicorn_config(app: Any, certificate: Certificate | None, **options: Any) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        ws="none",
        interface="asgi3",
        lifespan="off",
        workers=1,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        **options,
    )
    config.load()
    config.ssl = certificate.context if certificate else None
    return config


def _tune_interpreter() -> None:
    """The Raft thread waits for any thread that runs, and for the garbage collector. Keep both short."""
    sys.setswitchinterval(0.001)
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 20, 50)


async def _stop_on_error(node: Node, chore: Callable[[], Awaitable[None]]) -> None:
    """Measuring fails when the directory is gone, and the node would go on writing to deleted files."""
    try:
        await chore()
    except Exception as error:
        node.fail(error)


async def _announce_move(dispatcher: Dispatcher) -> None:
    identity = dispatcher.node.identity
    move = requests.MoveMember(identity.name, identity.addresses.url, identity.addresses.peer)
    while identity.has_moved:
        try:
            await dispatcher.run(move, Credentials(is_operator=True))
        except (Unavailable, OutcomeUnknown, Overloaded):
            await asyncio.sleep(0.1)
        except StoreError as error:
            logger.error("The cluster refused this node's new addresses: %s", error)
            return
        else:
            await asyncio.to_thread(dispatcher.node.directory.update_identity, has_moved=False)
            return
