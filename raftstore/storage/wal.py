"""The write-ahead log: numbered segment files of checksummed batches.

A segment is a header and then frames:

    header   "raftwal\\n", version (4 bytes), salt (8), CRC-32 of all that (4)
    frame    salt (8), length (4), CRC-32 of salt, length and payload (4), payload (a msgpack `Batch`)

The salt is random, so recovery can search for frames without taking a stored value for one.

A batch that changes the term or the vote is followed by an empty one, so a torn tail never takes either with
it. The file `torn` says that a tail was cut, until a leader has repaired the log.
"""

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec
from zlib_ng.zlib_ng import crc32

from raftstore.raft.log import Batch, Log, Position, Tear
from raftstore.raft.membership import Membership, NodeId
from raftstore.storage.errors import Damage, check_version
from raftstore.storage.folder import DiskFolder, write_whole

VERSION = 1
SEGMENT_BYTES = 8 << 20
TEAR_FILE = "torn"
# No entry that holds a command is smaller on disk.
_MIN_ENTRY_BYTES = 32
_MAGIC = b"raftwal\n"
_HEADER = struct.Struct(">8sI8s")
_FRAME = struct.Struct(">8sI")
_CRC = struct.Struct(">I")
HEADER_BYTES = _HEADER.size + _CRC.size
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Batch).decode


@dataclass
class Segment:
    number: int
    salt: bytes
    size_bytes: int = HEADER_BYTES
    highest_index: int = 0

    @cached_property
    def name(self) -> str:
        return f"{self.number:010}.wal"

    def add(self, batch: Batch) -> bytes:
        """Counts the batch in, and returns its frame."""
        payload = _encode(batch)
        head = _FRAME.pack(self.salt, len(payload))
        frame = head + _CRC.pack(crc32(payload, crc32(head))) + payload
        self.size_bytes += len(frame)
        self.highest_index = max(self.highest_index, batch.last.index)
        return frame


@dataclass(slots=True)
class Recovered:
    """`torn` says what was cut just now, if anything. `tear` also covers earlier starts."""

    log: Log
    # The files hold no entry up to this index.
    start_index: int
    term: int = 0
    vote: NodeId | None = None
    commit_index: int = 0
    torn: str = ""
    tear: Tear | None = None


class Wal:
    def __init__(
        self, folder: DiskFolder, random_bytes: Callable[[int], bytes], segment_bytes: int = SEGMENT_BYTES
    ) -> None:
        self._folder, self._random_bytes, self._segment_bytes = folder, random_bytes, segment_bytes
        self._segments: list[Segment] = []
        self._ballot: tuple[int, NodeId | None] = (0, None)

    def create(self) -> None:
        self._start_segment(1)

    def recover(self, checkpoint: Position, members: Membership) -> Recovered:
        """Reads the log back, given the checkpoint's position and its members."""
        numbers = [int(name[:-4]) for name in self._folder.names() if re.fullmatch(r"\d{10}\.wal", name)]
        if not numbers or numbers != list(range(numbers[0], numbers[-1] + 1)):
            raise Damage(f"WAL segments are missing from {self._folder.describe('')}")
        found = Recovered(Log(checkpoint, members), checkpoint.index, tear=self._read_tear())
        for number in numbers:
            for batch in self._read_segment(number, found, is_last=number == numbers[-1]):
                if found.log.holds(batch.after):
                    found.log.cut_after(batch.after.index)
                else:  # the first batch that is kept, or the first after a snapshot
                    found.log.reset(batch.after, members)
                found.log.append(batch.entries)
                found.start_index = min(found.start_index, batch.after.index)
                found.term, found.vote, found.commit_index = batch.term, batch.vote, batch.commit_index
        if found.log.base.index > checkpoint.index:
            raise Damage(f"The WAL in {self._folder.describe('')} starts after the end of the checkpoint")
        if found.torn:  # before the cut, which leaves no other trace
            write_whole(self._folder, TEAR_FILE, msgspec.json.encode(found.tear))
        # What was read may be in the page cache alone. An fsync would not do: after one has failed, the
        # kernel takes the pages for written. The copy also leaves out a torn tail.
        last = self._segments[-1]
        kept = self._folder.read(last.name)[: last.size_bytes]
        if found.term:  # the crash may have come between a vote and the batch that follows it
            kept += last.add(Batch(found.term, found.vote, found.commit_index, found.log.last, []))
        write_whole(self._folder, last.name, kept)
        self._ballot = (found.term, found.vote)
        found.log.written_index = found.log.durable_index = found.log.last.index
        return found

    def write(self, batch: Batch, trim_through: int = 0) -> None:
        """Makes the batch durable, then drops the segments that hold nothing past `trim_through`.

        After an error the WAL must not be used again: the kernel may have dropped the pages, so a second
        fsync would report false success.
        """
        segment = self._segments[-1]
        if segment.size_bytes >= self._segment_bytes:
            segment = self._start_segment(segment.number + 1)
        is_first = segment.size_bytes == HEADER_BYTES
        self._append(segment, batch)
        if (batch.term, batch.vote) != self._ballot:
            self._ballot = (batch.term, batch.vote)
            self._append(segment, Batch(batch.term, batch.vote, batch.commit_index, batch.last, []))
        if is_first:  # damage to the only batch would pass for a torn tail, and take term and vote with it
            return
        while self._segments[0] is not segment and self._segments[0].highest_index <= trim_through:
            self._drop_oldest()

    def start_over(self, batch: Batch) -> None:
        """Like `write`, but drops all else. The batch must hold every entry that follows the checkpoint."""
        self._ballot = (batch.term, batch.vote)
        empty = Batch(batch.term, batch.vote, batch.commit_index, batch.last, [])
        self._start_segment(self._segments[-1].number + 1, batch, empty)
        while len(self._segments) > 1:
            self._drop_oldest()

    def forget_tear(self) -> None:
        """If a power loss brings the file back, the node is only found to be repaired once more."""
        if TEAR_FILE in self._folder.names():
            self._folder.remove(TEAR_FILE)

    @property
    def size_bytes(self) -> int:
        return sum(segment.size_bytes for segment in self._segments[:])

    def _append(self, segment: Segment, batch: Batch) -> None:
        self._folder.append(segment.name, segment.add(batch))
        self._folder.sync(segment.name)

    def _drop_oldest(self) -> None:
        self._folder.remove(self._segments.pop(0).name)
        self._folder.sync_names()  # one by one, so that a power loss leaves no gap

    def _read_tear(self) -> Tear | None:
        if TEAR_FILE not in self._folder.names():
            return None
        try:
            return msgspec.json.decode(self._folder.read(TEAR_FILE), type=Tear)
        except msgspec.DecodeError as error:
            raise Damage(f"{self._folder.describe(TEAR_FILE)} cannot be read: {error}") from error

    def _start_segment(self, number: int, *batches: Batch) -> Segment:
        segment = Segment(number, self._random_bytes(8))
        header = _HEADER.pack(_MAGIC, VERSION, segment.salt)
        frames = b"".join(map(segment.add, batches))
        write_whole(self._folder, segment.name, header + _CRC.pack(crc32(header)) + frames)
        self._segments.append(segment)
        return segment

    def _read_segment(self, number: int, found: Recovered, *, is_last: bool) -> Iterator[Batch]:
        segment = Segment(number, b"")
        data, path = self._folder.read(segment.name), self._folder.describe(segment.name)
        header = data[: _HEADER.size]
        if not header.startswith(_MAGIC) or data[_HEADER.size : HEADER_BYTES] != _CRC.pack(crc32(header)):
            raise Damage(f"{path} is damaged at offset 0")
        _, version, segment.salt = _HEADER.unpack(header)
        check_version(path, version, VERSION)
        self._segments.append(segment)
        while (payload := _payload_at(data, segment.size_bytes, segment.salt)) is not None:
            batch = _decode(payload)
            segment.size_bytes += _FRAME.size + _CRC.size + len(payload)
            segment.highest_index = max(segment.highest_index, batch.last.index)
            yield batch
        if (end := segment.size_bytes) < len(data):
            # A batch is written only once the one before is durable, so only the very last can be torn.
            if not is_last or _has_frame_after(data, end, segment.salt):
                raise Damage(f"{path} is damaged at offset {end}")
            found.torn = f"Cut a torn tail of {len(data) - end} bytes from {path} at offset {end}"
            max_index = found.log.last.index + _torn_bytes(data, end, segment.salt) // _MIN_ENTRY_BYTES
            found.tear = Tear(found.term, max(max_index, found.tear.max_index if found.tear else 0))


def _torn_bytes(data: bytes, offset: int, salt: bytes) -> int:
    """How large the torn frame was: what is left of it, or more if its head says so."""
    left = len(data) - offset
    has_head = left >= _FRAME.size and data.startswith(salt, offset)
    return max(left, _FRAME.unpack_from(data, offset)[1]) if has_head else left


def _payload_at(data: bytes, offset: int, salt: bytes) -> memoryview | None:
    start = offset + _FRAME.size + _CRC.size
    if start > len(data) or not data.startswith(salt, offset):
        return None
    _, length = _FRAME.unpack_from(data, offset)
    payload = memoryview(data)[start : start + length]
    checksum = crc32(payload, crc32(data[offset : offset + _FRAME.size]))
    is_valid = len(payload) == length and (checksum,) == _CRC.unpack_from(data, offset + _FRAME.size)
    return payload if is_valid else None


def _has_frame_after(data: bytes, offset: int, salt: bytes) -> bool:
    while (offset := data.find(salt, offset + 1)) >= 0:
        if _payload_at(data, offset, salt) is not None:
            return True
    return False
