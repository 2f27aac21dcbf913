"""What only one of the two clients has to get right: forks, event loops and cancellation."""

import asyncio
import inspect
import os
import threading

import pytest

from raftstore.client import AsyncClient, Client
from tests.client.script import change, events, freeze, written


def test_both_clients_have_the_same_methods_with_the_same_parameters():
    def methods(kind):
        public = [name for name in dir(kind) if not name.startswith("_") and callable(getattr(kind, name))]
        return {
            name: inspect.signature(getattr(kind, name)).parameters for name in public if name != "aclose"
        }

    assert methods(Client) == methods(AsyncClient)
    assert inspect.iscoroutinefunction(AsyncClient.put) and not inspect.iscoroutinefunction(Client.put)


def in_a_child(work):
    if not (pid := os.fork()):
        try:
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0


def test_a_forked_child_uses_connections_of_its_own(scripted):
    server = scripted(written)
    with Client(server.url, "token") as store:
        store.put("a", 1)
        in_a_child(lambda: store.put("a", 1) and not store.close())
        store.put("a", 1)

    before, child, after = (address for *_, address in server.seen)
    assert before == after != child


def test_a_forked_child_resumes_a_watch_on_its_own_connection(scripted):
    server = scripted(events(change(1), change(2), then=freeze), events(change(9), after=1))
    with Client(server.url, "token") as store, store.watch() as watch:
        next(watch)
        in_a_child(lambda: next(watch).revision == 9)

        assert next(watch).revision == 2


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_one_async_client_serves_one_event_loop_after_another(scripted):
    store = AsyncClient(scripted(written).url, "token")

    assert [asyncio.run(store.put("a", 1)).revision for _ in range(3)] == [7, 7, 7]


def test_many_tasks_share_a_few_connections(scripted):
    server = scripted(written)

    async def story():
        async with AsyncClient(server.url, "token", timeout=60) as store:
            return await asyncio.gather(*(store.put("a", number) for number in range(100)))

    assert [reply.revision for reply in asyncio.run(story())] == [7] * 100
    assert len({address for *_, address in server.seen}) <= 32


def test_a_cancelled_read_of_a_watch_loses_nothing_and_keeps_the_connection(scripted):
    may_speak = threading.Event()

    def later(handler):
        may_speak.wait()
        handler.wfile.write(change(1).encode())
        freeze(handler)

    server = scripted(events(then=later))

    async def story():
        async with AsyncClient(server.url, "token") as store, store.watch() as watch:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(watch), 0.05)
            may_speak.set()
            return await anext(watch)

    assert (asyncio.run(story()).revision, len(server.seen)) == (1, 1)


def test_a_call_that_waits_does_not_hold_up_the_loop_and_can_be_cancelled(scripted):
    server = scripted(freeze, written)

    async def story():
        async with AsyncClient(server.url, "token") as store:
            waiting = asyncio.create_task(store.put("a", 1))
            while not server.seen:
                await asyncio.sleep(0.005)
            waiting.cancel()
            return await store.put("a", 2), waiting

    reply, waiting = asyncio.run(story())
    assert reply.revision == 7 and waiting.cancelled()
