"""What ignore_errors and with_valid cost where nothing fails: passes with them and without."""

import statistics
import time
from collections.abc import Callable

import numpy as np

import sdbs

PAIRS = 40


def seconds(loader: sdbs.Loader) -> float:
    start = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - start


def cost(title: str, rows: sdbs.Dataset, add: Callable[[sdbs.Dataset], sdbs.Dataset]) -> None:
    with rows.batch(256).loader() as plain, add(rows).batch(256).loader() as added:
        ratios = []
        for pair in range(PAIRS):
            taken = {each: seconds(each) for each in (plain, added)[:: 1 if pair % 2 else -1]}
            ratios.append(taken[added] / taken[plain] - 1)
    print(f"  {add.__name__ + ', ' + title:<56}{statistics.median(ratios):>+7.1%}", flush=True)


def main() -> None:
    arrays = sdbs.from_arrays((np.ones((100_000, 784), np.uint8), np.arange(100_000))).shuffle()
    print("\nTime that a stage adds")
    for add in sdbs.Dataset.ignore_errors, sdbs.Dataset.with_valid:
        cost("arrays", arrays, add)
        cost("an empty function per row", sdbs.range(20_000).map(lambda x: x), add)
        cost("the same in a stream", sdbs.from_generator(lambda: range(20_000)).map(abs), add)
