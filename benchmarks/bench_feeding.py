"""Whole shuffled epochs, beside a NumPy loop and every loader that is installed.

`python -m benchmarks.bench_feeding NAME ...` races only the named workloads.
"""

import gc
import statistics
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial

from benchmarks.harness import Contender, Timed, race, rate_of
from benchmarks.loaders import LOADERS, Epoch
from benchmarks.workloads import WORKLOADS, Workload

# An epoch of milliseconds is noisy, and cheap to repeat.
TRIAL_SECONDS = 0.3


def consume(work: Workload, epoch: Epoch) -> int | Timed:
    if not work.step:
        return sum(len(labels) for _, labels in epoch())
    # From the first batch to the last, since some peers start processes for each epoch.
    rows, times = 0, []
    for x, labels in epoch():
        rows += len(labels) if times else 0
        work.step(x, labels)
        times.append(time.perf_counter())
    return Timed(rows, times[-1] - times[0])


def trial(contender: Contender) -> float:
    rates, deadline = [], time.perf_counter() + TRIAL_SECONDS
    while time.perf_counter() < deadline:
        rates.append(rate_of(contender))
    return statistics.median(rates)


def fastest(loader: str, ways: dict[str, Contender]) -> str:
    if len(ways) == 1:
        return next(iter(ways))
    rates = {settings: trial(contender) for settings, contender in ways.items()}
    print(f"  {loader}:", "; ".join(f"{name} {rate:,.0f}" for name, rate in rates.items()))
    return max(rates, key=rates.__getitem__)


def race_loaders(work: Workload) -> None:
    expected, _ = work.batch(work.labels)
    contenders = {}
    print(f"\n{work.title}: rows a second at each setting")
    with ExitStack() as resources:
        for loader, ways_of in LOADERS.items():
            ways = {}
            for way, epoch in ways_of(work, resources):
                work.check(f"{loader}, {way}", epoch(), expected)
                ways[way] = partial(consume, work, epoch)
            gc.freeze()  # or collections would walk the frameworks' modules, at the peers' cost
            if ways:
                contenders[loader] = ways[fastest(loader, ways)]
        title = f"{work.title}: {len(work):,} rows, batch {work.batch_size:,}"
        race(title, contenders, rounds=5)
    gc.unfreeze()


def share_waiting(epoch: Epoch) -> float:
    start, stepping = time.perf_counter(), 0.0
    for _ in epoch():
        before = time.perf_counter()
        time.sleep(0.002)
        stepping += time.perf_counter() - before
    return 1 - stepping / (time.perf_counter() - start)


def waiting(work: Workload) -> None:
    print(f"\n{work.title}: share of the loop spent inside next(), with a 2 ms step")
    for loader in ("sdbs", "NumPy loop"):
        [(_, epoch)] = LOADERS[loader](work, ExitStack())
        print(f"  {loader:<34}{statistics.median(share_waiting(epoch) for _ in range(7)):>14.1%}")


def main(names: Iterable[str] = WORKLOADS) -> None:
    if unknown := set(names) - set(WORKLOADS):
        sys.exit(f"no workload {', '.join(sorted(unknown))}: choose from {', '.join(WORKLOADS)}")
    for name in names:
        work = WORKLOADS[name]()
        if isinstance(work, str):
            print(f"\n{work}")
            continue
        race_loaders(work)
        if name == "large":
            waiting(work)


if __name__ == "__main__":
    main(sys.argv[1:] or WORKLOADS)
