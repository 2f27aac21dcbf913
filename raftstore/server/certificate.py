"""The node's HTTPS certificate, which follows its files as they are renewed."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from raftstore.model.errors import Invalid
from raftstore.node.peers.addresses import load_certificate

logger = logging.getLogger("raftstore")
CHECK_INTERVAL_S = 1


class Certificate:
    """Serve with `context`. Each handshake switches to the latest pair that could be loaded."""

    def __init__(self, tls_cert: str, tls_key: str) -> None:
        self._paths = tls_cert, tls_key
        self._contents = self._read()
        self.context = self._latest = load_certificate(*self._paths)
        self.context.sni_callback = lambda connection, *_: setattr(connection, "context", self._latest)

    async def keep_current(self) -> None:
        while True:
            await asyncio.sleep(CHECK_INTERVAL_S)
            await asyncio.to_thread(self.reload)

    def reload(self) -> None:
        """A renewal writes one file after the other, so a pair that does not match stops nothing."""
        if (contents := self._read()) == self._contents:
            return
        self._contents = contents
        try:
            self._latest = load_certificate(*self._paths)
        except Invalid as error:
            logger.warning("%s The previous certificate stays in use.", error)
        else:
            logger.info("Loaded a new certificate from %s", self._paths[0])

    def _read(self) -> list[bytes] | None:
        with suppress(OSError):
            return [Path(path).read_bytes() for path in self._paths]
        return None
