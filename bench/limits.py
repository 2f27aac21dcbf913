"""What one client that asks for too much does to the nodes, and to another tenant."""

from functools import partial

import uvloop

from bench.bystander import observed
from bench.systems import Ours, running
from bench.table import memory_mb, number
from tests.cluster import faults, greedy

FEW_DESCRIPTORS = {"env": faults.environment(descriptors=1024)}
CASES = [
    ("10 wrong values under a recursive schema", greedy.recursive_schema, 10, {}),
    ("10 values whose check never ends", greedy.endless_check, 10, {}),
    ("3,500 connections with 60 KB of short headers", greedy.short_headers, 3500, {}),
    ("10,000 connections with one unfinished 60 KB header", greedy.long_headers, 10_000, {}),
    ("1,000 connections that each pipeline 10,000 requests", greedy.pipelines, 1000, {}),
    ("400 watchers of an 8 MB transaction", greedy.watchers_of_a_large_change, 400, {}),
    ("the same, each with other prefixes", partial(greedy.watchers_of_a_large_change, differ=True), 400, {}),
    ("200 pages of 8 MB at once", greedy.large_pages, 200, {}),
    ("200 pages of 10,000 keys at once", greedy.long_pages, 200, {}),
    ("2,000 clients that ask for 1 MB values and read late", greedy.unread_values, 2000, {}),
    ("3,000 idle connections, with 1,024 descriptors", greedy.idle_connections, 3000, FEW_DESCRIPTORS),
    ("3,000 watchers, with 1,024 descriptors", greedy.idle_watchers, 3000, FEW_DESCRIPTORS),
    ("10 transactions that check 200 prefixes of 100,000 keys", greedy.prefix_checks, 10, {}),
    ("20 transactions of 550,000 tiny parts", greedy.crammed_bodies, 20, {}),
    ("20 values of 340,000 empty lists", greedy.crammed_values, 20, {}),
    ("5 transactions of 10,000 keys that are 240 segments deep", greedy.deep_keys, 5, {}),
    ("1,000 deletes of a prefix with too many keys", greedy.wide_deletes, 1000, {}),
    ("2,000 requests for status and metrics at once", greedy.monitors, 2000, {}),
    ("2,000 requests for the login page at once", greedy.visitors, 2000, {}),
    ("1,000 clients that start TLS at the peer port", greedy.peer_handshakes, 1000, FEW_DESCRIPTORS),
    ("30 uploads that stall, beside two large writes", greedy.stalled_uploads, 30, {}),
]


def limits(options):
    """Each case is aimed at the leader of a new cluster, where another tenant writes every 20 ms."""
    yield "case", "outcomes", "exits", "elections", "the tenant's longest pause, ms", "peak memory, MB"
    for label, case, size, setup in CASES:
        if options.cases and not any(text in label for text in options.cases):
            continue
        with running(Ours, **setup) as cluster, observed(cluster, leader := cluster.leader()) as seen:
            outcomes = uvloop.run(case(leader, size))
        shown = ", ".join(f"{outcome}: {count:,}" for outcome, count in outcomes.most_common())
        yield label, shown, seen.exits, seen.elections, number(round(seen.pause_ms)), number(seen.memory_mb)


def quota(options):
    """The largest node, once keys with the value 0 and names of up to five bytes have filled its quota."""
    yield "quota, MiB", "keys", "memory before, MB", "peak memory, MB", "elections", "longest pause, ms"
    for size_mb in (16, 256):
        with running(Ours, options=("--quota-mb", size_mb)) as cluster:
            before_mb = memory_mb(cluster.nodes)
            with observed(cluster, leader := cluster.leader()) as seen:
                keys = uvloop.run(greedy.tiny_keys(leader, 3_000_000))["keys"]
        yield size_mb, *map(number, (keys, before_mb, seen.memory_mb, seen.elections, round(seen.pause_ms)))
