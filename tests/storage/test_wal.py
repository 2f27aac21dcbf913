"""Recovery of the write-ahead log, after every cut and every flipped byte of logs drawn from seeds."""

import errno
import re
from itertools import pairwise
from random import Random
from zlib import crc32

import pytest

from raftstore.raft.log import Batch, Entry, Position, Tear
from raftstore.raft.membership import Membership
from raftstore.storage.errors import Damage, StorageError
from raftstore.storage.folder import DiskFolder
from raftstore.storage.wal import HEADER_BYTES, Wal
from tests.simulation.disk import File, Killed, SimulatedFolder

START = Position(0, 0)
FIRST = "0000000001.wal"
SEEDS = range(8)
salts = Random(0)


def opened(folder, segment_bytes=1 << 20):
    return Wal(folder, salts.randbytes, segment_bytes)


def created(folder=None, segment_bytes=1 << 20):
    folder = folder or SimulatedFolder(Random(0))
    wal = opened(folder, segment_bytes)
    wal.create()
    return folder, wal


def recovered(folder, checkpoint=START):
    found = opened(folder).recover(checkpoint, Membership())
    return found.term, found.vote, found.log.between(found.log.base.index, found.log.last.index)


def holding(files):
    folder = SimulatedFolder(Random(0))
    folder.files = {name: File(bytes(data)) for name, data in files.items()}
    return folder


def frame_starts(data, offset=HEADER_BYTES):
    salt = data[HEADER_BYTES : HEADER_BYTES + 8]
    return [found.start() for found in re.compile(re.escape(salt)).finditer(data, offset)]


def story(seed):
    """Batches that vote, append and overwrite, and what a plain list holds before and after each."""
    random, entries, batches, states = Random(seed), [], [], [(0, None, [])]
    for term in range(1, 9):
        kept = entries[: random.choice([len(entries), random.randint(0, len(entries))])]
        new = [Entry(term, random.randbytes(random.randrange(30))) for _ in range(random.randrange(4))]
        vote, entries = random.choice([None, "a", "b"]), kept + new
        batches.append(Batch(term, vote, 0, Position(kept[-1].term, len(kept)) if kept else START, new))
        states.append((term, vote, entries))
    return batches, states


def batch_at(index, data=b"x"):
    return Batch(1, "a", 0, Position(min(index - 1, 1), index - 1), [Entry(1, data)])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_log_on_a_real_disk_reads_back_after_each_batch(seed, tmp_path):
    batches, states = story(seed)
    folder, _ = created(DiskFolder(tmp_path))
    for batch, state in zip(batches, states[1:], strict=True):
        wal = opened(folder, segment_bytes=150)
        wal.recover(START, Membership())
        wal.write(batch)
        assert recovered(folder) == state
    assert len(folder.names()) > 1


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("filling", [b"", bytes(100), b"\xff" * 7], ids=["cut", "zeros", "garbage"])
def test_any_cut_leaves_the_whole_batches_before_it_and_a_log_that_goes_on(seed, filling):
    (batches, states), (folder, wal), ends = story(seed), created(), []
    for batch in batches:
        start = wal.size_bytes
        wal.write(batch)
        ends.append(frame_starts(folder.read(FIRST), start)[1])  # each has a new term, so two frames
    data = folder.read(FIRST)
    for size in range(HEADER_BYTES, len(data)):
        left = data[:size] + filling
        whole = sum(left.startswith(data[:end]) for end in ends)
        torn = holding({FIRST: left})
        assert recovered(torn) == states[whole]

        wal = opened(torn)
        assert not wal.recover(START, Membership()).torn
        for batch in batches[whole:]:
            wal.write(batch)
        assert recovered(torn) == states[-1]


@pytest.mark.parametrize("seed", SEEDS)
def test_any_flipped_byte_before_the_last_batch_is_refused_by_file_and_offset(seed):
    folder, wal = created(segment_bytes=200)
    frames = []
    for batch in story(seed)[0]:
        sizes = {name: len(folder.read(name)) for name in folder.names()}
        wal.write(batch)
        name = folder.names()[-1]
        starts = frame_starts(folder.read(name), sizes.get(name, HEADER_BYTES))
        frames += [(name, *span) for span in pairwise([*starts, len(folder.read(name))])]
    files = {name: folder.read(name) for name in folder.names()}
    for name, start, end in frames[:-1] + [(name, 0, HEADER_BYTES) for name in files]:
        for offset in range(start, end):
            data = bytearray(files[name])
            data[offset] ^= 1 << offset % 8
            with pytest.raises(Damage, match=f"wal/{name} is damaged at offset {start}\\."):
                recovered(damaged := holding(files | {name: data}))
            assert damaged.read(name) == data


@pytest.mark.parametrize("seed", range(40))
def test_a_power_loss_at_any_operation_keeps_every_batch_that_was_finished(seed):
    batches, states = story(seed)
    for operation in range(1, 30):
        folder, wal = created(SimulatedFolder(Random(seed * operation)), segment_bytes=100)
        folder.operations_left, finished = operation, 0
        try:
            for batch in batches:
                wal.write(batch)
                finished += 1
        except Killed:
            pass
        folder.operations_left = 0
        folder.lose_power()
        assert recovered(folder) in states[finished : finished + 2]


def test_a_value_that_looks_like_a_batch_does_not_turn_a_torn_tail_into_damage():
    other, wal = created()
    wal.write(batch_at(1))
    folder, wal = created()
    wal.write(batch_at(1))
    wal.write(batch_at(2, other.read(FIRST)))

    assert recovered(holding({FIRST: folder.read(FIRST)[:-1]})) == (1, "a", [Entry(1, b"x")])


def test_damage_to_the_last_frame_takes_no_vote_with_it():
    folder, wal = created()
    wal.write(Batch(3, "b", 0, START, []))
    for _ in range(3):  # nor after a start that has cut one
        folder = holding({FIRST: folder.read(FIRST)[:-1]})
        assert recovered(folder) == (3, "b", [])


@pytest.mark.parametrize("kept_bytes", [12, 100, -1])
def test_a_torn_tail_is_remembered_with_how_far_it_could_reach_until_it_is_repaired(kept_bytes):
    folder, wal = created()
    wal.write(batch_at(1))
    start = wal.size_bytes
    wal.write(Batch(1, "a", 0, Position(1, 1), [Entry(1, bytes(25))] * 6))
    data = folder.read(FIRST)
    folder = holding({FIRST: data[:start] + data[start:][:kept_bytes]})

    assert opened(folder).recover(START, Membership()).tear == Tear(1, 7)
    folder.lose_power()
    wal = opened(folder)
    assert wal.recover(START, Membership()).tear == Tear(1, 7)
    wal.forget_tear()
    assert opened(folder).recover(START, Membership()).tear is None


def test_a_batch_read_back_after_a_failed_fsync_is_made_durable():
    folder, wal = created()
    folder.fails_next_sync = True
    with pytest.raises(OSError, match="fsync failed"):
        wal.write(batch_at(1))
    found = recovered(folder)
    folder.lose_power()

    assert recovered(folder) == found == (1, "a", [Entry(1, b"x")])


def test_a_full_disk_fails_the_write_and_harms_nothing_before_it():
    folder, wal = created()
    wal.write(batch_at(1))
    folder.is_full = True
    with pytest.raises(OSError) as failure:
        wal.write(batch_at(2))
    folder.is_full = False

    assert failure.value.errno == errno.ENOSPC
    assert recovered(folder) == (1, "a", [Entry(1, b"x")])


def test_trimming_bounds_the_log_and_keeps_what_the_checkpoint_lacks():
    folder, wal = created(segment_bytes=200)
    for index in range(1, 101):
        wal.write(batch_at(index), trim_through=index - 10)

    assert len(folder.names()) <= 5
    assert len(recovered(folder, Position(1, 90))[2]) >= 10
    with pytest.raises(Damage, match="starts after the end of the checkpoint"):
        recovered(folder, Position(1, 50))


def test_trimming_never_leaves_term_and_vote_in_one_batch_alone():
    folder, wal = created(segment_bytes=HEADER_BYTES + 1)
    wal.write(batch_at(1))
    wal.write(batch_at(2), trim_through=1)
    last = folder.files[folder.names()[-1]]
    last.cached = last.cached[:-1]

    assert recovered(folder, Position(1, 1))[:2] == (1, "a")


def test_a_missing_segment_is_refused():
    folder, wal = created(segment_bytes=1)
    for index in (1, 2):
        wal.write(batch_at(index))
    folder.remove(folder.names()[1])

    with pytest.raises(Damage, match="segments are missing"):
        recovered(folder)


def test_a_later_format_is_refused():
    header = b"raftwal\n" + (99).to_bytes(4) + bytes(8)

    with pytest.raises(StorageError, match="has format 99"):
        recovered(holding({FIRST: header + crc32(header).to_bytes(4)}))
