"""The one object through which other threads use the Raft thread: propose, read, watch, and see its view.

Requests cross to the Raft thread, and answers back, in batches: waking a thread costs more than a write.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry
from sqlite_utils import Database

from raftstore.model.api.cluster import BackupStatus
from raftstore.model.clock import monotonic_ms, new_deadline_ms
from raftstore.model.errors import TooLarge, Unavailable, UpgradePending
from raftstore.node.backups.location import Location
from raftstore.node.driver.host import Answer
from raftstore.node.driver.locks import Acquire
from raftstore.node.driver.reads import WaitingRead
from raftstore.node.driver.writes import PendingWrite
from raftstore.node.lifecycle import replacing
from raftstore.node.limits.budgets import Budgets
from raftstore.node.peers.links import Link
from raftstore.node.peers.wire import MAX_COMMAND_BYTES, Ask, Farewell, Reply
from raftstore.node.secrets.keychain import Keychain
from raftstore.node.secrets.vault import Vault
from raftstore.node.thread import NodeView, RaftThread
from raftstore.node.tuning import Tuning
from raftstore.node.watches.hub import WatchHub
from raftstore.raft.membership import Member, NodeId
from raftstore.state.actions import Action
from raftstore.state.commands import Command
from raftstore.state.documents import CLUSTER, Row
from raftstore.state.locks import TakeLock
from raftstore.state.state import State
from raftstore.state.versions import encode_command
from raftstore.storage import database
from raftstore.storage.directory import DataDirectory

T = TypeVar("T")
# Is given a result or an exception, once, on the server's loop. It must not raise.
Callback = Callable[[Any], None]
Work = PendingWrite | WaitingRead | Acquire
HAND_OVER_TIMEOUT_S = 2
# Under load, requests gather for this many more passes of the loop. A lone client's request leaves at once.
GATHER_PASSES = 5


def awaitable(start: Callable[[Callback], None]) -> "asyncio.Future[Any]":
    """The result of something that answers by a callback."""
    future = asyncio.get_running_loop().create_future()

    def settle(result: Any) -> None:
        if not future.done():
            (future.set_exception if isinstance(result, Exception) else future.set_result)(result)

    start(settle)
    return future


class Node:
    """Make it, and use it, on the server's loop. Any thread may read `view`, or one name in `state`."""

    def __init__(self, directory: DataDirectory, tuning: Tuning, budgets: Budgets) -> None:
        self.directory, self.identity = directory, directory.identity
        self.loop, self.server_thread_id = asyncio.get_running_loop(), threading.get_ident()
        self.watches, self.budgets = WatchHub(), budgets
        self.stopped = asyncio.Event()
        self.on_question: Callable[[Link, NodeId, Ask | Reply | Farewell], None] = lambda *_: None
        # The scheduler of automatic backups sets it, if there is one.
        self.backup_status: Callable[[], BackupStatus | None] = lambda: None
        self.backup_location: Location | None = None
        self.thread = RaftThread(
            directory,
            tuning,
            after_turn=self._after_turn,
            on_question=lambda *message: self.on_server(self.on_question, *message),
            on_stopped=partial(self.on_server, self._on_stopped),
        )
        self.state: State = self.thread.driver.state
        self.keychain: Keychain = self.thread.keychain
        self.metrics: CollectorRegistry = self.thread.recorder.registry
        self._outgoing: list[Work] = []
        self._was_busy = False
        self._handed_over: deque[list[Work]] = deque()

    @property
    def view(self) -> NodeView:
        return self.thread.view

    @property
    def vault(self) -> Vault:
        return self.keychain.vault(self.state.summary.keyring)

    @property
    def failure(self) -> Exception | None:
        """What stopped the node, unless it was asked to stop."""
        return self.thread.failure

    def encode(self, command: Command) -> bytes:
        """Refuses a command that the log cannot take."""
        try:
            data = encode_command(command, self.state.summary.version)
        except UpgradePending as error:
            names = self.view.holdouts
            waiting = (
                f" The cluster is waiting for {', '.join(names)}." if names else " Try again in a moment."
            )
            raise UpgradePending(error.detail + waiting, nodes=names) from None
        if len(data) > MAX_COMMAND_BYTES:
            raise TooLarge(
                f"One revision can hold at most {MAX_COMMAND_BYTES >> 20} MiB. Split the change into smaller "
                "ones.",
                option="batches",
            )
        return data

    def propose(self, command: Command, deadline_ms: float, done: Callback) -> None:
        """Gives the command's outcome once it is applied here, or `Stale` if it is worth proposing anew."""
        self._submit(PendingWrite(self.encode(command), done, deadline_ms))

    async def commit(self, action: Action) -> Any:
        """Proposes an action of the cluster's own, and waits for its outcome."""
        return await awaitable(partial(self.propose, Command(action, CLUSTER), new_deadline_ms()))

    def acquire(
        self,
        command: Command,
        until_ms: float,
        deadline_ms: float,
        stays: bool,
        closed: "asyncio.Future[None] | None",
        done: Callback,
    ) -> None:
        """Gives the lock's token once it is granted. If `closed` is done first, the request is withdrawn."""

        def hang_up(_: object) -> None:
            self.on_raft(partial(self.thread.driver.locks.hang_up, acquire))

        def answer(outcome: Any) -> None:
            if closed:
                closed.remove_done_callback(hang_up)
            done(outcome)

        assert isinstance(command.action, TakeLock)
        acquire = Acquire(command.action, self.encode(command), answer, until_ms, deadline_ms, stays)
        if closed:
            closed.add_done_callback(hang_up)
        self._submit(acquire)

    def look_up(
        self,
        query: Callable[[State], Any],
        deadline_ms: float,
        linearizable: bool,
        min_revision: int,
        done: Callback,
    ) -> None:
        """Runs the query on the Raft thread."""
        self._submit(WaitingRead(query, done, deadline_ms, linearizable, min_revision))

    def read(
        self, query: Callable[[State], T], deadline_ms: float, linearizable: bool = True
    ) -> Awaitable[T]:
        return awaitable(partial(self.look_up, query, deadline_ms, linearizable, 0))

    async def saved(self, deadline_ms: float | None, *, swept: bool = False) -> None:
        """Waits until the checkpoint holds all that is applied now."""
        is_saved = asyncio.Event()

        def wait() -> None:
            driver = self.thread.driver
            index = driver.state.summary.position.index
            driver.saver.when_saved(index, partial(self.on_server, is_saved.set), swept=swept)

        self.on_raft(wait)
        try:
            await asyncio.wait_for(is_saved.wait(), deadline_ms and (deadline_ms - monotonic_ms()) / 1000)
        except TimeoutError:
            raise Unavailable(
                "This node's history is behind because its disk is slow. Try again, or use another node."
            ) from None

    async def query(self, query: Callable[[Database], T], revision: int, deadline_ms: float) -> T:
        """Runs a query of the history off this loop, once the history holds that applied revision."""
        if self.view.saved_revision < revision:
            await self.saved(deadline_ms)

        def run() -> T:
            with database.reading(self.directory.database) as db:
                return query(db)

        return await asyncio.to_thread(run)

    def predecessor(self, newcomer: Member, state: State) -> Member | None:
        """A query for `read`: the member whose place an empty node may take."""
        return replacing.predecessor(self.thread.driver.raft, newcomer, state)

    def on_raft(self, work: Callable[[], object]) -> None:
        """Does the work on the Raft thread, followed by a turn."""

        def run() -> None:
            work()
            self.thread.wake()

        self.thread.loop.call_soon_threadsafe(run)

    def on_server(self, callback: Callable[..., object], *args: Any) -> None:
        self.loop.call_soon_threadsafe(callback, *args)

    def start(self) -> None:
        self.thread.start()

    async def step_aside(self) -> None:
        """Before a planned stop: stands in no more elections, and hands over if it leads."""
        deadline_ms = monotonic_ms() + HAND_OVER_TIMEOUT_S * 1000
        with suppress(Unavailable):
            must_wait = await self.read(lambda _: self.thread.step_aside(has_led=False), deadline_ms, False)
            while must_wait and monotonic_ms() < deadline_ms:
                await asyncio.sleep(0.01)
                must_wait = await self.read(
                    lambda _: self.thread.step_aside(has_led=True), deadline_ms, False
                )

    def fail(self, failure: Exception) -> None:
        self.on_raft(partial(self.thread.stop, failure))

    async def stop(self) -> None:
        self.thread.loop.call_soon_threadsafe(self.thread.stop)
        await self.stopped.wait()

    def _submit(self, work: Work) -> None:
        if not self._outgoing:
            self.loop.call_soon(self._flush, GATHER_PASSES)
        self._outgoing.append(work)

    def _flush(self, passes_left: int) -> None:
        is_busy = len(self._outgoing) > 1
        if passes_left and (is_busy or self._was_busy):
            self.loop.call_soon(self._flush, passes_left - 1)
            return
        self._was_busy = is_busy
        self._handed_over.append(self._outgoing)
        self._outgoing = []
        if self.stopped.is_set():
            self._on_stopped()
        else:
            self.thread.loop.call_soon_threadsafe(self._take)

    def _take(self) -> None:
        if self.thread.stopping.is_set():
            return
        driver, now_ms = self.thread.driver, monotonic_ms()
        for work in self._handed_over.popleft():
            if isinstance(work, PendingWrite):
                driver.writes.add(work, now_ms)
            elif isinstance(work, WaitingRead):
                driver.reads.add(work)
            else:
                driver.locks.add(work, now_ms)
        self.thread.turn()

    def _after_turn(self) -> None:
        driver = self.thread.driver
        if driver.state is not self.state:
            self.state = driver.state
            self.thread.recorder.on_snapshot(driver.state.summary.revision, driver.state.summary.members)
        driver.has_watchers = bool(self.watches.groups)
        changes = driver.changes if driver.has_watchers else []
        if driver.answers or changes:
            self.on_server(self._answer, driver.answers[:], changes[:])
        driver.answers.clear()
        driver.changes.clear()

    def _answer(self, answers: list[Answer], changes: list[Row]) -> None:
        if changes:
            self.watches.publish(changes)
        for done, result in answers:
            done(result)

    def _on_stopped(self) -> None:
        """The driver has answered all that it took. What is left never reached it."""
        self.stopped.set()
        self.watches.close()
        while self._handed_over:
            for work in self._handed_over.popleft():
                work.ticket(Unavailable("The node is stopping."))
