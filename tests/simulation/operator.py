"""Someone who changes the membership in the middle of the trouble, and sees each change through."""

from msgspec.structs import replace

from raftstore.state.documents import Summary
from raftstore.state.members import ChangeMember, enrolment
from raftstore.state.versions import LATEST_VERSION
from raftstore.storage.wal import TEAR_FILE


class Operator:
    """Removes one member at a time, and destroys a disk only if the rest are a majority."""

    def __init__(self, cluster):
        self.cluster, self.world = cluster, cluster.world
        self.open_tasks, self._is_removing = 0, False

    def act(self):
        members, random = self.cluster.members, self.world.random
        member = random.choice(members.members)
        task = random.choice(["join", "join", "remove", "remove", "replace", "move"])
        if task == "join" and len(members.members) + self.open_tasks < 5:
            self.join()
        elif task == "move":
            moved = ChangeMember("move", replace(member, url=f"http://{random.getrandbits(16)}"))
            self.cluster.propose(lambda _: moved, lambda _: None)
        elif self._is_removing or member.id not in self.cluster.machines:
            return
        elif task == "remove" and members.voters != [member.id]:
            self._remove(member, lambda: None)
        elif task == "replace" and len(members.voters) >= 3:
            self.cluster.machines[member.id].retire("its directory was wiped")
            self.replace(member)

    def give_up_on_lost_copies(self):
        """A node with a torn tail can make an election wait for a wiped one. The runbook's way out."""
        cluster = self.cluster
        if any(cluster.machines[voter].retired for voter in cluster.members.voters):
            for machine in cluster.running:
                if machine.process.raft.torn_term:
                    machine.crash(loses_power=False, down_ms=1)
                    machine.folder.remove(TEAR_FILE)

    def replace(self, member):
        self.world.reach("node replaced", member.id)
        self._remove(member, lambda: self.join(member.name))

    def join(self, name=None):
        cluster, member = self.cluster, self.cluster.new_member(name)

        def lay_out():
            summary = cluster.ledger.state.summary
            cluster.add_machine(member, Summary(summary.cluster_id, "", summary.members, summary.keyring))

        self._insist(ChangeMember("add", member, LATEST_VERSION), lay_out)

    def _remove(self, member, then):
        def removed():
            self._is_removing = False
            then()

        self._is_removing = True
        self._insist(ChangeMember("remove", member), removed)

    def _insist(self, change, then):
        def plan(state):
            return enrolment(state, change.member, change.version) if change.verb == "add" else change

        def attempt():
            if bool(self.cluster.members.get(change.member.id)) == (change.verb == "add"):
                self.open_tasks -= 1
                then()
            else:
                self.cluster.propose(plan, lambda _: self.world.after(30, attempt))

        self.open_tasks += 1
        attempt()
