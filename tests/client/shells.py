"""Gives `AsyncClient` the face of `Client`, so that each test runs against both."""

import asyncio
import inspect
import threading

from raftstore.client import AsyncClient


class Loop:
    """An event loop on a thread of its own."""

    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def stop(self):
        self.run(self._loop.shutdown_asyncgens())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run(self, awaitable):
        async def result():
            return await awaitable

        return asyncio.run_coroutine_threadsafe(result(), self._loop).result()

    def settle(self, result):
        if inspect.isawaitable(result):
            result = self.run(result)
        if type(result) is tuple:
            return tuple(map(self.settle, result))
        is_async = hasattr(result, "__anext__") or hasattr(result, "__aenter__")
        return Awaited(self, result) if is_async else result

    def client(self, *args, **options):
        return Awaited(self, AsyncClient(*args, **options))


class Awaited:
    def __init__(self, loop, inner):
        self._loop, self._inner = loop, inner

    def __repr__(self):
        return repr(self._inner)

    def __getattr__(self, name):
        found = getattr(self._inner, name)
        return (
            (lambda *args, **options: self._loop.settle(found(*args, **options)))
            if callable(found)
            else found
        )

    def __enter__(self):
        return self._loop.settle(self._inner.__aenter__())

    def __exit__(self, *failure):
        return self._loop.run(self._inner.__aexit__(*failure))

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self._loop.run(anext(self._inner))
        except StopAsyncIteration:
            raise StopIteration from None
