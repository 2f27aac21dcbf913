"""`make simulate`: runs seeds on every core until the time is up, or replays one."""

import argparse
import os
import secrets
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import count

from tests.simulation.fleet import SITUATIONS
from tests.simulation.run import RARE, UNCOMMON, simulate

MAX_FAILURES = 10
# A shorter run is not expected to reach every situation.
FULL_RUN_SEEDS = 5000


def run_share(first_seed, stride, seconds, forming):
    deadline, seeds, reached, failures = time.monotonic() + seconds, 0, Counter(), 0
    for seed in count(first_seed, stride):
        if time.monotonic() >= deadline or failures == MAX_FAILURES:
            break
        result = simulate(seed, forming=forming)
        seeds += 1
        reached += result.reached
        if result.failure:
            failures += 1
            print(result, flush=True)
    return seeds, reached, failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="how long to run (default: 30)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes (default: one per core)")
    parser.add_argument("--first-seed", type=int, default=secrets.randbelow(10**9), help="default: random")
    parser.add_argument("--seed", type=int, help="replay this seed with a trace")
    parser.add_argument("--forming", action="store_true", help="empty nodes, with --peers and no operator")
    options = parser.parse_args()
    if options.seed is not None:
        result = simulate(options.seed, print, forming=options.forming)
        print(result if result.failure else f"Seed {options.seed} passes.")
        return bool(result.failure)
    if options.jobs < 1 or options.minutes <= 0:
        parser.error("--jobs and --minutes must be more than 0")
    print(f"Simulating for {options.minutes:g} minutes from seed {options.first_seed}.", flush=True)
    with ProcessPoolExecutor(options.jobs) as pool:
        shares = [
            pool.submit(
                run_share, options.first_seed + job, options.jobs, options.minutes * 60, options.forming
            )
            for job in range(options.jobs)
        ]
        seeds, counts, failures = zip(*(share.result() for share in shares), strict=True)
    reached = sum(counts, Counter())
    expected = SITUATIONS if options.forming else UNCOMMON + RARE
    for situation in sorted({*reached, *expected}):
        print(f"{reached[situation]:12,}  {situation}")
    print(f"{sum(seeds):,} seeds, {sum(failures)} failed.")
    missed = [situation for situation in expected if not reached[situation]]
    if missed:
        print("Never reached:", "; ".join(missed))
    return bool(sum(failures) or (missed and sum(seeds) >= FULL_RUN_SEEDS))


if __name__ == "__main__":
    sys.exit(main())
