"""The Raft thread: an event loop of its own that gives the driver a clock, peers and threads for jobs."""

import asyncio
import logging
import os
from collections.abc import Callable
from functools import partial
from math import inf
from queue import SimpleQueue
from random import Random
from threading import Thread
from typing import Any, TypeVar, get_args

import uvloop
from msgspec import Struct

from raftstore.model.clock import monotonic_ms, wall_ms
from raftstore.node.activity import Recorder
from raftstore.node.driver.driver import Driver
from raftstore.node.driver.host import JobQueue
from raftstore.node.driver.messages import DriverMessage
from raftstore.node.failures import Retired, describe_failure
from raftstore.node.peers.links import MAINTAIN_INTERVAL_S, AddressBook, Link, Links
from raftstore.node.peers.wire import Ask, Farewell, Hello, Reply, WireMessage
from raftstore.node.secrets.keychain import Keychain
from raftstore.node.tuning import Tuning
from raftstore.raft.membership import Member, Membership, NodeId
from raftstore.state.documents import Keyring
from raftstore.storage.checkpoint import Checkpoint
from raftstore.storage.directory import DataDirectory

logger = logging.getLogger("raftstore")
T = TypeVar("T")
Job = Callable[[], Any]
Finish = Callable[[Any, Exception | None], None]
CLOSE_TIMEOUT_S = 5
# A timer that would ring this long before it is needed is set anew, which costs less than waking up.
STALE_TIMER_MS = 20


class NodeView(Struct, frozen=True, gc=False):
    """What other threads may know of Raft, as of its last turn. `members` may not be committed yet."""

    role: str
    term: int
    leader_id: NodeId | None
    members: Membership
    last_index: int
    commit_index: int
    applied_index: int
    saved_revision: int
    # When this node last knew a leader, by the monotonic clock.
    led_at_ms: float
    # The members that keep the cluster's version from rising.
    holdouts: list[str]
    # To the most distant peer.
    round_trip_ms: float

    @property
    def read_ms(self) -> float:
        """What distance adds to a linearizable read.

        A follower's read takes two round trips, may wait for the one before, and may lose a packet.
        """
        return 6 * self.round_trip_ms

    @property
    def leader(self) -> Member | None:
        return self.members.get(self.leader_id)


class JobThread:
    """Runs blocking jobs in order. It stops at a failure, since a failed fsync must not be tried again.

    A thread pool would do, but its futures cost more than a fast fsync.
    """

    def __init__(self, name: str, call_soon: Callable[..., object]) -> None:
        self._jobs: SimpleQueue[tuple[Job, Finish] | None] = SimpleQueue()
        self._call_soon = call_soon
        self._thread = Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def submit(self, job: Job, finish: Finish) -> None:
        self._jobs.put((job, finish))

    def stop(self, timeout_s: float) -> bool:
        """Says whether all its jobs have ended."""
        self._jobs.put(None)
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def _work(self) -> None:
        while work := self._jobs.get():
            job, finish = work
            try:
                result = job()
            except Exception as error:
                self._call_soon(finish, None, error)
                return
            self._call_soon(finish, result, None)
            del work, job, finish, result  # they may hold megabytes, and the next job may be long in coming


class RaftThread:
    """Other threads read its `view`, and reach it through `loop.call_soon_threadsafe`."""

    monotonic_ms = staticmethod(monotonic_ms)
    wall_ms = staticmethod(wall_ms)
    give_way = staticmethod(os.sched_yield)

    def __init__(
        self,
        directory: DataDirectory,
        tuning: Tuning,
        *,
        after_turn: Callable[[], None],
        on_question: Callable[[Link, NodeId, Ask | Reply | Farewell], None],
        on_stopped: Callable[[], None],
    ) -> None:
        self._directory = directory
        self._after_turn, self._on_question, self._on_stopped = after_turn, on_question, on_stopped
        identity = directory.identity
        self.directory_version = identity.version
        self.loop = uvloop.new_event_loop()
        self.keychain = Keychain(directory)
        self._checkpoint, self.wal = Checkpoint(directory.database), directory.wal()
        self.driver = Driver(identity.id, self.wal, self._checkpoint, self, tuning, Random())
        summary = self.driver.state.summary
        self.keychain.switch(summary.keyring)
        self.recorder = Recorder(summary.members, summary.revision)
        hello = Hello(summary.cluster_id, identity.id)
        book = AddressBook(identity.addresses.peer, tuning.peers)
        self.links = Links(hello, identity.addresses.peer_listen, book, self.keychain, self._deliver)
        self.links.cluster_version = summary.version
        self._led_at_ms = monotonic_ms()
        self.view = self._new_view()
        self.failure: Exception | None = None
        self._job_threads = {
            name: JobThread(name, self.loop.call_soon_threadsafe) for name in get_args(JobQueue)
        }
        self.stopping = asyncio.Event()
        self._is_turn_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_ms = inf
        self._maintain_due_ms, self._second_due_ms = -inf, monotonic_ms() + 1000
        self._thread = Thread(target=self._run, name="raft", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, failure: Exception | None = None) -> None:
        if not self.stopping.is_set():
            self.failure = failure
            self.stopping.set()

    def step_aside(self, *, has_led: bool) -> bool:
        """Stands in no more elections, and hands over if it leads. Says whether to wait for a successor."""
        raft = self.driver.raft
        raft.may_stand = False
        if not any(map(self.links.is_linked, raft.log.members.voters)):
            return False
        return raft.hand_over() if raft.leader == raft.me else has_led and raft.leader is None

    def send(self, to: NodeId, message: DriverMessage) -> None:
        self.links.send(to, message)

    def flush(self) -> None:
        self.links.flush()

    def convert(self, keyring: Keyring, key: str, value: bytes) -> bytes:
        return self.keychain.vault(keyring).convert(key, value)

    def record_version(self, version: int) -> None:
        self._directory.update_identity(version=version)

    def run(self, queue: JobQueue, job: Callable[[], T], done: Callable[[T], None]) -> None:
        self._job_threads[queue].submit(job, partial(self._finish, done))

    def wake(self) -> None:
        """The turn follows whatever else this pass of the loop brings, so one turn serves it all."""
        if not self._is_turn_due:
            self._is_turn_due = True
            self.loop.call_soon(self._due_turn)

    def _deliver(self, link: Link, sender: NodeId, message: WireMessage) -> None:
        if isinstance(message, (Ask, Reply, Farewell)):
            self._on_question(link, sender, message)
        elif sender and not isinstance(message, Hello):
            self.driver.inbox.append((sender, message))
            self.wake()

    def _finish(self, done: Callable[[Any], None], result: Any, error: Exception | None) -> None:
        if error:
            self.stop(error)
        elif not self.stopping.is_set():
            done(result)
            self.wake()

    def _due_turn(self) -> None:
        self._is_turn_due = False
        self.turn()

    def turn(self) -> None:
        if self.stopping.is_set():
            return
        if (now_ms := monotonic_ms()) >= self._maintain_due_ms:
            self._maintain(now_ms)
        driver = self.driver
        driver.turn()
        self.links.cluster_version = driver.state.summary.version
        self.view = self._new_view()
        self._after_turn()
        if driver.writes.last_arrived_ms is not None:
            self.recorder.commits_ms.append(monotonic_ms() - driver.writes.last_arrived_ms)
            driver.writes.last_arrived_ms = None
        while driver.raft.transitions:
            self.recorder.record_transition(driver.raft.transitions.pop(0))
        self.recorder.record_members(driver.state.summary.members)
        if not self._timer_ms <= (due_ms := driver.next_turn_ms) <= self._timer_ms + STALE_TIMER_MS:
            if self._timer:
                self._timer.cancel()
            # Through a timer even when it is due now, so that the loop reads its sockets first.
            # The loop counts whole milliseconds, so without the extra one it could wake too soon.
            self._timer_ms = due_ms
            self._timer = self.loop.call_later((max(due_ms - monotonic_ms(), 0) + 1) / 1000, self._on_timer)

    def _new_view(self) -> NodeView:
        driver = self.driver
        raft, summary = driver.raft, driver.state.summary
        if leader := raft.leader:
            self._led_at_ms = monotonic_ms()
        return NodeView(
            raft.role_name,
            raft.term,
            leader,
            raft.log.members,
            raft.log.last.index,
            raft.commit_index,
            summary.position.index,
            driver.saver.saved.revision,
            self._led_at_ms,
            driver.upgrade.holdouts(raft.log.members, summary.version),
            raft.timing.round_trip_ms,
        )

    def _on_timer(self) -> None:
        self._timer, self._timer_ms = None, inf
        self.wake()

    def _maintain(self, now_ms: float) -> None:
        """It is part of a turn, since a timer of its own would wake an idle node more often."""
        driver = self.driver
        self._maintain_due_ms = _next_due_ms(self._maintain_due_ms, MAINTAIN_INTERVAL_S * 1000, now_ms)
        if (keyring := driver.saver.saved.keyring).fingerprint != self.keychain.current.fingerprint:
            self.run("checkpoint", partial(self.keychain.switch, keyring), lambda _: None)
        self.links.maintain(driver.raft.log.members.without(driver.raft.me).members)
        if now_ms >= self._second_due_ms:
            self._second_due_ms = _next_due_ms(self._second_due_ms, 1000, now_ms)
            self.recorder.close_second(driver.state.summary.revision, driver.syncs)

    def _run(self) -> None:
        self.loop.set_exception_handler(self._on_loop_error)
        try:
            self.loop.run_until_complete(self._serve())
        finally:
            self._on_stopped()

    def _on_loop_error(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Any error on this thread stops the node, except a socket's."""
        error = context.get("exception")
        if isinstance(error, Exception) and not ("transport" in context and isinstance(error, OSError)):
            self.stop(error)

    async def _serve(self) -> None:
        self.wake()
        await self.stopping.wait()
        if self.failure:
            for member in self.driver.raft.log.members.members:
                self.links.send(member.id, Farewell(describe_failure(self.failure)))
        self.links.close()
        self.driver.abandon("The node is stopping")
        self._after_turn()
        await asyncio.sleep(0.02)  # for the last frames to leave
        is_idle = all([each.stop(CLOSE_TIMEOUT_S) for each in self._job_threads.values()])  # noqa: C419 - stop each
        if isinstance(self.failure, Retired):
            self._directory.retire(str(self.failure))
        if is_idle:
            self._checkpoint.close()


def _next_due_ms(due_ms: float, interval_ms: float, now_ms: float) -> float:
    """Keeps to the beat, but does not make up for a long pause."""
    return max(due_ms + interval_ms, now_ms + interval_ms / 2)
