"""The peer link's frames."""

from contextlib import suppress
from itertools import pairwise
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raftstore.node.driver import messages
from raftstore.node.peers.wire import MAX_FRAME_BYTES, BadFrame, FrameReader, WireMessage, frame
from raftstore.raft.log import Entry, Position
from raftstore.raft.messages import Append, Appended, AskVote, Vote
from tests.raft.script import membership

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
numbers = st.integers(0, 2**63 - 1)
positions = st.builds(Position, numbers, numbers)
entries = st.builds(
    Entry, numbers, st.binary(), numbers, numbers, st.sampled_from([None, membership("ab", "c")])
)
any_message = st.one_of(
    st.builds(Append, numbers, positions, st.lists(entries, max_size=3), numbers, numbers, numbers),
    st.builds(Appended, numbers, numbers, numbers, numbers),
    st.builds(AskVote, numbers, positions, st.booleans()),
    st.builds(Vote, numbers, st.booleans()),
    st.builds(messages.Forward, numbers, numbers, numbers, st.lists(st.binary(), max_size=3)),
    st.builds(messages.Chunk, numbers, positions, numbers, numbers, st.binary(), numbers),
    st.builds(messages.Digests, numbers, st.dictionaries(numbers, numbers, max_size=3)),
    st.builds(messages.Removed),
)


@seeded
@given(st.lists(any_message, max_size=4), st.lists(st.integers(0, 400)))
def test_messages_arrive_whole_however_the_stream_is_cut(sent, cuts):
    stream, reader = b"".join(map(frame, sent)), FrameReader()
    pieces = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), None])]

    assert [message for piece in pieces for message in reader.feed(piece)] == sent


@seeded
@given(any_message, st.integers(1, 255))
def test_a_damaged_frame_is_refused_or_read_as_some_message_and_raises_nothing_else(message, flip):
    for offset in range(len(data := frame(message))):
        damaged = bytearray(data)
        damaged[offset] ^= flip
        with suppress(BadFrame):
            assert all(isinstance(read, get_args(WireMessage)) for read in FrameReader().feed(damaged))


def test_a_frame_past_the_limit_is_refused_by_its_length_alone():
    with pytest.raises(BadFrame, match="exceeds the limit"):
        FrameReader().feed((MAX_FRAME_BYTES + 1).to_bytes(4))


def test_a_deeply_nested_frame_is_refused():
    payload = frame(messages.Refused(1, {"a": None}))[4:-1] + b"\x91" * 100_000 + b"\xc0"

    with pytest.raises(BadFrame):
        FrameReader().feed(len(payload).to_bytes(4) + payload)
