from types import SimpleNamespace

from raftstore.model.limits import MAX_HELD_INPUT_BYTES
from raftstore.server.connection import ConnectionLimits


class Holder(SimpleNamespace):
    __hash__ = object.__hash__

    def held_bytes(self):
        return self.size_bytes

    def drop_input(self):
        self.size_bytes *= self.is_answering
        return not self.is_answering


def test_past_the_limit_on_input_the_quietest_unfinished_requests_are_dropped():
    connection_limits = ConnectionLimits(100)
    holders = [
        Holder(active_at=n, size_bytes=MAX_HELD_INPUT_BYTES // 8, is_answering=n == 0) for n in range(9)
    ]

    for holder in holders:
        connection_limits.count_input(holder)

    assert [holder.active_at for holder in holders if not holder.size_bytes] == [1, 2]
