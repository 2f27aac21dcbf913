"""`make mutants`: plants one bug at a time in the product, and shows that the simulator finds it."""

import argparse
import inspect
import os
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

from raftstore.node.driver.clock import ClusterClock
from raftstore.node.driver.drift import DriftCheck
from raftstore.node.driver.driver import Driver
from raftstore.node.driver.intake import Intake
from raftstore.node.driver.reads import Reads
from raftstore.node.driver.saving import Saver
from raftstore.node.driver.snapshots import SnapshotReceiver
from raftstore.node.driver.upgrade import Upgrade
from raftstore.node.driver.writes import PendingWrites
from raftstore.node.lifecycle import replacing
from raftstore.node.lifecycle.forming import Newcomer
from raftstore.node.lifecycle.origin import Origin
from raftstore.raft.core import Raft
from raftstore.raft.leader import Leader
from raftstore.raft.log import Log, Tear
from raftstore.raft.membership import Membership
from raftstore.raft.roles import Tally
from raftstore.state import approvals, commands, machine, members, revisions, secrets, timers
from raftstore.state.protections import SetProtection
from raftstore.state.versions import LATEST_VERSION
from raftstore.state.webhooks import WebhookRecord
from raftstore.storage import folder
from raftstore.storage.wal import Wal
from raftstore.webhooks import delivery, events
from tests.random_writes import run as random_writes
from tests.random_writes.mutants import WRITE_MUTANTS
from tests.simulation import canaries
from tests.simulation.canary_mutants import CANARY_MUTANTS
from tests.simulation.lock_mutants import LOCK_MUTANTS
from tests.simulation.run import simulate


class Mutant(NamedTuple):
    function: Any
    right: str
    wrong: str

    @contextmanager
    def planted(self):
        """Swaps the function's code in this process. No file changes."""
        source = textwrap.dedent(inspect.getsource(self.function))
        assert source.count(self.right) == 1, f"{self.function.__qualname__} has changed: mend its mutant"
        module = compile(source.replace(self.right, self.wrong), "<mutant>", "exec")
        original = self.function.__code__
        [self.function.__code__] = [code for code in module.co_consts if isinstance(code, CodeType)]
        try:
            yield
        finally:
            self.function.__code__ = original


MUTANTS = {
    # Elections
    "a vote leaves before it is durable": Mutant(
        Raft.take_messages, "if self._is_unsaved(self.term, self.vote):", "if False:"
    ),
    "a restart forgets the vote": Mutant(Driver.__init__, "vote=found.vote", "vote=None"),
    "a node votes twice in a term": Mutant(Raft._on_ask_vote, "self.vote in (None, sender) and ", ""),
    "half of the voters are a quorum": Mutant(
        Membership.quorum.fget, "len(self.voters) // 2 + 1", "(len(self.voters) + 1) // 2"
    ),
    "a message of an earlier term counts": Mutant(
        Raft._settle_term, "granted=False))\n        return False", "granted=False))\n        return True"
    ),
    "a longer log beats a later term": Mutant(
        Raft.is_up_to_date, "candidate >= self.log.last", "candidate[::-1] >= self.log.last[::-1]"
    ),
    "a learner's newer log blocks an election": Mutant(Raft.is_up_to_date, "not own.voter", "False"),
    "a candidate waits for every vote": Mutant(
        Raft._count_vote,
        "role.votes.wins(self.log.members)",
        "role.votes.voters >= {*self.log.members.voters}",
    ),
    "there is no pre-vote": Mutant(Raft.tick, "self._ask_pre_votes()", "self._stand('')"),
    "a node with a live leader helps to depose it": Mutant(
        Raft._has_live_leader, "self.now_ms - self.role.heard_ms < self.timing.election_ms", "False"
    ),
    "a leader that hears nobody stays": Mutant(
        Raft._check_leadership, "not self.log.members.is_quorum(leader.active(self.now_ms))", "False"
    ),
    # Webhooks
    "a webhook passes an event that failed": Mutant(
        delivery.DeliveryTask._deliver_some, "return self._back_off(posted)", "continue"
    ),
    "a webhook's cursor is recorded before the delivery": Mutant(
        delivery.DeliveryTask._deliver_some,
        "for event in events:",
        "self.advance(end)\n    for event in events:",
    ),
    "a new leader's webhook starts at the latest change": Mutant(
        delivery.DeliveryTasks._assign,
        "task = DeliveryTask(self._host, name, webhook)",
        "task = DeliveryTask(self._host, name, webhook); "
        "task.advance(WebhookCursor(self._host.saved_revision, 0))",
    ),
    "a webhook's notice overtakes a revision": Mutant(
        events.in_order, "[*revisions, *notices]", "[*notices, *revisions]"
    ),
    "a restored copy sends to the original's webhooks": Mutant(
        WebhookRecord.state_in, "self.cluster_id != state.summary.cluster_id", "False"
    ),
    # Replication
    "an entry of an earlier term commits by count": Mutant(
        Leader.committable_index, " if index >= self.first_index else 0", ""
    ),
    "a repeated append cuts the log": Mutant(
        Raft._merge, "ours.term != theirs.term", "ours.term != theirs.term or after >= self.commit_index"
    ),
    "the consistency check ignores terms": Mutant(
        Raft._on_append, "not log.holds(previous)", "previous.index > log.last.index"
    ),
    "a follower commits past what it verified": Mutant(
        Raft._on_append, "append.commit_index, follower.verified_index", "append.commit_index, log.last.index"
    ),
    "the leader counts itself before its fsync": Mutant(
        Leader.committable_index, "self.log.durable_index", "self.log.last.index"
    ),
    "a follower acknowledges before its fsync": Mutant(
        Raft._acknowledge, "self.log.durable_index", "self.log.last.index"
    ),
    "an fsync counts for entries since overwritten": Mutant(
        Log.mark_durable, "self.holds(reached)", "reached.index <= self.last.index"
    ),
    "a write that timed out is called not applied": Mutant(
        PendingWrites.lose_track, "OutcomeUnknown(detail)", "Unavailable(detail)"
    ),
    "a new term makes its own proposals stale": Mutant(PendingWrites.on_term_applied, "< term", "<= term"),
    "a repeated forward is appended again": Mutant(
        Intake.receive, "self._last_ids.get(forward.run, -1) + 1", "0"
    ),
    "a forward of an earlier term is accepted": Mutant(
        Intake.receive, "forward.term != self.leader.term", "False"
    ),
    "idempotency keys are not looked up": Mutant(
        machine.apply, "if command.receipt_key and (first", "if False and (first"
    ),
    # Reads
    "a leader serves reads without a quorum": Mutant(
        Leader.take_confirmed_reads, " if read.round <= confirmed", ""
    ),
    "a new leader serves reads before it commits": Mutant(
        Leader.take_confirmed_reads, " or commit_index < self.first_index", ""
    ),
    "a read takes the reply to an earlier one": Mutant(Reads.confirm, "read_id == self._id", "True"),
    "a read does not wait for its index": Mutant(Reads.serve, "read.min_index > applied or ", ""),
    # Disk
    "the WAL is not synced": Mutant(Wal._append, "self._folder.sync(segment.name)", "pass"),
    "a new segment's name is not synced": Mutant(folder.write_whole, "folder.sync_names()", "pass"),
    "recovery trusts the page cache": Mutant(
        Wal.recover,
        "write_whole(self._folder, last.name,",
        "found.torn and write_whole(self._folder, last.name,",
    ),
    "recovery trusts an fsync after a failed one": Mutant(
        Wal.recover,
        "write_whole(self._folder, last.name,",
        "self._folder.sync(last.name); self._folder.sync_names()\n"
        "    found.torn and write_whole(self._folder, last.name,",
    ),
    "the log is trimmed before the checkpoint is durable": Mutant(
        Saver.advance,
        "self._is_busy, self._started_ms = True, now_ms",
        "self._is_busy, self.saved = True, summary",
    ),
    "a snapshot replaces newer state": Mutant(
        SnapshotReceiver._is_needed, "return chunk", "return True or chunk"
    ),
    "a damaged chunk is taken": Mutant(
        SnapshotReceiver.on_chunk, " or crc32(chunk.data) != chunk.checksum", ""
    ),
    "a leader with a stalled disk stays": Mutant(Raft._check_leadership, "self._is_disk_stalled()", "False"),
    "a rolled-back node carries on": Mutant(Raft._on_append, "if has_shrunk and not", "if False and not"),
    "a torn tail excuses any rollback": Mutant(Tear.explains, "acknowledged_index <= self.max_index", "True"),
    "a torn node's vote counts in full": Mutant(Tally.wins, " + self.needs_one_more", ""),
    "torn nodes wait for more votes than there are": Mutant(Tally.wins, "len(members.voters))", "99)"),
    "a second start forgets the torn tail": Mutant(Wal.recover, "tear=self._read_tear()", "tear=None"),
    "a repaired node stays in doubt": Mutant(Raft._is_repaired, "return durable", "return False and durable"),
    "a torn tail takes the vote with it": Mutant(
        Wal.write, "(batch.term, batch.vote) != self._ballot", "False"
    ),
    # Rescue
    "a recovery drops what it does not know to be committed": Mutant(
        Origin.recover,
        "index, found.log.last.index))",
        "index, max(found.commit_index, summary.position.index)))",
    ),
    "a rescued cluster uses revisions again": Mutant(
        Origin._past, "if is_clock_wrong or", "return number\n    if is_clock_wrong or"
    ),
    # Upgrades
    "the version rises before anyone has marked": Mutant(
        Upgrade.agreed_version, "self.recorded.get", "self.supported.get"
    ),
    "the version rises past a member that is down": Mutant(
        Upgrade.agreed_version, "member.id, UNKNOWN)", "member.id, 99)"
    ),
    "the version rises past a learner": Mutant(
        Upgrade.agreed_version, "in members.members", "in members.members if member.voter"
    ),
    "a node agrees before its mark is durable": Mutant(
        Upgrade.advance,
        "self._is_recording = True",
        "self._is_recording, self.recorded[self._me] = True, target",
    ),
    "a node of the earlier release joins after the rise": Mutant(
        members.ChangeMember.is_stale, 'self.verb == "add"', "False"
    ),
    "entries follow the rise before it is applied": Mutant(
        Intake.do_chores, "agreed_version, now_ms)", "agreed_version, now_ms); self._barrier_index = 0"
    ),
    "the leader takes a command of the next version": Mutant(
        Intake.admit, "decode_forwarded(data, version)", f"decode_forwarded(data, {LATEST_VERSION})"
    ),
    "commands have the next version's fields too soon": Mutant(
        commands.encode_command, "version == LATEST_VERSION", "True"
    ),
    "the version never rises": Mutant(Intake.do_chores, "agreed_version > summary.version", "False"),
    # Clocks
    "a leader trusts its own clock": Mutant(
        ClusterClock.now_ms, "abs(own_ms - median_ms) <= TOLERATED_SKEW_MS", "True"
    ),
    "of two clocks the earlier is believed": Mutant(
        ClusterClock.now_ms, "abs(low - log_time_ms) <= abs(high - log_time_ms)", "True"
    ),
    "a leader does not wait to hear other clocks": Mutant(
        ClusterClock.has_heard, "return ", "return True or "
    ),
    "the log's time never steps back": Mutant(timers.steps_back, "return ", "return False and "),
    "a temporary change keeps its end by the wrong clock": Mutant(
        revisions.Temporary.step_back, "self.due_ms - by_ms", "self.due_ms"
    ),
    # Membership, time and secrets
    "a timer stores a plain value under a secret key": Mutant(
        secrets.as_stored, "not needs_conversion(state, op)", "True"
    ),
    "a membership change outlives its entry": Mutant(Log.cut_after, " if change[0] <= index", ""),
    "a move demotes a voter": Mutant(members.changed, "present, url=", "present, voter=False, url="),
    "a promotion does not wait for the change before": Mutant(
        Intake.do_chores,
        "learner and self._can_change_members(state)",
        "learner and raft.can_change_members()",
    ),
    "apply leaves protections to the planner": Mutant(
        approvals.carry_out, " or state[protections.PROTECTIONS]", ""
    ),
    "an author approves their own proposal": Mutant(
        approvals.check_approvable, "is_same_person(state, approver, proposal.by)", "False"
    ),
    "one person's approval counts twice": Mutant(
        approvals._approvals_with, " if not is_same_person(state, each, by)", ""
    ),
    "an earlier schedule passes a protection": Mutant(
        SetProtection.apply, "pause(state, {name}, by)", "pass"
    ),
    "drift goes unnoticed": Mutant(DriftCheck.compare, "theirs != self._own[index]", "False"),
    "applying reads the node's clock": Mutant(
        Driver._apply, "index += 1", "index += 1; summary.time_ms = self._host.wall_ms()"
    ),
    "a plain value follows the write that makes its key secret": Mutant(
        Intake._screen, "if self._becoming_secret and", "if False and"
    ),
    "a plain value follows the timer that makes its key secret": Mutant(
        Intake._propose_chore, "if action.is_barrier:", "if False:"
    ),
    **{name: Mutant(*bug) for name, bug in LOCK_MUTANTS.items()},
}
# These show only where empty nodes form a cluster by themselves.
FORMING_MUTANTS = {
    "a silent peer is taken to be empty": Mutant(Newcomer._found, "if survey.failures:", "if False:"),
    "one round of answers is enough to found": Mutant(Newcomer._found, "other.sees != everyone", "False"),
    "every empty node founds": Mutant(Newcomer._found, "founder != self._member", "False"),
    "wiped nodes outvote the one with the data": Mutant(
        Newcomer._advance,
        "self._own_charter(survey):",
        "self._own_charter(survey) or (_leader_address(survey) == '' and any(isinstance(answer, Empty) "
        "for answer in survey.answers.values()) and await self._found(survey)):",
    ),
    "a charter is shown before it is recorded": Mutant(
        Newcomer._adopt, "self._host.record_charter(charter)", "pass"
    ),
    "a restart forgets the charter": Mutant(Newcomer.__init__, "if charter else", "if False else"),
    "a wiped node takes its former place in the charter": Mutant(
        Newcomer._own_charter, "charter.names(self._member)", "True"
    ),
    "a new cluster starts before all have recorded it": Mutant(
        Newcomer._start, "if late and", "if False and"
    ),
    "a new cluster waits for a member that was wiped": Mutant(
        Newcomer._start, " and charter.names(answer.member)", ""
    ),
    "a wiped member can never return": Mutant(replacing.predecessor, "return namesake", "return None"),
    "a running member is replaced by its namesake": Mutant(
        replacing.predecessor, "if silent_ms <", "if False and 0 <"
    ),
}
MUTANTS |= FORMING_MUTANTS | {name: Mutant(*bug) for name, bug in (CANARY_MUTANTS | WRITE_MUTANTS).items()}


def hunt(name, max_seeds):
    """The first run that fails with this bug in place, or None."""
    run = partial(simulate, forming=name in FORMING_MUTANTS)
    if name in WRITE_MUTANTS:  # whose seeds take a hundred times as long
        run, max_seeds = random_writes.run, max(max_seeds // 100, 1)
    seeds = canaries.SEEDS[:max_seeds] if name in CANARY_MUTANTS else range(max_seeds)
    with MUTANTS[name].planted():
        found = next((result for result in map(run, seeds) if result.failure), None)
    assert not (found and run(found.seed).failure), f"seed {found.seed} fails without any mutant"
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation.mutants", description=__doc__)
    parser.add_argument("words", nargs="?", default="", help="only the mutants with this in their name")
    parser.add_argument("--seeds", type=int, default=20_000, help="give up after so many (default: 20000)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes (default: one per core)")
    options = parser.parse_args()
    names, found = [name for name in MUTANTS if options.words in name], 0
    if not names:
        parser.error(f"no mutant has {options.words!r} in its name")
    with ProcessPoolExecutor(options.jobs) as pool:
        for name, result in zip(names, pool.map(partial(hunt, max_seeds=options.seeds), names), strict=True):
            found += bool(result)
            verdict = f"seed {result.seed}: {result.failure[:150]}" if result else "SURVIVED"
            print(f"{name}\n    {verdict}", flush=True)
    print(f"{found} of {len(names)} mutants found.")
    return found < len(names)


if __name__ == "__main__":
    sys.exit(main())
