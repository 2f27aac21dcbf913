"""Loopback proxies in front of the nodes' peer ports, so that a test can cut the link between any two."""

import asyncio
from contextlib import suppress
from functools import partial
from threading import Thread

import psutil

from tests.cluster.harness import free_port


class PeerProxy:
    """Either node may dial, and a connection carries both directions. So a link is known by its two ends."""

    def __init__(self, cluster):
        self._cluster, self._servers = cluster, []
        self._cut, self._closes = set(), False
        self._bytes_per_s = {}
        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def options_for(self, name):
        """What makes the others reach the node of that name through here."""
        port = free_port()
        self._servers.append(self._run(asyncio.start_server(partial(self._relay, name), "127.0.0.1", port)))
        return "--advertise-peer", f"127.0.0.1:{port}"

    def form(self):
        """Three nodes that reach each other through here."""
        cluster = self._cluster.form(1, *self.options_for("n1"))
        for name in ("n2", "n3"):
            cluster.join(cluster.new_node(name), *self.options_for(name)).start(wait=False)
        cluster.wait_until_healthy()

    def cut(self, node, others, *, closes=False):
        """The links go silent, as when packets are dropped; or with `closes` they are reset."""
        self._closes, self._cut = closes, {frozenset((node.name, other.name)) for other in others}

    def slow(self, node, *, bytes_per_s):
        """Each link of the node, in each direction."""
        self._bytes_per_s = {node.name: bytes_per_s}

    def mend(self):
        self._cut, self._bytes_per_s = set(), {}

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _close(self):
        for server in self._servers:
            server.close()
        await asyncio.sleep(0.05)  # for connections that were just accepted to get their relay
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _dialler(self, port):
        """The hello is encrypted, so the kernel is asked whose socket it is."""
        for node in self._cluster.running:
            with suppress(psutil.Error):
                if any(
                    it.laddr.port == port for it in psutil.Process(node.process.pid).net_connections("tcp4")
                ):
                    return node.name
        return None

    async def _relay(self, name, reader, writer):
        writers = [writer]
        # ValueError: the leader may dial a joining node before the harness lists it.
        with suppress(OSError, ValueError, asyncio.CancelledError):
            link = frozenset((name, self._dialler(writer.get_extra_info("peername")[1])))
            [target] = [node for node in self._cluster.nodes if node.name == name]
            far_reader, far_writer = await asyncio.open_connection(*target.peer.split(":"))
            writers.append(far_writer)
            await asyncio.gather(self._pump(link, reader, far_writer), self._pump(link, far_reader, writer))
        for end in writers:
            end.close()

    async def _pump(self, link, reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                while link in self._cut and not self._closes:
                    await asyncio.sleep(0.01)
                if link in self._cut:
                    break
                for name in link & self._bytes_per_s.keys():
                    await asyncio.sleep(len(data) / self._bytes_per_s.get(name, 1e9))
                writer.write(data)
                await writer.drain()
        writer.close()
