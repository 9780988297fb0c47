"""Stats of a real pass with literal times, so that advice does not depend on the machine."""

from typing import NamedTuple
from unittest import mock

from sdbs._running import stats


class Spent(NamedTuple):
    """A stage's seconds, and the shares of those in which it computed and slept."""

    seconds: float
    computing: float = 0
    asleep: float = 0
    holds_gil: bool = False


SPINS = Spent(1, computing=0.95, holds_gil=True)
COMPUTES = Spent(1, computing=0.95)
SLEEPS = Spent(1, computing=0.02, asleep=0.95)
QUICK = Spent(1e-6, computing=1)


def stats_as_if(loader, spent, waited=0.9, busy_cores=None, gil_probes=None):
    """The loader's stats, had its latest pass taken one second.

    `spent` maps the start of a stage's name to its `Spent`. Other stages that ran were `QUICK`.
    """
    stages = loader.stats().stages
    for start in spent:
        assert any(stage.name.startswith(start) for stage in stages), f"no {start} in {stages}"

    def meter(stage):
        given = (each for start, each in spent.items() if stage.name.startswith(start))
        return stage.calls, *next(given, QUICK if stage.calls else Spent(0))[:3]

    meters = list(map(meter, stages))
    if busy_cores is None:
        busy_cores = sum(seconds * computing for _, seconds, computing, _ in meters)
    if gil_probes is None:
        gil_probes = 90 if any(each.holds_gil for each in spent.values()) else 0, 100
    timings = stats.Timings(meters, waited, 1.0, gil_probes, busy_cores)
    with mock.patch.object(stats, "read_timings", return_value=timings):
        return loader.stats()


def stats_of(dataset, spent, epochs=1, threads=2, **numbers):
    loader = dataset.loader(threads=threads)
    for _ in range(epochs):
        for _ in loader:
            pass
    found = stats_as_if(loader, spent, **numbers)
    assert ". " not in found.advice, "the advice is one sentence"
    return found
