"""The leader's gate: proposals pass it on their way into the log. It lives for one term."""

from collections import deque
from collections.abc import Callable

from raftstore.model.errors import StoreError
from raftstore.node.driver import members
from raftstore.node.driver.host import Tuning
from raftstore.node.driver.messages import Forward, Refused
from raftstore.node.driver.proposals import too_many_writes
from raftstore.raft.core import Raft
from raftstore.raft.leader import Leader
from raftstore.raft.log import Entry
from raftstore.raft.membership import NodeId
from raftstore.state import commands
from raftstore.state.commands import CLUSTER, Command, Stale, decode_command, encode_command
from raftstore.state.keys import sealed_by_timers
from raftstore.state.machine import VALUE_ACTIONS, is_stale, ops_of
from raftstore.state.state import State


class Intake:
    def __init__(
        self, raft: Raft, leader: Leader, tuning: Tuning, refuse: Callable[[NodeId, Refused], None]
    ) -> None:
        self.leader = leader
        self._raft, self._tuning, self._refuse = raft, tuning, refuse
        self._since_ms = raft.now_ms
        self.queue: deque[tuple[NodeId, int, bytes]] = deque()
        self._queued_bytes = 0
        self._last_ids: dict[int, int] = {}
        self._timers_index = self._latest_ms = 0
        # What the entries that are not applied yet will change, with the index of the last that does.
        self._schemas_index = 0
        self._sealing: set[str] = set()
        self._sealing_index = 0

    def receive(self, sender: NodeId, forward: Forward) -> None:
        if forward.term != self.leader.term:
            return
        seen = self._last_ids.get(forward.run, -1)
        self._last_ids[forward.run] = max(seen, forward.first_id + len(forward.commands) - 1)
        for id_, command in enumerate(forward.commands, forward.first_id):
            if id_ <= seen:
                continue
            if self._queued_bytes >= self._tuning.max_pending_bytes:
                self._refuse(sender, Refused(id_, too_many_writes().to_problem()))
            else:
                self._queued_bytes += len(command)
                self.queue.append((sender, id_, command))

    def admit(self, state: State, wall_ms: int) -> None:
        raft, applied = self._raft, state.summary.position.index
        # Until its no-op is applied, the leader's state says too little about its log to screen by.
        if applied < self.leader.first_index or self.leader.handover:
            return
        self._latest_ms = max(self._latest_ms, wall_ms)
        if applied >= self._sealing_index:
            self._sealing.clear()
        room_bytes = self._tuning.max_unapplied_bytes - raft.log.bytes_between(applied, raft.log.last.index)
        entries: list[Entry] = []
        while self.queue and room_bytes > 0:
            sender, id_, data = self.queue.popleft()
            self._queued_bytes -= len(data)
            room_bytes -= len(data)
            command = decode_command(data)
            try:
                self._screen(state, command, raft.log.last.index + len(entries) + 1)
                if isinstance(command.action, commands.ChangeMember):
                    raft.propose(entries)
                    entries = []
                    self._change_members(state, command.action, Entry(raft.term, data, id_, wall_ms))
                    break
                entries.append(Entry(raft.term, data, id_, wall_ms))
            except Stale:
                self._refuse(sender, Refused(id_))
            except StoreError as error:
                self._refuse(sender, Refused(id_, error.to_problem()))
        raft.propose(entries)

    def do_chores(self, state: State, wall_ms: int) -> None:
        """Proposes what no client asks for: timers that are due, and learners that have caught up."""
        raft, applied = self._raft, state.summary.position.index
        if applied < self.leader.first_index or self.leader.handover:
            return
        self._latest_ms = max(self._latest_ms, wall_ms)
        if (
            state.timers
            and state.timers[0][0] <= max(wall_ms, state.summary.time_ms)
            and applied >= self._timers_index
        ):
            raft.propose(
                [Entry(raft.term, encode_command(Command(commands.FireTimers(), CLUSTER)), 0, wall_ms)]
            )
            self._timers_index = self._sealing_index = raft.log.last.index
            self._sealing.update(sealed_by_timers(state, max(self._latest_ms, state.summary.time_ms)))
        learner = members.next_voter(raft.log.members, self.leader.caught_up(raft.now_ms))
        if learner and self._can_change_members(state):
            promotion = commands.ChangeMember("promote", learner)
            data = encode_command(Command(promotion, CLUSTER))
            self._change_members(state, promotion, Entry(raft.term, data, 0, wall_ms))

    def _screen(self, state: State, command: Command, index: int) -> None:
        """Keeps out of the log a plain value whose key is secret by now, or about to be.

        Applying would refuse it too, but by then its text would be in every node's WAL.
        """
        action = command.action
        if is_stale(state, command):
            raise Stale
        if isinstance(action, VALUE_ACTIONS):
            if self._schemas_index > state.summary.position.index:
                raise Stale
            ops = ops_of(action)
            if self._sealing and any(op.is_plain and op.key in self._sealing for op in ops):
                raise Stale
            is_temporary = action.ttl_ms is not None
            for op in ops:
                # A timer that restores the key's secrecy may be in the log before this entry is applied.
                if op.secret or ((is_temporary or op.secret is False) and self._may_be_secret(state, op.key)):
                    self._sealing.add(op.key)
                    self._sealing_index = index
        elif isinstance(action, commands.FinishTemporary) and self._may_be_secret(state, action.key):
            self._sealing.add(action.key)
            self._sealing_index = index
        elif isinstance(action, commands.SetSchema):
            self._schemas_index = index

    def _may_be_secret(self, state: State, key: str) -> bool:
        temporary = state.temporaries.get(key)
        return state.is_secret(key) or key in self._sealing or bool(temporary and temporary.way_back.secret)

    def _change_members(self, state: State, change: commands.ChangeMember, entry: Entry) -> None:
        raft = self._raft
        if not self._can_change_members(state):
            raise Stale
        up = self.leader.caught_up(raft.now_ms)
        if change.verb == "remove" and len(up) < len(self.leader.active(raft.now_ms)) and self._is_new():
            raise Stale  # it is too early to say who is down
        changed = members.changed(raft.log.members, change, up, state.summary.removed)
        if changed.get(raft.me) is None:
            raft.hand_over()  # the next leader makes the removal
            raise Stale
        entry = Entry(entry.term, entry.data, entry.proposal, entry.time_ms, changed)
        raft.propose_members(entry, state.summary.removed)

    def _can_change_members(self, state: State) -> bool:
        """The change before must be applied too, since the state says who has been removed."""
        return (
            self._raft.can_change_members() and state.summary.position.index >= self._raft.log.members_index
        )

    def _is_new(self) -> bool:
        return self._raft.now_ms - self._since_ms < self._raft.timing.silence_ms
