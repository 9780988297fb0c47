"""Queues under pressure, in front of a model that sleeps: overload, priorities and replicas."""

import random
import statistics
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

import sdbs

RUN_SECONDS = 0.05
ROWS = 32
SECONDS = 2.5
TIMEOUTS: dict[str, Callable[[], float | None]] = {
    "none": lambda: None,
    "0.2 s": lambda: 0.2,
    "0.05 to 0.5 s": lambda: random.uniform(0.05, 0.5),
}


def model(batch: np.ndarray) -> np.ndarray:
    time.sleep(RUN_SECONDS)
    return batch


def share_served(load: float, timeout: Callable[[], float | None]) -> float:
    """Of the model's capacity, between the starts of the second batch and the last."""
    starts = []
    with sdbs.batched(lambda x: starts.append((time.monotonic(), len(x))) or model(x)) as queue:
        began, sent = time.monotonic(), 0
        while (now := time.monotonic() - began) < SECONDS:
            while sent < now * load * ROWS / RUN_SECONDS:
                sent += 1
                with suppress(sdbs.QueueFullError):
                    queue.submit(1, block=False, timeout=timeout())
            time.sleep(0.002)
        _, *steady, (ended, _) = starts
    return sum(rows for _, rows in steady) / (ended - steady[0][0]) * RUN_SECONDS / ROWS


def latencies_behind_bulk(priority: int, calls: int) -> list[float]:
    latencies, done = [], threading.Event()
    with sdbs.batched(model) as queue:

        def flood() -> None:
            while not done.is_set():
                queue.submit(0)

        (bulk := threading.Thread(target=flood)).start()
        for _ in range(calls):
            time.sleep(random.uniform(0.02, 0.07))
            began = time.monotonic()
            queue(1, priority=priority)
            latencies.append(time.monotonic() - began)
        done.set()
        bulk.join()
    return latencies


def share_of_replicas(count: int) -> float:
    """Of their capacity, over about the first second of a `map`."""
    rows = 20 * ROWS * count
    with sdbs.batched([model] * count) as queue:
        began = time.monotonic()
        assert list(queue.map(range(rows))) == list(range(rows))
        return 20 * RUN_SECONDS / (time.monotonic() - began)


def main() -> None:
    random.seed(0)
    print(f"\nThe share of its capacity that a model of {RUN_SECONDS * 1000:.0f} ms serves")
    for load in 1.5, 3:
        for name, timeout in TIMEOUTS.items():
            print(f"  {load}x load, timeouts {name:<16}{share_served(load, timeout):.1%}")
    for count in 4, 8:
        print(f"  {count} replicas under map, from cold   {share_of_replicas(count):.1%}")
    print("A call behind a full queue of bulk work")
    for priority, calls in (0, 4), (1, 30):
        times = [1000 * seconds for seconds in latencies_behind_bulk(priority, calls)]
        median = statistics.median(times)
        print(f"  priority {priority}: median {median:.0f} ms, most {max(times):.0f} ms")
