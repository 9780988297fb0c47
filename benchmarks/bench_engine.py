"""What the engine itself costs: each kind of work beside its simplest equivalent."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import sdbs
from benchmarks.harness import Contender, race
from sdbs._running import loader as loader_module

ROWS = 1_000_000


def count(batches: Iterable[Any]) -> int:
    return sum(len(batch[0] if type(batch) is tuple else batch) for batch in batches)


def epochs(dataset: sdbs.Dataset, **options: Any) -> Contender:
    return partial(count, dataset.loader(**options))


def with_cpus(cpus: int, contender: Contender) -> Contender:
    """Runs it with the default number of threads that a larger machine would have."""

    def run() -> Any:
        with mock.patch.object(loader_module, "usable_cpus", lambda: cpus):
            return contender()

    return run


def small_numpy_calls(i: Any) -> Any:
    x = np.arange(1000.0) + i
    return np.clip((x - x.mean()) / x.std(), -1, 1)[:8]


def holding_the_gil() -> None:
    functions: dict[str, Callable[[Any], Any]] = {
        "pure Python": lambda i: sum(k * k for k in range(400)),
        "small NumPy calls": small_numpy_calls,
    }
    for name, function in functions.items():
        ds = sdbs.range(2000).map(function).batch(32)
        contenders = {
            "threads=1": epochs(ds, threads=1),
            "default": epochs(ds),
            "default on 16 CPUs": with_cpus(16, epochs(ds)),
        }
        # A median would leave out the few epochs in which another width is tried.
        race(f"A map of {name}", contenders, rounds=25, average=statistics.harmonic_mean)


def drawing() -> None:
    source = sdbs.range(200_000)
    contenders = {
        "random_map": epochs(source.random_map(lambda x, rng: x).batch(256)),
        "map": epochs(source.map(lambda x: x).batch(256)),
    }
    race("A trivial function", contenders)


def joining() -> None:
    x, y = np.ones((ROWS, 16), np.float32), np.arange(ROWS)
    zipped = sdbs.zip(sdbs.from_arrays(x), sdbs.from_arrays(y))
    both = sdbs.from_arrays((x, y))
    for size in (256, 1024):
        contenders = {
            "zip": epochs(zipped.shuffle().batch(size)),
            "a tuple of arrays": epochs(both.shuffle().batch(size)),
        }
        race(f"64 B rows with labels, shuffled, in batches of {size}", contenders)
    for rows in (ROWS, 4 * ROWS):
        x = np.ones((rows, 16), np.float32)
        contenders = {
            f"{parts:,} tables": epochs(
                sdbs.concatenate(map(sdbs.from_arrays, np.split(x, parts))).shuffle().batch(256)
            )
            for parts in (2000, 16)
        }
        whole = {"one table": epochs(sdbs.from_arrays(x).shuffle().batch(256))}
        race(f"{rows:,} rows of 64 B, shuffled", {**whole, **contenders}, rounds=5)


def hitting() -> None:
    rows = sdbs.from_arrays(np.ones((ROWS, 64), np.uint8))
    decoded = sdbs.range(ROWS).map(lambda _: np.ones(64, np.uint8))
    contenders = {
        "cache()": epochs(decoded.cache().shuffle().batch(256)),
        "from_arrays": epochs(rows.shuffle().batch(256)),
    }
    race("Shuffled rows of 64 B", contenders, rounds=15)


def thread_seconds() -> list[float]:
    """The processor time of each of the loaders' threads."""
    times = []
    for thread in os.scandir("/proc/self/task"):
        with open(f"{thread.path}/comm") as name, open(f"{thread.path}/schedstat") as stat:
            if name.read().startswith("sdbs-data"):
                times.append(int(stat.read().split()[0]) / 1e9)
    return times


def resident_bytes() -> int:
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * os.sysconf("SC_PAGESIZE")


def large_batches() -> None:
    images = np.ones((2048, 224, 224, 3), np.uint8)
    ds = sdbs.from_arrays(images).shuffle().repeat(40).batch(256)
    before = peak = resident_bytes()
    with ds.loader(threads=64) as loader:
        for _ in loader:
            peak = max(peak, resident_bytes())
        seconds = thread_seconds()
    working = sum(spent > sum(seconds) / 64 / 10 for spent in seconds)
    print(
        f"\nBatches of 38 MB on 64 threads\n  {working} threads did a tenth of an even share or "
        f"more, in {(peak - before) / 2**20:.0f} MiB"
    )


def sleeping() -> None:
    threads, seconds = 128, 0.01
    ds = sdbs.range(200 * threads).map(lambda i: time.sleep(seconds) or i).batch(32)
    rate = race("A map that sleeps 10 ms", {"128 threads": epochs(ds, threads=threads)}, rounds=3)
    print(f"  which is {rate['128 threads'] * seconds / threads:.2f} of the ideal")


PARTS = (holding_the_gil, drawing, joining, hitting, large_batches, sleeping)


def main(names: Iterable[str] = ()) -> None:
    for part in [globals()[name] for name in names] or PARTS:
        part()


if __name__ == "__main__":
    main(sys.argv[1:])
