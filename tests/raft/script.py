"""Cores wired together by hand. Nothing happens until a test says so: no timer fires, no message moves."""

from collections import deque
from random import Random

from raftstore.raft.core import Raft
from raftstore.raft.log import Entry, Log, Position
from raftstore.raft.membership import Member, Membership
from raftstore.raft.roles import Timing

TIMING = Timing()


def membership(voters, learners=""):
    return Membership(tuple(Member(name, name, name in voters) for name in voters + learners))


def core(name, members, terms=(), term=None, vote=None, tear=None):
    """A node as it starts, whose log has one entry of each of `terms`."""
    log = Log(Position(0, 0), members)
    log.append([Entry(each) for each in terms])
    log.written_index = log.durable_index = log.last.index
    return Raft(name, log, TIMING, Random(name), term=term or log.last.term, vote=vote, tear=tear)


def terms(raft):
    return [entry.term for entry in raft.log.between(raft.log.base.index, raft.log.last.index)]


def save(raft):
    while batch := raft.take_batch():
        raft.persisted(batch)


def said(raft):
    """What the node sends once its disk has caught up."""
    save(raft)
    return [message for _, message in raft.take_messages()]


def time_out(raft):
    raft.now_ms = max(raft.now_ms, raft.next_tick_ms)
    raft.tick()


class Script:
    """Nodes have one letter for a name. `logs` gives the terms of their entries."""

    def __init__(self, voters="abc", learners="", logs=None, term=None):
        members = membership(voters, learners)
        self.nodes = {
            name: core(name, members, (logs or {}).get(name, ()), term) for name in voters + learners
        }
        self.cut, self.slow_disks, self.delivered = set(), set(), []

    def __iter__(self):
        return iter(self.nodes.values())

    @property
    def leaders(self):
        return [node for node in self if node.role_name == "leader"]

    def split(self, *groups):
        """Only those in one group hear each other."""
        everyone = {(a, b) for a in self.nodes for b in self.nodes}
        self.cut = everyone - {(a, b) for group in groups for a in group for b in group}

    def heal(self):
        self.cut = set()

    def settle(self, until=lambda: False):
        """Delivers messages until there are none. Those still under way at `until` are lost."""
        queue = deque()
        while not until():
            for node in self:
                if node not in self.slow_disks:
                    save(node)
                queue += [(node.me, to, message) for to, message in node.take_messages()]
            if not queue:
                return
            sender, to, message = queue.popleft()
            if (sender, to) not in self.cut:
                self.delivered.append((sender, to, message))
                self.nodes[to].step(sender, message)

    def campaign(self, node, **options):
        """Everyone's leader has been silent for long enough, and this node's timer is the first to fire."""
        for other in self:
            other.now_ms += TIMING.election_ms
        time_out(node)
        self.settle(**options)

    def run(self, duration_ms):
        for _ in range(duration_ms // 10):
            for node in self:
                node.now_ms += 10
                node.tick()
            self.settle()

    def heartbeat(self, leader, **options):
        time_out(leader)
        self.settle(**options)

    def propose(self, leader, data=b"x"):
        leader.propose([Entry(leader.term, data)])
        self.settle()


def led(voters="abc", learners=""):
    """A script in which the first node leads, and its nodes."""
    script = Script(voters, learners)
    script.campaign(script.nodes[voters[0]])
    return script, *script
