"""The few file operations that the WAL needs. None is durable until the matching sync."""

import os
from contextlib import closing
from pathlib import Path

import msgspec

from raftstore.model.flushing import flush, flush_path


class DiskFolder:
    """Keeps the last file that was written open. The simulator has a stand-in that loses power."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._open: tuple[str, int] | None = None

    def describe(self, name: str) -> str:
        return str(self.path / name)

    def names(self) -> list[str]:
        return sorted(os.listdir(self.path))

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def append(self, name: str, data: bytes) -> None:
        descriptor, rest = self._descriptor(name), memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]

    def sync(self, name: str) -> None:
        flush(self._descriptor(name))

    def rename(self, name: str, to: str) -> None:
        self.close()
        os.replace(self.path / name, self.path / to)

    def remove(self, name: str) -> None:
        self.close()
        os.remove(self.path / name)

    def sync_names(self) -> None:
        flush_path(self.path)

    def close(self) -> None:
        if self._open:
            os.close(self._open[1])
            self._open = None

    def _descriptor(self, name: str) -> int:
        if self._open is None or self._open[0] != name:
            self.close()
            self._open = (name, os.open(self.path / name, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))
        return self._open[1]


def write_whole(folder: DiskFolder, name: str, data: bytes) -> None:
    """Creates or replaces a file, so that a crash leaves either the old one or the new one."""
    partial = f"{name}.partial"
    if partial in folder.names():
        folder.remove(partial)
    folder.append(partial, data)
    folder.sync(partial)
    folder.rename(partial, name)
    folder.sync_names()


def write_json(path: Path, content: object) -> None:
    with closing(DiskFolder(path.parent)) as folder:
        write_whole(folder, path.name, msgspec.json.format(msgspec.json.encode(content)) + b"\n")
