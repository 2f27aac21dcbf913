"""A process that runs again after it was frozen, as on AWS Lambda."""

import pytest

from raftstore.config import pinned
from raftstore.config.worker import Worker, worker


@pytest.mark.usefixtures("store")
def test_a_request_after_a_freeze_loads_anew_although_the_feed_has_woken_first(shop, monkeypatch):
    monkeypatch.setattr(Worker, "_keep_time", lambda *_: None)
    assert shop.a == 0
    before = worker.feed
    worker._awake_at -= 600

    with pinned():
        assert worker.feed is not before
