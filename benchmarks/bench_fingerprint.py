"""What a fingerprint costs, beside pickling the same objects and beside an uncached dataset."""

import dataclasses
import pickle
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import sdbs
from benchmarks.harness import race
from sdbs._fingerprint.fingerprint import Fingerprint
from sdbs._thread_safety.look import look

ROWS = 100_000


@dataclasses.dataclass
class Sample:
    file: str
    box: list[int]


RECORDS: dict[str, Callable[[int], Any]] = {
    "annotation dicts": lambda i: {"file": f"{i}.jpg", "boxes": [{"bbox": [1, 2, 3, i]}]},
    "dataclasses": lambda i: Sample(f"{i}.jpg", [1, 2, 3, i]),
    "paths and labels": lambda i: (Path(f"{i}.jpg"), i % 10),
    "small arrays": lambda i: np.full(8, i),
}


def count_boxes(row: dict[str, Any]) -> int:
    return len(row["boxes"])


def against_pickle(name: str, rows: list[Any]) -> None:
    take = partial(Fingerprint, sdbs.from_sequence(rows)._graph)
    contenders = {
        "fingerprint": lambda: take() and len(rows),
        "pickle": lambda: pickle.dumps(rows, 5) and len(rows),
    }
    race(f"{len(rows):,} {name}", contenders, rounds=2)
    tracemalloc.start()
    take()
    print(f"  the fingerprint's peak memory: {tracemalloc.get_traced_memory()[1] / 1024:,.0f} KiB")
    tracemalloc.stop()


def epoch(ds: sdbs.Dataset) -> int:
    return sum(map(len, ds))


def lookups(ds: sdbs.Dataset) -> int:
    return len([ds[i] for i in range(10_000)])


def against_uncached(name: str, plain: sdbs.Dataset) -> None:
    cached = plain.cache()
    for title, run, size in (("An epoch", epoch, 256), ("A loop of 10,000 ds[i]", lookups, 0)):
        both = {"cache()": cached, "uncached": plain}
        contenders = {key: partial(run, ds.batch(size) if size else ds) for key, ds in both.items()}
        race(f"{title}, over {name}", contenders, rounds=2)


def best_seconds(run: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def chains() -> None:
    print("\nA chain of map and cache, after a stream")
    for length in (4, 8, 16, 32):
        fills = []
        for key in range(3):
            ds = sdbs.range(10).filter(bool)
            for _ in range(length):
                ds = ds.map(abs).cache(key=f"{length} {key}")
            start = time.perf_counter()
            list(iter(ds.loader(threads=0)))
            fills.append(time.perf_counter() - start)
        hits = best_seconds(partial(list, ds.loader(threads=0)))
        fill, hit = (seconds / length * 1e3 for seconds in (min(fills), hits))
        print(f"  {length:>2} caches: {fill:.1f} ms each to fill, {hit:.2f} ms each for hits")


def huge() -> None:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        sdbs.range(10**9).cache(folder).head(1)
        seconds = time.perf_counter() - start
        used = sum(file.stat().st_blocks * 512 for file in Path(folder).glob("*/*"))
    print(f"\nThe first of 10^9 rows: {seconds * 1e3:.0f} ms, and {used / 1024:.0f} KiB of disk")


def main() -> None:
    for name, make in RECORDS.items():
        against_pickle(name, [make(i) for i in range(ROWS)])
    rows = list(map(RECORDS["annotation dicts"], range(ROWS)))
    against_uncached("the annotation dicts", sdbs.from_sequence(rows).map(count_boxes))
    against_uncached("a range", sdbs.range(ROWS).map(int))
    chains()
    huge()
    seconds = best_seconds(partial(look, lambda i: count_boxes(rows[i])))
    print(
        f"\nThe look for what is unsafe on threads, in those dicts: {seconds * 1e3:.2f} ms a pass"
    )
