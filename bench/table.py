"""Figures as the cells of a Markdown table."""

import time
from functools import partial
from statistics import median, quantiles

import psutil

BESIDE_BOTH_ETCDS = "measure", "raftstore", "etcd", "ratio", "secured etcd", "ratio"


def number(value):
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def spread(values):
    """The median, with the least and the most."""
    return f"{number(median(values))} ({number(min(values))} to {number(max(values))})"


def ratio(ours, theirs):
    return f"{median(ours) / median(theirs):.2f}"


def beside(label, ours, *others):
    return label, spread(ours), *(cell for theirs in others for cell in (spread(theirs), ratio(ours, theirs)))


def p99(values):
    return quantiles(values, n=100, method="inclusive")[-1]


def elapsed_ms(work):
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def median_ms(work, times=9, prepare=None):
    """What `prepare` makes is passed to the work, and not timed."""
    return median(elapsed_ms(partial(work, prepare()) if prepare else work) for _ in range(times))


def memory_mb(nodes):
    """Resident memory of the largest."""
    return max(psutil.Process(node.process.pid).memory_info().rss for node in nodes) / 1e6
