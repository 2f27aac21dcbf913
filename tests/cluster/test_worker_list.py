from raftstore.model.requests import ProcessReport, SendReport


def test_the_list_knows_of_a_write_that_followers_applied_before_their_leader(three):
    store = three.followers()[0].client(timeout=30)
    revision = store.put("a", 1).revision
    process = ProcessReport(id="p", pid=1, build="", release="0.3.0", declarations="d", keys=["a"])
    store.call(SendReport("w", 1, revision=revision, process=process))
    three.leader().inject(wal_fsync_ms=400)

    store.put("a", 2)

    assert [item.state for item in store.workers("a")] in (["behind"], ["silent"])
