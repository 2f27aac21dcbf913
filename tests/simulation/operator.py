"""Someone who changes the membership in the middle of the trouble, and sees each change through."""

from msgspec.structs import replace

from raftstore.state.documents import Summary
from raftstore.state.members import ChangeMember, enrolment
from raftstore.state.versions import LATEST_VERSION
from raftstore.storage.wal import TEAR_FILE
from tests.simulation.versions import releases_at


class Operator:
    """Removes one member at a time, and destroys a disk only if the rest are a majority."""

    def __init__(self, cluster):
        self.cluster, self.world = cluster, cluster.world
        self.open_tasks, self._is_removing = 0, False
        # What a new machine may have installed.
        self.releases = releases_at(cluster.ledger.state.summary.version)

    @property
    def has_room(self):
        return len(self.cluster.members.members) + self.open_tasks < 5

    def act(self):
        members, random = self.cluster.members, self.world.random
        member = random.choice(members.members)
        task = random.choice(["join", "join", "remove", "remove", "replace", "move"])
        if task == "join" and self.has_room:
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
        # A promotion counts for elections as soon as it is in a log, committed or not.
        memberships = [cluster.members, *(machine.process.raft.log.members for machine in cluster.running)]
        if any(cluster.machines[voter].retired for members in memberships for voter in members.voters):
            for machine in cluster.running:
                if machine.process.raft.torn_term:
                    machine.crash(loses_power=False, down_ms=1)
                    machine.folder.remove(TEAR_FILE)

    def replace(self, member):
        self.world.reach("node replaced", member.id)
        self._remove(member, lambda: self.join(member.name))

    def install(self, machine, release):
        if machine.release != release:
            self.world.reach("node upgraded" if release > machine.release else "node sent back", machine)
            machine.release = release
            machine.crash(loses_power=False, down_ms=self.world.span_ms(1, 100))

    def finish_upgrade(self):
        self.releases = [LATEST_VERSION]
        for machine in self.cluster.machines.values():
            self.install(machine, LATEST_VERSION)

    def join(self, name=None):
        """As `raft_join` does it. If the cluster turns its release away, the operator installs the latest."""
        cluster, member = self.cluster, self.cluster.new_member(name)
        release = self.world.random.choice(self.releases)

        def plan(state):
            nonlocal release
            if release < state.summary.version:
                self.world.reach("a joiner of the earlier release is refused")
                release = LATEST_VERSION
            cluster.referee.versions.joiners[member.id] = release
            return enrolment(state, member, release)

        def lay_out():
            summary = cluster.ledger.state.summary
            empty = Summary(summary.cluster_id, "", summary.members, summary.keyring)
            cluster.add_machine(member, empty, max(release, min(self.releases)))
            cluster.machines[member.id].directory_version = summary.version

        self._insist(plan, lambda: cluster.members.get(member.id), lay_out)

    def _remove(self, member, then):
        def removed():
            self._is_removing = False
            then()

        self._is_removing = True
        self._insist(
            lambda _: ChangeMember("remove", member), lambda: not self.cluster.members.get(member.id), removed
        )

    def _insist(self, plan, is_done, then):
        def attempt():
            if is_done():
                self.open_tasks -= 1
                then()
            else:
                self.cluster.propose(plan, lambda _: self.world.after(30, attempt))

        self.open_tasks += 1
        attempt()
