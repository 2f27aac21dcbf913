"""The directory or bucket that `--backup-to` names. Only this module uses obstore, which is optional."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import msgspec

from raftstore.model.errors import Invalid, Unavailable
from raftstore.model.flushing import flush_path
from raftstore.model.limits import MIB
from raftstore.node.backups.catalog import (
    CLUSTER_FOLDER,
    HEARTBEAT_FILE,
    Backup,
    Catalog,
    ClusterFolder,
    Heartbeat,
)

if TYPE_CHECKING:
    from obstore.store import LocalStore, S3Store

# A transfer may take any time while it makes progress.
STALLED_AFTER = timedelta(seconds=60)
MAX_REASON_CHARS = 300
# An error repeats the endpoint with any password, and after its message S3 may repeat a session token.
_MAY_HOLD_CREDENTIALS = re.compile(r"(?<=://)\S*@|(?<=</Message>).*|Debug source:.*", re.DOTALL)
# With its duration, each failure would be logged as a new one.
_DURATION = re.compile(r" in [\d.]+[nµm]?s\b")
# Of an error in XML, only the message is for people.
_XML = re.compile(r"(?:<\?xml|<Error\b).*?<Message>(.*?)\.?</Message>", re.DOTALL)
_FORMS = "Give a directory, or a URL such as s3://bucket/production."


class Location:
    """Every method raises `Unavailable` if the location does not answer."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:  # whose text may repeat a credential
            raise Invalid(f"--backup-to is not a valid URL. {_FORMS}") from None
        # A slash in a secret key moves the "@" into the path.
        if "@" in (parts.netloc if parts.scheme in ("", "file") else url) or (parts.scheme and parts.query):
            raise Invalid(
                "--backup-to takes no credentials or options. Put them in variables such as "
                "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
            )
        self.url, self._directory = url, None
        if not parts.scheme:
            self._directory = Path(url).absolute()
        elif parts.scheme == "file" and not parts.netloc:
            self._directory = Path(unquote(parts.path)).absolute()
        elif not (parts.scheme == "s3" and parts.netloc):
            raise Invalid(f"--backup-to is {url!r}. {_FORMS}")
        if not find_spec("obstore"):
            raise Invalid("--backup-to needs another package. Run: pip install 'raftstore[backups]'")
        self._bucket: S3Store | None = None
        # A network volume can hang for good. It then holds this thread, and neither the loop nor its pool.
        self._prober = ThreadPoolExecutor(1, "backup-directory")

    def is_within(self, directory: Path) -> bool:
        return bool(self._directory and self._directory.resolve().is_relative_to(directory.resolve()))

    async def catalog(self) -> Catalog:
        async with self._store() as store:
            top = await store.list_with_delimiter_async()
        names = [*top["common_prefixes"], *(item["path"] for item in top["objects"])]
        # A new volume has `lost+found`, and a folder made in a bucket's console lists itself without a name.
        names = sorted(name for name in names if name not in ("", "lost+found") and not name.startswith("."))
        clusters = []
        for name in filter(CLUSTER_FOLDER.fullmatch, names):
            backups = sorted(filter(None, map(Backup.at, await self.paths(name))))
            clusters.append(ClusterFolder(name, await self.heartbeat(name) or Heartbeat(), backups))
        return Catalog(clusters, [name for name in names if not CLUSTER_FOLDER.fullmatch(name)])

    async def paths(self, folder: str) -> list[str]:
        async with self._store() as store:
            return [item["path"] for item in (await store.list_with_delimiter_async(folder))["objects"]]

    async def heartbeat(self, cluster_id: str) -> Heartbeat | None:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(await self.get(f"{cluster_id}/{HEARTBEAT_FILE}"), type=Heartbeat)
        return None

    async def put_heartbeat(self, cluster_id: str, heartbeat: Heartbeat) -> None:
        await self.put(f"{cluster_id}/{HEARTBEAT_FILE}", msgspec.json.encode(heartbeat))

    async def upload(self, backup: Backup, file: Path, digest: bytes) -> None:
        """Reads it back, and deletes it unless the whole file has this SHA-256."""
        await self.put(backup.path, file)
        found = sha256()
        async for chunk in self._read(backup):
            await asyncio.to_thread(found.update, chunk)
        if found.digest() != digest:
            await self.delete([backup])
            raise Unavailable(f"{self.url} returned other bytes than were written to {backup.path}.")

    async def download(self, backup: Backup, to: Path) -> None:
        with to.open("wb") as file:
            async for chunk in self._read(backup):
                await asyncio.to_thread(file.write, chunk)

    async def delete(self, backups: Sequence[Backup]) -> None:
        for backup in backups:
            async with self._store() as store:
                with suppress(FileNotFoundError):  # a former leader was quicker
                    await store.delete_async(backup.path)

    async def get(self, path: str) -> bytes:
        """Empty if there is no such file."""
        async with self._store() as store:
            with suppress(FileNotFoundError):
                return bytes(await (await store.get_async(path)).bytes_async())
        return b""

    async def put(self, path: str, content: Path | bytes) -> None:
        async with self._store() as store:
            await store.put_async(path, content, max_concurrency=4)
            if self._directory:
                for written in (Path(path), *Path(path).parents):
                    await asyncio.to_thread(flush_path, self._directory / written)

    async def _read(self, backup: Backup) -> AsyncIterator[memoryview]:
        async with self._store() as store:
            async for chunk in (await store.get_async(backup.path)).stream(MIB):
                yield memoryview(chunk)

    @asynccontextmanager
    async def _store(self) -> AsyncIterator["LocalStore | S3Store"]:
        from obstore.exceptions import BaseError
        from obstore.store import LocalStore, S3Store

        try:
            if self._directory:
                # The library would list a directory that has vanished as an empty one, and create it again.
                if not await asyncio.wrap_future(self._prober.submit(self._directory.is_dir)):
                    problem = "is a file, not a directory" if self._directory.exists() else "does not exist"
                    raise Unavailable(f"The backup directory {self._directory} {problem}.")
                yield LocalStore(self._directory)
                return
            self._bucket = self._bucket or S3Store.from_url(
                self.url,
                # Not every S3-compatible server deletes in bulk.
                disable_bulk_delete=True,
                client_options={
                    "allow_http": os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://"),
                    "timeout": timedelta(days=1),
                    "read_timeout": STALLED_AFTER,
                },
                retry_config={"max_retries": 2},
            )
            yield self._bucket
        except (BaseError, OSError, ValueError) as error:
            text = _DURATION.sub("", _MAY_HOLD_CREDENTIALS.sub("", str(error)))
            reason = " ".join(_XML.sub(r"\1", text).split())[:MAX_REASON_CHARS]
            raise Unavailable(f"The backup location {self.url} cannot be used: {reason}.") from None
        except Unavailable:
            raise
        except Exception:  # the library panics over a request that it cannot build, and exports no such class
            raise Unavailable(
                f"No request to {self.url} can be made. Check that AWS_ENDPOINT_URL starts with https:// or "
                "http://, and that neither the URL nor any AWS variable holds a space or a line break."
            ) from None
