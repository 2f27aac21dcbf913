"""Writes and reads per second, latency, group commit, memory and idle time."""

import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from statistics import median

import psutil
from prometheus_client.parser import text_string_to_metric_families

from bench import chart
from bench.load import MARK, TEXT, Load, grpc_puts, keys, result
from bench.reports import forked_workers
from bench.systems import Etcd, Ours, SecuredEtcd, running, slow_fsync
from bench.table import BESIDE_BOTH_ETCDS, beside, memory_mb, number, ratio, spread

KEYS = 100_000
READ_KEYS = 10_000
WORKERS = 10
# The kernel reports processor time in hundredths of a second, so a short look would be coarse.
IDLE_S = 30


def throughput(options):
    """Median of the rounds, with the least and the most. raftstore's leader has backups and ten workers."""
    ours, etcd, secured = _in_turn((Ours, Etcd, SecuredEtcd), _one_round, options)

    def row(title, our_label, their_label):
        return beside(title, ours[our_label], etcd[their_label], secured[their_label])

    yield BESIDE_BOTH_ETCDS
    shared = [label for label in ours if label in etcd]
    for label in ours:
        yield row(label, label, label if label in shared else "writes/s, 64 clients")
    for clients in (64, 256):
        label = f"writes/s, {clients} clients"
        yield row(f"{label}, against etcd's gRPC", label, f"grpc {clients}")
    if options.chart:
        rates = [label for label in shared if "/s" in label and "1 client" not in label]
        options.chart.write_text(
            chart.bars([(label, median(ours[label]), median(etcd[label])) for label in rates])
        )


def _in_turn(systems, one_round, options, launcher=()):
    """Each store's figures by label, from rounds on new clusters."""
    figures = [defaultdict(list) for _ in systems]
    for _ in range(options.rounds):
        for system, found in zip(systems, figures, strict=True):
            with _in_use(system, launcher) as cluster:
                for label, value in one_round(cluster, options.seconds):
                    found[label].append(value)
    return figures


@contextmanager
def _in_use(system, launcher):
    is_ours = system is Ours
    with (
        tempfile.TemporaryDirectory() as backups,
        running(system, options=("--backup-to", backups) if is_ours else (), launcher=launcher) as cluster,
        forked_workers(cluster, WORKERS, "quiet", RAFTSTORE_URL=cluster.leader().url)
        if is_ours
        else nullcontext(),
    ):
        yield cluster


def _one_round(cluster, seconds):
    leader, [follower, _], names = cluster.leader(), cluster.followers(), keys(KEYS)
    writes, before = Load(cluster.put(name, TEXT) for name in names), cluster.revision()
    results = [writes.run(leader, 64, 60, enough=READ_KEYS + 1000)]

    results.append(found := writes.run(leader, 1, seconds // 2))
    yield "writes/s, 1 client", found.rate
    yield "write latency, 1 client, median ms", found.median_ms
    results.append(found := writes.run(leader, 64, seconds))
    yield "writes/s, 64 clients", found.rate
    yield "write latency, 64 clients, 99th percentile ms", found.p99_ms
    results.append(found := writes.run(leader, 256, seconds))
    yield "writes/s, 256 clients", found.rate
    for clients in (64, 256):
        shares = [(clients + place) // 3 for place in range(3)]
        results += map(
            result, [writes.start(*pair, seconds) for pair in zip(cluster.nodes, shares, strict=True)]
        )
        yield f"writes/s, {clients} clients over all nodes", sum(found.rate for found in results[-3:])

    reads = Load(cluster.get(name) for name in names[1:READ_KEYS])
    yield "reads/s, 64 clients, leader", reads.run(leader, 64, seconds // 2).rate
    yield "reads/s, 64 clients, follower", reads.run(follower, 64, seconds // 2).rate

    if isinstance(cluster, Ours):
        followers = ",".join(node.url for node in cluster.followers())
        with forked_workers(cluster, WORKERS, "quiet", RAFTSTORE_URL=followers):
            results.append(found := writes.run(leader, 64, seconds))
        yield "writes/s, 64 clients, with workers on the followers too", found.rate
        for label, query, headers in (
            ("with Idempotency-Key", "", {"Idempotency-Key": MARK}),
            ("through DRF", "?format=json", {}),
        ):
            results.append(
                Load(cluster.put(name, TEXT, query, **headers) for name in names).run(leader, 64, seconds)
            )
            yield f"writes/s, 64 clients, {label}", results[-1].rate
    else:
        for clients in (64, 256):
            results.append(grpc_puts(leader, clients, seconds))
            yield f"grpc {clients}", results[-1].rate

    assert cluster.revision() - before >= sum(found.good for found in results), (
        "writes were counted but not made"
    )
    assert all(cluster.read(follower, name) == TEXT for name in names[1:READ_KEYS:100])


def slow_disk(options):
    """With 2 ms added to each fsync of both stores."""
    ours, etcd = _in_turn((Ours, Etcd), _slow_round, options, slow_fsync(2))
    yield "measure", "raftstore", "etcd", "ratio"
    for label, found in ours.items():
        yield beside(label, found, etcd[label]) if label in etcd else (label, spread(found), "", "")


def _slow_round(cluster, seconds):
    leader, writes = cluster.leader(), Load(cluster.put(name, TEXT) for name in keys(KEYS))
    writes.run(leader, 64, 60, enough=READ_KEYS)
    yield "write latency, 1 client, median ms", writes.run(leader, 1, seconds // 2).median_ms
    yield "writes/s, 64 clients", writes.run(leader, 64, seconds).rate
    before = isinstance(cluster, Ours) and _batches(leader)
    yield "writes/s, 256 clients", writes.run(leader, 256, seconds).rate
    if before:
        entries, fsyncs = (now - then for now, then in zip(_batches(leader), before, strict=True))
        yield "entries per fsync, 256 clients", entries / fsyncs


def _batches(node):
    time.sleep(1.5)  # the histograms are brought up to date once a second
    families = text_string_to_metric_families(node.http.get(f"{node.url}/metrics").text)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    return values["raftstore_batch_entries_sum"], values["raftstore_batch_entries_count"]


def footprint(options):
    """The largest or busiest of the three nodes."""
    figures = defaultdict(list)
    for system in (Ours, Etcd):
        with running(system) as cluster:
            processes = [psutil.Process(node.process.pid) for node in cluster.nodes]
            time.sleep(2)
            before = [_used_s(process) for process in processes]
            time.sleep(IDLE_S)
            used_s = max(_used_s(process) - then for process, then in zip(processes, before, strict=True))
            figures["idle, % of a core"].append(round(100 * used_s / IDLE_S, 2))
            figures["idle, MB"].append(memory_mb(cluster.nodes))
            Load(cluster.put(name, TEXT) for name in keys(KEYS)).run(
                cluster.leader(), 64, 120, enough=2 * KEYS
            )
            time.sleep(2)
            figures["after 200,000 writes to 100,000 keys, MB"].append(memory_mb(cluster.nodes))
    yield "measure", "raftstore", "etcd", "ratio"
    for label, (ours, etcd) in figures.items():
        yield label, number(ours), number(etcd), ratio([ours], [etcd])


def _used_s(process):
    times = process.cpu_times()
    return times.user + times.system
