"""A cluster is lost in the middle of its troubles, and a new one is made from a backup or a survivor."""

from random import Random

from raftstore.node.lifecycle.origin import Origin
from raftstore.raft.membership import Member, Membership
from raftstore.state.schedules import SCHEDULED
from raftstore.storage.wal import Wal
from tests.simulation.cluster import Cluster
from tests.simulation.disk import Killed, SimulatedCheckpoint, SimulatedFolder
from tests.simulation.machine import EPOCH_MS
from tests.simulation.world import check


def outlive(lost, faults):
    """Lets the faults run for a while, destroys the cluster, and returns its successor of one node."""
    world, random = lost.world, lost.world.random
    world.run_for(world.span_ms(300, 1500))
    source = random.choice(_with_data(lost.machines.values())).checkpoint
    backup, kept_index = source.backup(), source.position.index
    world.run_for(world.span_ms(1, 1500))

    survivor = random.choice(_with_data(lost.running) or [None]) if world.chance(0.7) else None
    if survivor:
        kept_index = lost.ledger.last_shared_index(survivor.process.raft.log)
    for machine in lost.machines.values():
        machine.retire("its cluster is lost")
    faults.end()
    folder, checkpoint = _recover(lost, survivor) if survivor else _restore(lost, backup)

    state, old = checkpoint.load(), lost.ledger.state.summary
    lost.ledger.check_kept(kept_index, checkpoint.latest_rows())
    check(state.summary.revision > old.revision, "a rescued cluster uses no revision again")
    check(state.summary.position.index > old.position.index, "a rescued cluster uses no id again")
    check(state.summary.cluster_id != old.cluster_id, "a rescued cluster has a new id")
    is_waiting = any(change.is_waiting for change in state[SCHEDULED].values())
    check(not is_waiting, "a rescued cluster pauses its scheduled changes")
    cluster = Cluster(world, state=state)
    [machine] = cluster.machines.values()
    machine.folder, machine.checkpoint = folder, checkpoint
    return cluster


def _with_data(machines):
    return [machine for machine in machines if machine.checkpoint.position.index]


def _origin(world, member):
    members = Membership((Member(member.id, member.name, voter=True),))
    return Origin(f"cluster{world.number('cluster')}", members, EPOCH_MS + int(world.now_ms))


def _restore(lost, backup):
    world = lost.world
    world.reach("restored from a backup")
    folder = SimulatedFolder(Random(world.random.random()))
    Wal(folder, world.random.randbytes).create()
    checkpoint = SimulatedCheckpoint.restored(folder, backup)
    state = checkpoint.load()
    _origin(world, lost.new_member()).restore(state)
    checkpoint.save(*state.take_delta())
    return folder, checkpoint


def _recover(lost, survivor):
    """The power may fail before, in the middle and after, and the operator may run it again."""
    world, folder, checkpoint = lost.world, survivor.folder, survivor.checkpoint
    world.reach("recovered from a survivor", survivor)
    is_done = False
    while not is_done or world.chance(0.2):
        if world.chance(0.5):
            folder.lose_power()
        folder.operations_left = world.random.choice([0, world.random.randint(1, 6)])
        state, wal = checkpoint.load(), Wal(folder, world.random.randbytes)
        try:
            damage = _origin(world, survivor.member).recover(state, wal)
            checkpoint.save(*state.take_delta())
        except Killed:
            world.reach("recovery from a survivor cut short")
        else:
            check(not damage, f"no crash damages a log, but {damage}")
            is_done = True
    folder.operations_left = 0
    if world.chance(0.5):
        folder.lose_power()
    return folder, checkpoint
