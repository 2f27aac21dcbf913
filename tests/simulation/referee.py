"""Sees every turn, message and disk write, and holds the nodes to Raft's five safety properties."""

from collections import defaultdict
from dataclasses import dataclass, field

from raftstore.raft.leader import Leader
from raftstore.raft.log import Position
from raftstore.raft.messages import Appended, AskPreVote, AskVote, Envelope, PreVote, Vote
from raftstore.state.commands import decode_command
from raftstore.state.upgrades import RaiseVersion
from tests.simulation.clocks import ClockReferee
from tests.simulation.ledger import Ledger
from tests.simulation.versions import VersionReferee
from tests.simulation.world import check


@dataclass
class Seen:
    """What a node has done so far."""

    written: set = field(default_factory=set)
    spoken_term: int = 0
    votes: dict = field(default_factory=dict)
    last: Position = Position(0, 0)  # noqa: RUF009 - a tuple
    durable_index: int = 0
    commit_index: int = 0
    applied_index: int = 0
    state: object = None
    leading: Leader | None = None


class Referee:
    def __init__(self, world, state, machines):
        self.world, self.ledger = world, Ledger(world, state)
        self.clocks, self.versions = ClockReferee(world, machines), VersionReferee(self.ledger, machines)
        # Called with a machine and what it has just done, so that a fault can strike at the worst moment.
        self.on_moment = lambda machine, moment: None
        # By term: its leader, and where that one's log ended when it was elected.
        self.leaders = {}
        self._candidates = defaultdict(set)
        # By position: the entry, and the position before it.
        self._entries = {}
        # By term: how far its leader has committed.
        self._commits = {}
        self._seen = defaultdict(Seen)

    def on_written(self, machine, batch):
        self._add_written(machine, batch.after.index, batch.entries)

    def on_started(self, machine):
        seen, raft = self._seen[machine], machine.process.raft
        log = raft.log
        if not machine.is_tampered:
            check(raft.term >= seen.spoken_term, f"{machine} remembers the term that it spoke in")
            check(seen.votes.get(raft.term, raft.vote) == raft.vote, f"{machine} remembers its vote")
        self.versions.check_start(machine.process)
        if raft.torn_term:
            self.world.reach("torn tail", machine)
        self._add_written(machine, log.base.index, log.between(log.base.index, log.last.index))
        seen.last, seen.commit_index, seen.state, seen.leading = log.base, 0, None, None

    def on_retired(self, machine, error):
        is_removed = machine.id in self.ledger.state.summary.removed
        check(is_removed if error.is_removed else machine.is_tampered, f"{machine} is sound, but {error}")
        self.world.reach("retired: " + str(error).split(":")[0], machine)

    def on_sent(self, machine, to, message):
        if not isinstance(message, Envelope) or isinstance(message, AskPreVote | PreVote):
            return
        seen = self._seen[machine]
        seen.spoken_term = message.term
        if isinstance(message, AskVote) or (isinstance(message, Vote) and message.granted):
            choice = to if isinstance(message, Vote) else machine.id
            check(seen.votes.setdefault(message.term, choice) == choice, f"{machine} votes once in a term")
            self._candidates[message.term].add(choice)
            self.on_moment(machine, "voted")
        elif isinstance(message, Appended) and message.durable_index > self.ledger.index:
            raft = machine.process.raft
            if message.term == raft.term:
                position = raft.log.position(message.durable_index)
                check(position in seen.written, f"{machine} acknowledges only what it has written")

    def after_turn(self, machine):
        seen, driver = self._seen[machine], machine.process.driver
        raft = driver.raft
        for term, role, reason in raft.transitions:
            self.world.note(machine, f"is {role} in term {term}:", reason)
            for rare in ("handed over", "its disk has stalled", "a majority has stopped answering"):
                if role != "candidate" and reason.endswith(rare):
                    self.world.reach(rare)
        raft.transitions.clear()
        if isinstance(raft.role, Leader):
            self._check_leader(machine, seen, raft)
        if raft.log.last != seen.last:
            self._check_log(machine, seen, raft.log)
        if (durable := raft.log.durable_index) != seen.durable_index and durable > raft.log.base.index:
            check(raft.log.position(durable) in seen.written, "a node takes for durable only what it wrote")
        seen.durable_index = durable
        if raft.commit_index != seen.commit_index:
            self._check_commit(machine, seen, raft)
        if driver.state.summary.position.index != seen.applied_index or driver.state is not seen.state:
            self._check_state(machine, seen, driver)

    def _check_leader(self, machine, seen, raft):
        term, log = raft.term, raft.log
        if seen.leading is raft.role:
            is_kept = seen.last.index <= log.base.index or log.holds(seen.last)
            check(is_kept, f"Leader Append-Only: {machine} keeps {seen.last}")
            return
        check(term not in self.leaders, f"Election Safety: {machine} is the only leader of term {term}")
        seen.leading, self.leaders[term] = raft.role, (machine, log.position(raft.role.first_index - 1))
        self._check_completeness()
        if len(self._candidates[term - 1]) > 1 and term - 1 not in self.leaders:
            self.world.reach("split vote")
        self.on_moment(machine, "elected")

    def _check_completeness(self):
        """With Log Matching, a leader whose log is no less up to date than a committed entry holds it."""
        for term, (leader, last) in self.leaders.items():
            for committed in self._commits.values():
                if committed.term < term and last < committed:
                    check(False, f"Leader Completeness: {leader}, leader of term {term}, holds {committed}")

    def _check_log(self, machine, seen, log):
        previous = seen.last
        if not log.holds(previous):
            if previous.index > log.base.index:
                self._note_truncation(machine, previous, log)
            previous = log.base
        for entry in log.between(previous.index, log.last.index):
            position = Position(entry.term, previous.index + 1)
            if position not in self._entries:
                self._check_new_entry(machine, entry)
            first = self._entries.setdefault(position, (entry, previous))
            if first != (entry, previous):
                check(False, f"Log Matching: {machine} agrees with the others up to {position}")
            if entry.members and position.index > self.ledger.index:
                self.on_moment(machine, "changed members")
            previous = position
        seen.last = log.last
        if changed_at := log.members_index:
            is_in_log = changed_at <= log.base.index or any(
                entry.members == log.members for entry in log.between(changed_at - 1, changed_at)
            )
            check(is_in_log, "a membership is undone with its entry")

    def _check_new_entry(self, leader, entry):
        self.clocks.check_stamp(leader.process, entry)
        if entry.data and isinstance(decode_command(entry.data).action, RaiseVersion):
            self.on_moment(leader, "raised the version")

    def _note_truncation(self, machine, position, log):
        self.world.reach("truncation", machine)
        while position.index > log.base.index and not log.holds(position):
            entry, previous = self._entries[position]
            if entry.members:
                self.world.reach("membership change undone", machine)
            if log.members.is_quorum(self._holders(position)):
                self.world.reach("figure 8: an entry that a majority wrote is cut", position)
            position = previous

    def _check_commit(self, machine, seen, raft):
        log, ledger = raft.log, self.ledger
        check(raft.commit_index > seen.commit_index, f"the commit index of {machine} never falls")
        check(raft.commit_index <= log.last.index, f"{machine} commits only what it holds")
        start, seen.commit_index = max(seen.commit_index, log.base.index), raft.commit_index
        is_news = raft.commit_index > ledger.index
        for index, entry in enumerate(log.between(start, raft.commit_index), start + 1):
            is_first, timers = index > ledger.index, list(ledger.state.timers)
            ledger.commit(machine, index, entry)
            if is_first:
                self.versions.check_members()
                self.clocks.check_fired(entry, timers, ledger.state.timers)
        if is_news:
            position = self._commits[raft.term] = log.position(raft.commit_index)
            holders = self._holders(position)
            # The log's members count, unless this turn went on to change them. Then the committed ones did.
            is_durable = log.members.is_quorum(holders) or ledger.state.summary.members.is_quorum(holders)
            check(is_durable, f"{position} is on a majority's disks when it commits")
            if position.term < max(self.leaders):
                self._check_completeness()
            self.on_moment(machine, "committed")

    def _check_state(self, machine, seen, driver):
        state = driver.state
        if seen.state is not None and state is not seen.state:
            self.world.reach("snapshot installed", machine)
            check(state.summary.position.index >= seen.applied_index, "a snapshot replaces no newer state")
            self.on_moment(machine, "installed")
        elif seen.state is not None:
            self.ledger.check_changes(
                machine, seen.applied_index, state.summary.position.index, driver.changes
            )
        driver.changes.clear()
        seen.state, seen.applied_index = state, state.summary.position.index
        if seen.applied_index and not machine.is_tampered:
            self.ledger.check_state(machine, state)

    def _holders(self, position):
        return [machine.id for machine, seen in self._seen.items() if position in seen.written]

    def _add_written(self, machine, after, entries):
        self._seen[machine].written.update((entry.term, at) for at, entry in enumerate(entries, after + 1))
