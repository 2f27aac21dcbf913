"""Questions between nodes that are no part of consensus: reports, handovers, new secrets and workers."""

import asyncio
import itertools
import logging
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from raftstore import __version__
from raftstore.model.api.cluster import Activity, BackupStatus
from raftstore.model.clock import monotonic_ms, wall_ms
from raftstore.model.errors import StoreError, Unavailable
from raftstore.node.driver.canaries.monitor import AskWorkers, CanaryQuestion
from raftstore.node.lifecycle.forming import Running
from raftstore.node.node import Node
from raftstore.node.peers import wire
from raftstore.node.peers.links import Link
from raftstore.node.watches.hub import UnreportedWatches
from raftstore.raft.membership import Member, NodeId
from raftstore.state.state import State
from raftstore.state.versions import LATEST_VERSION

logger = logging.getLogger("raftstore")
T = TypeVar("T")
OutsidersQuestion = wire.Enrol | wire.AskToJoin | wire.OperatorRequest
ASK_TIMEOUT_S = 1.5
LEADER_TIMEOUT_S = 0.6
PROBE_TIMEOUT_MS = 400
REPORT_TIMEOUT_S = 0.8
MEASURE_INTERVAL_S = 0.5
REPORT_INTERVAL_S = 1
IDLE_INTERVALS = 4


class Space(Struct):
    wal_bytes: int
    database_bytes: int
    free_bytes: int


class NodeReport(Struct, kw_only=True):
    """What a node says of itself. It is ready if it has just made a linearizable read."""

    role: str
    term: int
    leader: NodeId | None
    is_ready: bool
    applied_index: int
    commit_index: int
    last_index: int
    wall_ms: float
    secret_in_force: str | None
    space: Space
    activity: Activity | None
    clock_offset_ms: int = 0
    release: str
    backups: BackupStatus | None = None
    # What watchers follow without reporting. Who they are comes only with `activity`.
    unreported_prefixes: list[str] = []
    unreported_watches: list[UnreportedWatches] = []


class Peers:
    """On the server's loop. `operate` answers those who hold the cluster secret but are no member."""

    def __init__(self, node: Node, operate: Callable[[OutsidersQuestion, int], Awaitable[Any]]) -> None:
        self._node, self._operate = node, operate
        self.space = self._measure()
        self.last_reports: dict[NodeId, NodeReport] = {}
        # By name, for this node and those that answer.
        self.free_bytes: dict[str, int] = {}
        # The free space that a majority of the voters has. Without a majority's answers, it is no limit.
        self.majority_free_bytes = inf
        self._note_free_bytes()
        self.faults: dict[NodeId, str] = {}
        self._ids = itertools.count()
        self._asked: dict[int, asyncio.Future[wire.Reply]] = {}
        self._replying: set[asyncio.Task[None]] = set()
        node.on_question = self._receive

    @property
    def members(self) -> tuple[Member, ...]:
        return self._node.view.members.members

    def _note_free_bytes(self) -> None:
        members, known = self._node.view.members, self.free_bytes
        known[self._node.identity.name] = self.space.free_bytes
        free = sorted([known[each.name] for each in members.members if each.voter and each.name in known])
        self.majority_free_bytes = free[-members.quorum] if len(free) >= members.quorum else inf

    async def keep_informed(self) -> None:
        await self._repeat(lambda: self.reports(wire.AskReport()), REPORT_INTERVAL_S)

    async def keep_measuring(self) -> None:
        await self._repeat(self.measure, MEASURE_INTERVAL_S)

    async def _repeat(self, work: Callable[[], Awaitable[object]], interval_s: float) -> None:
        """Less often while the log does not grow, or it would be a fifth of an idle node's work."""
        seen_index = 0
        for count in itertools.count():
            if (index := self._node.view.last_index) != seen_index or not count % IDLE_INTERVALS:
                seen_index = index
                await work()
            await asyncio.sleep(interval_s)

    async def reports(self, question: wire.AskReport) -> dict[NodeId, NodeReport]:
        """From every member that answers."""
        members = self.members
        found = await asyncio.gather(*(self._report_of(member, question) for member in members))
        answers = {member: report for member, report in zip(members, found, strict=True) if report}
        self.free_bytes = {member.name: report.space.free_bytes for member, report in answers.items()}
        self._note_free_bytes()
        reports = {member.id: report for member, report in answers.items()}
        self.last_reports |= reports
        if unreported := {prefix for report in reports.values() for prefix in report.unreported_prefixes}:
            self._node.on_raft(partial(self._node.thread.driver.canaries.roster.note_unreported, unreported))
        return reports

    async def ask(self, member: Member, question: wire.Question, reply: type[T], timeout_s: float) -> T:
        """The timeout grows with the distance, by the question's own way and by a read that it may need."""
        node, view = self._node, self._node.view
        try:
            async with asyncio.timeout(timeout_s + (2 * view.round_trip_ms + view.read_ms) / 1000):
                if member.id == node.identity.id:
                    return msgspec.convert(await self._answer(question, LATEST_VERSION), reply)
                if not node.thread.links.is_linked(member.id):
                    raise TimeoutError
                answer = await self._call(member.id, question)
        except TimeoutError:
            raise Unavailable(f"{member.name} does not answer.") from None
        if answer.problem:
            raise StoreError.from_problem(answer.problem)
        return msgspec.json.decode(answer.json, type=reply)

    async def ask_leader(self, question: CanaryQuestion, reply: type[T]) -> T:
        if (leader := self._node.view.leader) is None:
            raise Unavailable("This node does not know of a leader. Try again shortly.")
        return await self.ask(leader, question, reply, LEADER_TIMEOUT_S)

    def tell_followers(self, question: CanaryQuestion) -> None:
        """Nobody waits for their answers."""
        node = self._node
        for member in self.members:
            if member == node.view.leader:
                continue
            if member.id == node.identity.id:
                answer = partial(node.thread.driver.canaries.answer, question)
                node.look_up(answer, monotonic_ms() + 1000, False, 0, lambda _: None)
            else:
                node.on_raft(partial(node.thread.links.send, member.id, wire.Ask(next(self._ids), question)))

    async def is_ready(self) -> bool:
        deadline_ms = monotonic_ms() + PROBE_TIMEOUT_MS + self._node.view.read_ms
        with suppress(StoreError):
            return await self._node.read(lambda _: True, deadline_ms)
        return False

    async def _call(self, to: NodeId, question: wire.Question) -> wire.Reply:
        ask = wire.Ask(next(self._ids), question)
        self._asked[ask.id] = self._node.loop.create_future()
        self._node.on_raft(partial(self._node.thread.links.send, to, ask))
        try:
            return await self._asked[ask.id]
        finally:
            del self._asked[ask.id]

    async def _report_of(self, member: Member, question: wire.AskReport) -> NodeReport | None:
        asked_ms, had_stopped = wall_ms(), member.id in self.faults
        try:
            report = await self.ask(member, question, NodeReport, REPORT_TIMEOUT_S)
        except StoreError:
            return None
        # Its clock was read at some moment between the question and the answer.
        report.clock_offset_ms = round(report.wall_ms - min(max(report.wall_ms, asked_ms), wall_ms()))
        if had_stopped:  # otherwise the report may be older than a farewell that came with it
            self.faults.pop(member.id, None)
        return report

    def _receive(self, link: Link, sender: NodeId, message: wire.Ask | wire.Reply | wire.Farewell) -> None:
        match message:
            case wire.Ask():
                task = asyncio.create_task(self._reply(link, message))
                self._replying.add(task)
                task.add_done_callback(self._replying.discard)
            case wire.Reply() if (future := self._asked.get(message.id)) and not future.done():
                future.set_result(message)
            case wire.Farewell(fault) if member := self._node.view.members.get(sender):
                logger.warning("Member %s has stopped because %s", member.name, fault)
                self.faults[sender] = fault

    async def _reply(self, link: Link, ask: wire.Ask) -> None:
        try:
            answer = wire.Reply(ask.id, msgspec.json.encode(await self._answer(ask.question, link.version)))
        except StoreError as error:
            answer = wire.Reply(ask.id, b"", error.to_problem())
        self._node.on_raft(partial(link.send, answer))

    async def _answer(self, question: wire.Question, version: int) -> Any:
        """`version` is the latest that the asker supports."""
        node = self._node
        match question:
            case wire.AskReport(probe, activity):
                is_ready = probe and await self.is_ready()
                report = await self._on_raft(lambda _: self._report(is_ready, activity))
                report.unreported_prefixes = node.watches.unreported_prefixes()
                report.backups = node.backup_status()
                if report.activity:
                    report.unreported_watches = node.watches.unreported_watches()
                    report.activity.applications = node.watches.applications()
                return report
            case wire.AskPhase():
                leader = node.view.leader
                is_leader = leader is not None and leader.id == node.identity.id
                return Running(node.state.summary.cluster_id, is_leader, leader.peer if leader else "")
            case wire.HandOver(to):
                return await self._on_raft(lambda _: node.thread.driver.raft.hand_over(to))
            case wire.OfferSecret(secret):
                is_stored = asyncio.Event()
                job = partial(node.thread.keychain.offer, secret)
                node.thread.run("checkpoint", job, lambda _: node.on_server(is_stored.set))
                return await is_stored.wait()
        if isinstance(question, CanaryQuestion):
            # A leader with a slow disk applies a write after its followers, which have then acknowledged it.
            needs_latest = isinstance(question, AskWorkers) and question.revision is None
            answer = partial(node.thread.driver.canaries.answer, question)
            return await node.read(answer, monotonic_ms() + 1000 + node.view.read_ms, needs_latest)
        return await self._operate(question, version)

    def _on_raft(self, query: Callable[[State], T]) -> Awaitable[T]:
        return self._node.read(query, monotonic_ms() + 1000, linearizable=False)

    def _report(self, is_ready: bool, with_activity: bool) -> NodeReport:
        thread = self._node.thread
        raft, recorder = thread.driver.raft, thread.recorder
        return NodeReport(
            role=raft.role_name,
            term=raft.term,
            leader=raft.leader,
            is_ready=is_ready,
            applied_index=thread.driver.state.summary.position.index,
            commit_index=raft.commit_index,
            last_index=raft.log.last.index,
            wall_ms=thread.wall_ms(),
            secret_in_force=thread.links.secret_in_force,
            space=self.space,
            release=__version__,
            activity=Activity(list(recorder.samples), list(recorder.role_changes), [])
            if with_activity
            else None,
        )

    def _measure(self) -> Space:
        directory = self._node.directory
        free_bytes = shutil.disk_usage(directory.path).free
        return Space(self._node.thread.wal.size_bytes, directory.database.stat().st_size, free_bytes)

    async def measure(self) -> None:
        self.space = await asyncio.to_thread(self._measure)
        self._note_free_bytes()
