"""Races contenders in one process, in turns, and prints medians and ratios."""

import gc
import importlib
import importlib.util
import json
import os
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

RESULTS = Path(__file__).parent.parent / "build" / "races"


class Timed(NamedTuple):
    """From a contender that times only a part of what it does."""

    items: int
    seconds: float


# Does the work once, and returns how many items that was.
Contender = Callable[[], int | Timed]


def peer(module: str) -> ModuleType | None:
    """The peer's module, or None if it is not installed."""
    return importlib.import_module(module) if importlib.util.find_spec(module) else None


def evict(place: Path) -> None:
    """Drops a file, or all the files in a folder, from the page cache."""
    for path in filter(Path.is_file, [place, *place.rglob("*")]):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def result_file(title: str) -> Path:
    """Where the latest race of this title is kept, for the chart."""
    return RESULTS / (re.sub(r"\W+", "-", title) + ".json")


def rate_of(contender: Contender) -> float:
    gc.collect()
    start = time.perf_counter()
    done = contender()
    items, seconds = done if isinstance(done, Timed) else (done, time.perf_counter() - start)
    return items / seconds


def race(
    title: str,
    contenders: Mapping[str, Contender],
    *,
    unit: str = "rows",
    rounds: int = 7,
    average: Callable[[list[float]], float] = statistics.median,
) -> dict[str, float]:
    """Print and return each one's median items per second. Ratios are the first's to each."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, contender in contenders.items():
            rates[name].append(rate_of(contender))
    medians = {name: average(after_warm_up) for name, (_, *after_warm_up) in rates.items()}
    first, *_ = medians
    print(f"\n{title}")
    for name, rate in medians.items():
        ratio = "" if name == first else f"  {first} is {medians[first] / rate:.2f}x"
        print(f"  {name:<34}{rate:>14,.0f} {unit}/s{ratio}", flush=True)
    RESULTS.mkdir(parents=True, exist_ok=True)
    result_file(title).write_text(json.dumps(medians, indent=2))
    return medians
