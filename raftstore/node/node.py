"""The node as the server's event loop sees it: propose, read and watch.

Requests cross to the Raft thread, and answers back, in batches: waking a thread costs more than a write.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from sqlite_utils import Database

from raftstore.model.errors import TooLarge, Unavailable
from raftstore.node.driver.driver import Driver
from raftstore.node.driver.host import Answer, Tuning
from raftstore.node.driver.proposals import Proposal
from raftstore.node.driver.reads import WaitingRead
from raftstore.node.peers.links import Link
from raftstore.node.peers.wire import MAX_COMMAND_BYTES, Ask, Farewell, Tell
from raftstore.node.thread import RaftThread, monotonic_ms
from raftstore.node.vault import Vault
from raftstore.node.watches import WatchHub
from raftstore.raft.membership import NodeId
from raftstore.state.commands import Command, encode_command
from raftstore.state.documents import Row
from raftstore.state.state import State
from raftstore.storage import database
from raftstore.storage.directory import DataDirectory

T = TypeVar("T")
HAND_OVER_TIMEOUT_S = 2
# Under load, requests gather for this many more passes of the loop. A lone one leaves at once.
GATHER_PASSES = 2


class Node:
    """Make it, and use it, on the server's loop."""

    def __init__(self, directory: DataDirectory, tuning: Tuning) -> None:
        self.directory, self.identity = directory, directory.identity
        self.loop = asyncio.get_running_loop()
        self.watches = WatchHub()
        self.stopped = asyncio.Event()
        self.on_talk: Callable[[Link, NodeId, Ask | Tell | Farewell], None] = lambda *_: None
        self.thread = RaftThread(
            directory,
            tuning,
            after_turn=self._after_turn,
            on_talk=lambda *talk: self.on_server(self.on_talk, *talk),
            on_stopped=partial(self.on_server, self._on_stopped),
        )
        self.driver: Driver = self.thread.driver
        self.led_at_ms = monotonic_ms()
        self._published_state = self.driver.state
        self._outgoing: list[Proposal | WaitingRead] = []
        self._unanswered: set[asyncio.Future[Any]] = set()

    @property
    def state(self) -> State:
        """Only for single look-ups. Anything more goes through `read`."""
        return self.driver.state

    @property
    def vault(self) -> Vault:
        return self.thread.keychain.vault(self.state.summary.keyring)

    def propose(self, command: Command, deadline_ms: float) -> Awaitable[int]:
        """The command's outcome, once applied here. Raises `Stale` if it is worth proposing anew."""
        data = encode_command(command)
        if len(data) > MAX_COMMAND_BYTES:
            raise TooLarge(
                f"One revision holds at most {MAX_COMMAND_BYTES >> 20} MiB. "
                "Split the change, as --batches does."
            )
        future: asyncio.Future[int] = self.loop.create_future()
        self._submit(Proposal(data, future, monotonic_ms(), deadline_ms))
        return future

    def read(
        self,
        query: Callable[[State], T],
        deadline_ms: float,
        linearizable: bool = True,
        min_revision: int = 0,
    ) -> Awaitable[T]:
        """Runs the query on the Raft thread."""
        future: asyncio.Future[T] = self.loop.create_future()
        self._submit(WaitingRead(query, future, deadline_ms, linearizable, min_revision))
        return future

    async def saved(self, deadline_ms: float | None, *, swept: bool = False) -> None:
        """Waits until the checkpoint holds all that is applied now."""
        is_saved = asyncio.Event()

        def wait() -> None:
            self.driver.saver.when_saved(
                self.state.summary.position.index, partial(self.on_server, is_saved.set), swept=swept
            )

        self.on_raft(wait)
        try:
            await asyncio.wait_for(is_saved.wait(), deadline_ms and (deadline_ms - monotonic_ms()) / 1000)
        except TimeoutError:
            raise Unavailable("This node's history is behind, as its disk is slow.") from None

    async def query(self, query: Callable[[Database], T], revision: int, deadline_ms: float) -> T:
        """Runs a query of the history off this loop, once the history holds that applied revision."""
        if self.driver.saver.saved.revision < revision:
            await self.saved(deadline_ms)

        def run() -> T:
            with database.reading(self.directory.database) as db:
                return query(db)

        return await asyncio.to_thread(run)

    def on_raft(self, work: Callable[[], object]) -> None:
        """Does the work on the Raft thread, followed by a turn."""

        def run() -> None:
            work()
            self.thread.wake()

        self.thread.loop.call_soon_threadsafe(run)

    async def step_aside(self) -> None:
        """Before a planned stop: stands in no more elections, and hands over if it leads."""
        raft = self.driver.raft
        raft.may_stand = False
        deadline_ms, led = monotonic_ms() + HAND_OVER_TIMEOUT_S * 1000, raft.leader == raft.me
        while (
            led
            and raft.leader in (raft.me, None)
            and monotonic_ms() < deadline_ms
            and not self.stopped.is_set()
            and any(map(self.thread.links.is_linked, raft.log.members.voters))
        ):
            if raft.leader and not await self.read(lambda _: raft.hand_over(), deadline_ms, False):
                return
            await asyncio.sleep(0.01)

    async def stop(self) -> None:
        self.thread.loop.call_soon_threadsafe(self.thread.stop)
        await self.stopped.wait()

    def _submit(self, work: Proposal | WaitingRead) -> None:
        if not self._outgoing:
            self.loop.call_soon(self._flush, GATHER_PASSES)
        self._outgoing.append(work)

    def _flush(self, passes_left: int) -> None:
        if passes_left and len(self._outgoing) > 1:
            self.loop.call_soon(self._flush, passes_left - 1)
            return
        batch, self._outgoing = self._outgoing, []
        self._unanswered.update([work.ticket for work in batch])
        if self.stopped.is_set():
            self._on_stopped()
        else:
            self.thread.loop.call_soon_threadsafe(self._take, batch)

    def _take(self, batch: list[Proposal | WaitingRead]) -> None:
        for work in batch:
            if isinstance(work, Proposal):
                self.driver.proposals.add(work)
            else:
                self.driver.reads.add(work)
        self.thread.wake()

    def _after_turn(self) -> None:
        driver = self.driver
        if driver.raft.leader:
            self.led_at_ms = monotonic_ms()
        if driver.state is not self._published_state:
            self._published_state = driver.state
            self.thread.recorder.on_snapshot(driver.state.summary.revision, driver.state.summary.members)
            self.on_server(self.watches.on_snapshot)
        driver.has_watchers = bool(self.watches.groups)
        changes = driver.changes if driver.has_watchers else []
        if driver.answers or changes:
            self.on_server(self._answer, driver.answers[:], changes[:])
        driver.answers.clear()
        driver.changes.clear()

    def _answer(self, answers: list[Answer], changes: list[Row]) -> None:
        if changes:
            self.watches.publish(changes)
        for future, result in answers:
            self._unanswered.discard(future)
            if future.done():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)

    def _on_stopped(self) -> None:
        """The driver has answered all that it may have sent on. What is left never reached it."""
        self.stopped.set()
        self.watches.close()
        self._answer([(future, Unavailable("The node is stopping.")) for future in self._unanswered], [])

    def on_server(self, callback: Callable[..., object], *args: Any) -> None:
        self.loop.call_soon_threadsafe(callback, *args)
