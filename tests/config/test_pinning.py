import asyncio
from contextvars import copy_context

import pytest
from django.http import HttpResponse, StreamingHttpResponse

from raftstore.config import Config, ConfigMiddleware, pinned, status, wait_for


def test_a_request_sees_one_revision_and_the_next_sees_the_change(rf, shop, write):
    def view(request):
        first = shop.a
        write(a=first + 1, b=first + 1)
        write(a=first + 2, b=first + 2)
        return HttpResponse(f"{first} {shop.a} {shop.b}")

    handle = ConfigMiddleware(view)

    assert [handle(rf.get("/")).content for _ in range(2)] == [b"0 0 0", b"2 2 2"]


def test_overlapping_async_requests_each_keep_their_own_revision(rf, shop, write):
    async def view(request):
        first = shop.a
        await request.may_finish.wait()
        return HttpResponse(f"{first} {await asyncio.to_thread(lambda: shop.b)}")

    async def serve():
        handle, tasks, request = ConfigMiddleware(view), [], rf.get("/")
        request.may_finish = asyncio.Event()
        for number in (1, 2, 3):
            tasks.append(asyncio.create_task(handle(request)))
            await asyncio.sleep(0)
            write(a=number, b=number)
        request.may_finish.set()
        return [response.content for response in await asyncio.gather(*tasks)]

    assert asyncio.run(serve()) == [b"0 0", b"1 1", b"2 2"]


def test_a_streamed_body_belongs_to_its_request(rf, shop, write):
    async def chunks():
        yield str(shop.a)

    async def async_view(request):
        return StreamingHttpResponse(chunks())

    async def serve():
        response = await ConfigMiddleware(async_view)(rf.get("/"))
        write(a=2)
        return [chunk async for chunk in response]

    assert shop.a == 0
    response = ConfigMiddleware(lambda _: StreamingHttpResponse(str(shop.a) for _ in range(2)))(rf.get("/"))
    write(a=1)

    assert [(chunk, shop.a) for chunk in response] == [(b"0", 1), (b"0", 1)]
    assert asyncio.run(serve()) == [b"1"]


def test_a_task_is_pinned_by_decorator_and_an_inner_pin_changes_nothing(shop, write):
    @pinned()
    def task():
        first = shop.a
        write(a=first + 1)
        with pinned():
            assert shop.a == first
        return shop.a

    assert [task(), task(), shop.a] == [0, 1, 2]


def test_a_coroutine_is_pinned_by_decorator(shop, write):
    @pinned()
    async def task():
        first = shop.a
        write(a=first + 1)
        return shop.a

    assert [asyncio.run(task()), shop.a] == [0, 1]


def test_a_failure_releases_the_pin_also_for_work_that_inherited_it(shop, write):
    with pytest.raises(RuntimeError), pinned():
        assert shop.a == 0
        inherited = copy_context()
        write(a=1)
        raise RuntimeError

    assert shop.a == inherited.run(lambda: shop.a) == 1


def test_waiting_for_a_write_moves_the_pin_to_it(store, prefix, shop, write):
    with pinned():
        assert shop.a == 0
        wait_for(store.put(f"{prefix}/a", 1).revision, 30)
        write(a=2)

        assert shop.a == 1


def test_a_class_imported_during_a_request_is_read_at_the_requests_revision(prefix, shop, write):
    write(a=1, c=1)
    status()
    with pinned():
        write(a=2, c=2)

        class Late(Config, prefix=prefix):
            c: int = 0

        assert (Late().c, shop.a) == (1, 1)
    assert (Late().c, shop.a) == (2, 2)
