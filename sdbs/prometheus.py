"""Exports the statistics of queues and loaders through `prometheus_client`."""

import collections
import itertools
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any

from sdbs import _optional
from sdbs._batching.histogram import Histogram
from sdbs._batching.stats import QueueStats
from sdbs._running.stats import LoaderStats

__all__ = ["Collector"]

_client = _optional.load("prometheus_client.core", needed_for="sdbs.prometheus", extra="prometheus")

# From 16 us to 69 s. No step of a Histogram spans a power of two nanoseconds, so counts are exact.
_SECONDS = [2**power / 1e9 for power in range(14, 37)]
_ROWS = [2**power for power in range(13)]
_OUTCOMES = ("completed", "failed", "rejected", "cancelled", "expired")

# Each metric's name, the field that it shows, and its meaning.
_QUEUE_GAUGES = (
    ("enqueued_tasks", "enqueued_tasks", "Tasks accepted and not yet started."),
    ("running_tasks", "running_tasks", "Tasks that are running."),
)
_QUEUE_COUNTERS = (
    ("tokens", "tokens", "The sum of the lengths of the rows that have run."),
    ("padded_tokens", "padded_tokens", "The same, with each row as long as its batch's longest."),
)
_QUEUE_HISTOGRAMS = (
    ("wait_seconds", "wait_histogram", "From a task's submission to its start.", _SECONDS),
    ("run_seconds", "run_histogram", "From a batch's start to its end.", _SECONDS),
    ("batch_rows", "size_histogram", "The rows of each batch.", _ROWS),
)
_LOADER_GAUGES = (("threads", "threads", "Threads of the latest pass."),)
_LOADER_COUNTERS = (
    ("elements", "elements", "Elements delivered in the latest pass."),
    ("seconds", "seconds", "The time that the latest pass has taken."),
    ("wait_seconds", "wait_seconds", "The part of that time which the loop spent waiting."),
)


class Collector:
    """Reads its queues and loaders at each scrape. Register it with a `prometheus_client` registry.

    A queue is labelled with its function's name, and a loader with `loader`; a second of one name
    gets `_2`. Pass one as a keyword argument to choose its label.
    """

    def __init__(self, *queues_or_loaders: Any, **labelled: Any) -> None:
        for source in (*queues_or_loaders, *labelled.values()):
            stats = source.stats() if callable(getattr(source, "stats", None)) else None
            if not isinstance(stats, QueueStats | LoaderStats):
                raise TypeError(f"Collector takes queues and loaders, not {reprlib.repr(source)}")
        self._sources = dict(labelled)
        for source in queues_or_loaders:
            name = getattr(source.stats(), "name", "loader")
            labels = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
            self._sources[next(label for label in labels if label not in self._sources)] = source

    def collect(self) -> Iterator[Any]:
        """The metrics as they are now."""
        stats = {label: source.stats() for label, source in self._sources.items()}
        if queues := {label: each for label, each in stats.items() if isinstance(each, QueueStats)}:
            yield from _of_queues(queues)
        if loaders := {label: each for label, each in stats.items() if label not in queues}:
            yield from _of_loaders(loaders)

    def describe(self) -> Iterator[Any]:
        """The same metrics. With them a registry refuses a second collector of the same names."""
        return self.collect()


def _fields(
    family: Any, kind: str, metrics: Iterable[tuple[str, str, str]], stats: dict[str, Any]
) -> Iterator[Any]:
    for name, field, meaning in metrics:
        metric = family(f"sdbs_{kind}_{name}", meaning, labels=[kind])
        for label, each in stats.items():
            metric.add_metric([label], getattr(each, field))
        yield metric


def _of_queues(queues: dict[str, QueueStats]) -> Iterator[Any]:
    tasks = _client.CounterMetricFamily(
        "sdbs_queue_tasks", "Tasks that have ended, by outcome.", labels=["queue", "outcome"]
    )
    for (label, stats), outcome in itertools.product(queues.items(), _OUTCOMES):
        tasks.add_metric([label, outcome], getattr(stats, outcome))
    yield tasks
    yield from _fields(_client.GaugeMetricFamily, "queue", _QUEUE_GAUGES, queues)
    yield from _fields(_client.CounterMetricFamily, "queue", _QUEUE_COUNTERS, queues)
    for name, field, meaning, bounds in _QUEUE_HISTOGRAMS:
        metric = _client.HistogramMetricFamily(f"sdbs_queue_{name}", meaning, labels=["queue"])
        for label, stats in queues.items():
            histogram = getattr(stats, field)
            metric.add_metric([label], _buckets(histogram, bounds), histogram.sum)
        yield metric


def _buckets(histogram: Histogram, bounds: Iterable[float]) -> list[tuple[str, int]]:
    def up_to(bound: float) -> int:
        return sum(count for value, count in histogram.counts.items() if value <= bound)

    return [*((str(float(bound)), up_to(bound)) for bound in bounds), ("+Inf", histogram.count)]


def _of_loaders(loaders: dict[str, LoaderStats]) -> Iterator[Any]:
    yield from _fields(_client.GaugeMetricFamily, "loader", _LOADER_GAUGES, loaders)
    yield from _fields(_client.CounterMetricFamily, "loader", _LOADER_COUNTERS, loaders)
    metric = _client.CounterMetricFamily(
        "sdbs_loader_stage_seconds",
        "The work of the stages of each name in the latest pass, summed over threads.",
        labels=["loader", "stage"],
    )
    for label, stats in loaders.items():
        seconds: dict[str, float] = collections.defaultdict(float)
        for stage in stats.stages:
            seconds[stage.name] += stage.seconds
        for name, total in seconds.items():
            metric.add_metric([label, name], total)
    yield metric
