"""How soon a canary is rolled back, how often wrongly, and how much traffic its test needs."""

import tempfile
from pathlib import Path
from statistics import median, quantiles

from bench.table import number, spread
from tests.cluster.harness import Cluster, wait_until
from tests.full.canary_shop import HARMFUL, shop, traffic, try_out
from tests.model.canary_trials import requests_to_roll_back

HARMLESS_TRIALS, HARMFUL_TRIALS = 1000, 200
MOST_REQUESTS = 2_000_000


def canaries(options):
    """The example shop under gunicorn at 100 requests a second, and a value for 10% that always fails."""
    rows = [("", "seconds until it is rolled back", "requests that failed")]
    with (
        tempfile.TemporaryDirectory() as name,
        Cluster(Path(name)) as cluster,
        shop(cluster.found(3), Path(name)) as get,
    ):
        for label, kills in (("Healthy cluster", False), ("Leader killed after 0 to 0.6 s", True)):
            times_s, failures = [], []
            for turn in range(options.rounds):
                with traffic(get) as statuses:
                    kill_after_s = 0.6 * turn / max(options.rounds - 1, 1) if kills else None
                    canary, took_s = try_out(cluster, HARMFUL, kill_after_s=kill_after_s)
                    assert canary.state == "rolled_back", canary
                    _outlast_failures(statuses)
                times_s.append(took_s)
                failures.append(statuses[500])
            rows.append((label, spread(times_s), spread(failures)))
    return rows


def canary_odds(options):
    """Seeded trials at 10%. The requests of both sides until a rollback: the median, and nine in ten."""
    rows = [("background failures", "harmless, rolled back", "a doubling", "a tenfold rise")]
    for rate in (0, 0.001, 0.01, 0.05):
        wrong = sum(bool(requests_to_roll_back(seed, 10, rate)) for seed in range(HARMLESS_TRIALS))
        needed = [_needed(rate, rise) if rate else "" for rise in (2, 10)]
        rows.append((f"{rate:.1%}", f"{wrong / HARMLESS_TRIALS:.1%}", *needed))
    return rows


def _needed(rate, rise):
    counts = [requests_to_roll_back(seed, 10, rate, rise, MOST_REQUESTS) for seed in range(HARMFUL_TRIALS)]
    counts = [count or float("inf") for count in counts]
    return f"{number(median(counts))} ({number(quantiles(counts, n=10)[-1])})"


def _outlast_failures(statuses):
    """Until the workers have heard of the rollback."""
    served = statuses.total()
    wait_until(lambda: statuses.total() > served + 100)
