"""Which backups are kept, and which one a lost cluster is restored from."""

import asyncio
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from raftstore.model.errors import Invalid, Unavailable
from raftstore.node.backups.catalog import Backup, Catalog, ClusterFolder, Heartbeat, expired
from raftstore.node.backups.location import Location

A, B, C = "a" * 16, "b" * 16, "c" * 16
DAY_MS = 86_400_000
START_MS = 20_000 * DAY_MS


def thinned(times_ms):
    kept = []
    for index, time_ms in enumerate(times_ms):
        kept.append(Backup(index, time_ms, str(index)))
        kept = sorted(set(kept) - set(expired(kept)))
    return [backup.time_ms for backup in kept]


def test_a_busy_cluster_keeps_few_backups_and_one_for_each_of_thirty_days():
    times = [*range(START_MS, START_MS + 40 * DAY_MS, 1_800_000)]
    times += range(times[-1] + 5000, times[-1] + 3_600_000, 5000)

    kept = thinned(times)

    assert len(kept) <= 70 and kept[-3:] == times[-3:]
    assert {time_ms // DAY_MS for time_ms in kept} >= set(range(20_009, 20_041))


def test_a_jump_of_the_clock_expires_no_older_day():
    days = [START_MS + day * DAY_MS for day in range(20)]

    assert thinned([*days, START_MS + 9999 * DAY_MS])[:20] == days


def folder(cluster_id, first_ms, last_ms, *ancestors, backups=1):
    return ClusterFolder(cluster_id, Heartbeat(first_ms, last_ms, ancestors), [Backup(1, 0, "")] * backups)


@pytest.mark.parametrize(
    ("clusters", "ends"),
    [
        ([folder(A, 0, 5), folder(B, 30, 40, A), folder(C, 70, 80, A, B)], [C]),
        ([folder(A, 0, 5), folder(B, 30, 31, A, backups=0)], [A]),
        ([folder(A, 0, 5), folder(B, 30, 40)], [A, B]),
        ([folder(A, 0, 5), folder(B, 30, 40, A), folder(C, 70, 80, A)], [B, C]),
        ([folder(A, 0, 50), folder(B, 30, 90, A)], [A, B]),
    ],
    ids=[
        "a chain",
        "lost before its first backup",
        "unrelated",
        "restored twice",
        "a copy beside its original",
    ],
)
def test_the_ends_of_the_chains_of_restores(clusters, ends):
    assert [end.cluster_id for end in Catalog(clusters, []).ends] == ends


def test_a_backup_that_reads_back_differently_is_not_kept(tmp_path):
    (directory := tmp_path / "backups").mkdir()
    (file := tmp_path / "file").write_bytes(b"data")
    location, good, bad = Location(directory.as_uri()), Backup.new(A, 7, START_MS), Backup.new(A, 8, START_MS)

    asyncio.run(location.upload(good, file, sha256(b"data").digest()))
    with pytest.raises(Unavailable, match="returned other bytes"):
        asyncio.run(location.upload(bad, file, sha256(b"other").digest()))

    assert asyncio.run(location.paths(A)) == [good.path]


def test_a_missing_directory_is_unreachable_and_a_new_volume_is_empty(tmp_path):
    location = Location(str(tmp_path / "volume"))
    with pytest.raises(Unavailable, match="does not exist"):
        asyncio.run(location.catalog())
    with pytest.raises(Unavailable, match="does not exist"):
        asyncio.run(location.put_heartbeat(A, Heartbeat()))

    (tmp_path / "volume" / "lost+found").mkdir(parents=True)

    assert asyncio.run(location.catalog()) == Catalog([], [])


@pytest.mark.parametrize(
    "url",
    [
        "ftp://host/a",
        "s3://",
        "s3://[b",
        "s3://key:[hunter2]@bucket",
        "s3://key:hunter2@bucket",
        "s3://key:a/hunter2@bucket",
        "s3://b?secret=hunter2",
    ],
)
def test_a_bad_location_is_refused_without_repeating_a_credential(url):
    with pytest.raises(Invalid) as refused:
        Location(url)

    assert "--backup-to" in refused.value.detail and "hunter2" not in refused.value.detail


class ExpiredToken(BaseHTTPRequestHandler):
    """Like S3, it repeats the token after its message."""

    def do_GET(self):
        token = self.headers["x-amz-security-token"]
        self.send_response(400)
        self.end_headers()
        self.wfile.write(b'<?xml version="1.0"?>\n<Error><Code>ExpiredToken</Code>')
        self.wfile.write(f"<Message>Expired.</Message><Token-0>{token}</Token-0></Error>".encode())


@pytest.mark.parametrize(
    ("endpoint", "key_id", "reason"),
    [
        ("http://user:hunter2@{}", "id", "Expired."),
        ("{}", "id", "Check that AWS_ENDPOINT_URL"),
        ("http://{}", "id\n", "Check that AWS_ENDPOINT_URL"),
    ],
    ids=["refused", "no scheme", "a newline"],
)
def test_a_bucket_that_cannot_be_used_is_unavailable_and_no_credential_is_shown(
    monkeypatch, endpoint, key_id, reason
):
    with HTTPServer(("127.0.0.1", 0), ExpiredToken) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint.format(f"127.0.0.1:{server.server_port}"))
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key_id)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
        monkeypatch.setenv("AWS_SESSION_TOKEN", "hunter2")
        with pytest.raises(Unavailable) as failed:
            asyncio.run(Location("s3://bucket").heartbeat(A))
        with pytest.raises(Unavailable) as again:
            asyncio.run(Location("s3://bucket").heartbeat(A))
        server.shutdown()

    assert reason in failed.value.detail and "hunter2" not in failed.value.detail
    assert "<" not in failed.value.detail
    assert again.value.detail == failed.value.detail, "the log would repeat it at every attempt"


def test_a_file_in_place_of_the_directory_is_called_a_file(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(Unavailable, match="is a file, not a directory"):
        asyncio.run(Location(str(tmp_path / "file")).catalog())
