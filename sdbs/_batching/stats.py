"""What `Queue.stats` and `Scheduler.stats` return."""

from dataclasses import astuple, dataclass
from typing import NamedTuple

from sdbs import _core
from sdbs._batching.advice import Recent, advise
from sdbs._batching.histogram import Histogram
from sdbs._display import Displayed, Table, counted, duration

_PERCENTS = (50, 90, 99, 100)


@dataclass(frozen=True)
class Percentiles:
    """Durations in seconds, each within about 3%; zero until there is one."""

    p50: float
    p90: float
    p99: float
    max: float


@dataclass(frozen=True, repr=False)
class QueueStats(Displayed):
    """A queue's counts of tasks since it was made, and its batches. It prints as a table."""

    name: str
    """Of its function."""
    max_batch_size: int
    completed: int
    failed: int
    """Tasks whose batch raised."""
    rejected: int
    """Tasks refused for lack of room, or still waiting for room when the queue closed."""
    cancelled: int
    expired: int
    """Tasks whose timeout passed before they started."""
    enqueued_tasks: int
    """Tasks accepted and not yet started."""
    running_tasks: int
    batches: int
    mean_batch_size: float
    batch_sizes: dict[int, int]
    """How many batches had each number of rows, before any padding to `batch_sizes`."""
    wait_seconds: Percentiles
    """Of each task, from its submission to its start."""
    run_seconds: Percentiles
    """Of each batch, with its wait for the device."""
    size_histogram: Histogram
    """The rows of each batch."""
    wait_histogram: Histogram
    """The seconds that each task waited."""
    run_histogram: Histogram
    """The seconds that each batch ran."""
    tokens: int
    """The sum of the lengths of the rows that have run; 0 without `pad` or `length`."""
    padded_tokens: int
    """The same, with each row as long as the longest of its batch."""
    advice: str
    """One sentence on what the last 50 to 100 batches show."""

    def _table(self) -> Table:
        counts = {
            "completed": self.completed,
            "failed": self.failed,
            "rejected": self.rejected,
            "cancelled": self.cancelled,
            "expired": self.expired,
            "waiting": self.enqueued_tasks,
            "running": self.running_tasks,
        }
        tasks = ", ".join(f"{n:,} {word}" for word, n in counts.items() if n or word == "completed")
        sizes = (f"{self.size_histogram.percentile(percent):,.0f}" for percent in _PERCENTS)
        rows = [
            (f"batch size, of {self.max_batch_size:,}", *sizes),
            ("a task's wait", *map(duration, astuple(self.wait_seconds))),
            ("a batch's run", *map(duration, astuple(self.run_seconds))),
        ]
        summary = f"{tasks}; {counted(self.batches, 'batch', 'batches')}"
        header = ("", "median", "90%", "99%", "most")
        return Table(f"Queue of {self.name}", summary, header, rows, self.advice)


class Described(NamedTuple):
    """What statistics say of a queue's settings. It keeps none of the user's objects alive."""

    name: str
    max_batch_size: int
    by_length: bool


def queue_stats(queue: _core.Queue, described: Described) -> QueueStats:
    counts, (by_size, rows), *times, recent = queue.stats()
    sizes = Histogram(dict(by_size), rows)
    waits, runs = (
        Histogram({nanoseconds / 1e9: count for nanoseconds, count in entries}, total / 1e9)
        for entries, total in times
    )
    return QueueStats(
        name=described.name,
        max_batch_size=described.max_batch_size,
        **counts,
        batches=sizes.count,
        mean_batch_size=sizes.mean,
        batch_sizes=dict(by_size),
        wait_seconds=Percentiles(*map(waits.percentile, _PERCENTS)),
        run_seconds=Percentiles(*map(runs.percentile, _PERCENTS)),
        size_histogram=sizes,
        wait_histogram=waits,
        run_histogram=runs,
        advice=advise(Recent(*recent), described.max_batch_size, described.by_length),
    )


@dataclass(frozen=True, repr=False)
class SchedulerStats(Displayed):
    """The state of a scheduler's feedback loop, and of its queues."""

    threads: int
    in_flight: int
    """Batches that are running now."""
    in_flight_limit: int
    waiting_at_device: int
    """Threads that are waiting to enter `Scheduler.device` now."""
    average_pending: float
    """The average that the limit was last adjusted by."""
    low_traffic_ratio: float
    batches: int
    queues: tuple[QueueStats, ...]
    """Of the queues that are still in use, in the order in which they were added."""

    def _table(self) -> Table:
        summary = (
            f"{self.in_flight} in flight of a limit of {self.in_flight_limit}, on "
            f"{counted(self.threads, 'thread')}; {self.waiting_at_device} waiting for the device"
        )
        rows = [
            (
                queue.name,
                f"{queue.completed:,}",
                f"{queue.enqueued_tasks:,}",
                f"{queue.batches:,}",
                f"{queue.mean_batch_size:,.1f}",
                duration(queue.wait_seconds.p50),
                duration(queue.run_seconds.p50),
            )
            for queue in self.queues
        ]
        header = (
            "queue",
            "completed",
            "waiting",
            "batches",
            "mean size",
            "median wait",
            "median run",
        )
        busiest = max(self.queues, key=lambda queue: queue.wait_seconds.p50, default=None)
        note = f"For {busiest.name}, whose tasks wait longest: {busiest.advice}" if busiest else ""
        return Table("Scheduler", summary, header, rows, note)
