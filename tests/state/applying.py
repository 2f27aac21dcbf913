"""A state, and a way to apply one action after another to it."""

from raftstore.raft.log import Entry, Position
from raftstore.raft.membership import Membership
from raftstore.state import machine
from raftstore.state.commands import OPERATOR, Command, WriteKeys, encode_command
from raftstore.state.documents import KeyOp, Keyring, Summary
from raftstore.state.state import State


class Applying:
    def __init__(self):
        self.state = State(Summary("cluster", "", Membership(), Keyring(1, "", b"")))
        self.time_ms = 1000

    def do(self, action, by=OPERATOR, receipt=(b"", b"")):
        summary = self.state.summary
        summary.position = Position(1, summary.position.index + 1)
        entry = Entry(1, encode_command(Command(action, by, *receipt)), 0, self.time_ms)
        return machine.apply(self.state, summary.position.index, entry)

    def put(self, key, value, secret=None, **options):
        return self.do(WriteKeys([KeyOp(key, value, secret)], self.state.summary.schemas_stamp, **options))

    @property
    def values(self):
        return {key: record.value for key, record in self.state.keys.records.items()}
