"""People who protect a prefix, write under it in every way, and approve whatever they come across."""

from raftstore.state.approvals import PROPOSALS, CloseProposal
from raftstore.state.commands import decode_action
from raftstore.state.documents import PLACE_BITS, KeyOp, RevisionNote
from raftstore.state.keys import FinishTemporary, WriteKeys
from raftstore.state.protections import ProtectionRecord, SetProtection
from raftstore.state.schedules import SCHEDULED, ResumeScheduled, Schedule
from tests.simulation.machine import EPOCH_MS
from tests.simulation.world import check

GUARDED = "guarded"
PEOPLE = ("ann", "Ann", "bob", "cy")


class Reviewers:
    def __init__(self, cluster, clients):
        self.cluster, self.clients, self.world = cluster, clients, cluster.world
        self._rest()
        self._rest()

    def _rest(self, _=None):
        if not self.clients.are_stopping:
            self.world.after(self.world.span_ms(1, 80), self._act)

    def _act(self):
        choose, state = self.world.random.choice, self.cluster.ledger.state
        op = KeyOp(f"{GUARDED}/{choose('abc')}", b"%d" % self.world.number("value"))
        due_ms, ttl_ms = EPOCH_MS + int(self.world.now_ms) + choose([0, 300]), choose([None, None, 100])
        write = choose(
            [
                lambda state: WriteKeys([op], state.summary.schemas_stamp, ttl_ms=ttl_ms),
                lambda state: WriteKeys([], state.summary.schemas_stamp, clear=(GUARDED,)),
                lambda state: Schedule(op, state.summary.schemas_stamp, due_ms),
                lambda state: ResumeScheduled(max(state[SCHEDULED], default="0")),
                lambda state: FinishTemporary(op.key, keep=True),
            ]
        )
        waiting = sorted((name for name, each in state[PROPOSALS].items() if each.state == "open"), key=int)
        options = {"person": choose(PEOPLE)}
        match choose(["protect", "write", "write", "propose", "propose", *["approve"] * 4, "reject"]):
            case "protect":
                protection = choose([None, ProtectionRecord(1), ProtectionRecord(1), ProtectionRecord(2)])
                self.cluster.propose(lambda _: SetProtection(GUARDED, protection), self._rest)
            case "approve" if waiting:
                proposal = state[PROPOSALS][name := waiting[-1]]
                template = decode_action(proposal.template)
                self.cluster.propose(
                    lambda state: template.filled(proposal.ops, state.summary.schemas_stamp),
                    self._rest,
                    approves=name,
                    **options,
                )
            case "reject" if waiting:
                self.cluster.propose(lambda _: CloseProposal(waiting[0]), self._rest, **options)
            case task:
                self.cluster.propose(write, self._rest, is_proposal=task != "write", **options)


def check_approved(world, protection, delta):
    """Under a protection, each change is a way back, or enough other people have approved it."""
    for row_id, key, _, _, person, _, _ in delta.rows if protection else ():
        note = delta.notes.get(row_id >> PLACE_BITS, RevisionNote())
        if key.startswith(GUARDED) and note.cause != "ended":
            # One who resumes a change is its proposer, and so its first author may approve that.
            others = {name.lower() for name in note.approved_by} - {"" if note.cause else person.lower()}
            check(len(others) >= protection.approvals, f"a change to {key} has its approvals")
            world.reach("an approved change is applied")
