import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from raftstore.client import nodes, watching
from raftstore.model import errors
from tests.client.script import change, events, freeze, progress, proxy_error, refusal
from tests.cluster.harness import wait_until

pytestmark = pytest.mark.usefixtures("simulated_time")


def test_a_watch_resumes_on_another_node_after_the_last_whole_event(connect, scripted):
    steps = [
        events(change(1), progress(4), change(5)[:-9]),
        events(change(5), after=4, then=freeze),
        events(change(6), after=5),
    ]
    visits = []

    def step(handler):
        visits.append((handler.server.url, handler.path.partition("after=")[2]))
        steps[len(visits) - 1](handler)

    with connect([scripted(step).url for _ in range(3)]).watch("a") as watch:
        assert [next(watch).changes[0].value for _ in range(3)] == [1, 5, 6]

    assert [after for _, after in visits] == ["", "4", "5"]
    assert len({url for url, _ in visits}) == 3


def test_watches_spread_over_the_nodes_that_answer(connect, scripted, dead_url, monkeypatch):
    monkeypatch.setattr(nodes, "chance", random.Random(1))
    servers = [scripted(events()) for _ in range(3)]
    store = connect([dead_url, *(server.url for server in servers)])
    for _ in range(30):
        store.watch().close()

    assert min(len(server.seen) for server in servers) >= 5


def test_the_watchers_of_a_lost_node_do_not_come_back_together(
    connect, scripted, simulated_time, monkeypatch
):
    pauses = simulated_time
    monkeypatch.setattr(watching, "chance", random.Random(1))
    with connect(scripted(events(change(1))).url) as store, store.watch() as watch:
        for _ in range(20):
            next(watch)

    assert (
        min(pauses) < watching.RETURN_S / 4 and watching.RETURN_S * 3 / 4 < max(pauses) <= watching.RETURN_S
    )


def test_an_event_arrives_whole_however_it_is_cut(connect, scripted):
    def rest(handler):
        for character in ": comment\n\nid: 0\n\n" + change(1):
            handler.wfile.write(character.encode())

    with connect(scripted(events(then=rest)).url).watch() as watch:
        assert next(watch).changes[0].value == 1


@pytest.mark.parametrize(
    ("second", "raised"),
    [
        (events(change(2), cluster_id="two"), errors.Compacted),
        (refusal(errors.Compacted), errors.Compacted),
        (refusal(errors.Unauthenticated), errors.Unauthenticated),
        (proxy_error(200), errors.StoreError),
    ],
)
def test_a_watch_that_cannot_go_on_without_a_gap_raises(connect, scripted, second, raised):
    with connect(scripted(events(change(1)), second).url) as store, store.watch() as watch:
        next(watch)
        with pytest.raises(raised):
            next(watch)


def test_a_watch_with_progress_reports_quiet_seconds_and_outages(connect, scripted):
    server = scripted(events(progress(3)), refusal(errors.Unavailable))
    with connect(server.url, timeout=0.5) as store, store.watch(progress=True) as watch:
        assert (next(watch).changes, watch.revision) == ([], 3)
        with pytest.raises(errors.Unavailable):
            next(watch)


def test_a_watch_with_progress_notices_a_proxy_that_passes_on_only_the_headers(connect, scripted):
    with connect(scripted(events(then=freeze)).url, timeout=0.1) as store:
        watch = store.watch(progress=True)
        with pytest.raises(errors.Unavailable, match="proxy"):
            next(watch)


def test_a_watch_outlasts_an_outage_until_another_thread_closes_it(connect, scripted):
    server = scripted(events(change(1)), refusal(errors.Unavailable))
    with connect(server.url, timeout=0.3) as store, ThreadPoolExecutor() as pool:
        watch = store.watch()
        seen = pool.submit(list, watch)
        wait_until(lambda: len(server.seen) > 12, "more attempts than one deadline holds")

        watch.close()

        assert [event.revision for event in seen.result(30)] == [1]
