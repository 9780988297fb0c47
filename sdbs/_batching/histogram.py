"""A distribution that loses nothing when it is merged with another."""

import collections
import itertools
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Histogram:
    """How often each value occurred. `a + b` and `sum` merge those of several queues or processes.

    Durations are rounded by at most 3%, to steps that are the same in every process.
    """

    counts: dict[float, int] = field(default_factory=dict)
    """The count for each value."""
    sum: float = 0.0
    """Of the values, before rounding."""

    @property
    def count(self) -> int:
        """How many values there are."""
        return sum(self.counts.values())

    @property
    def mean(self) -> float:
        """0 if there are no values."""
        return self.sum / max(self.count, 1)

    def percentile(self, percent: float) -> float:
        """The least value that `percent` of the values do not exceed, or 0 if there are none."""
        if not 0 <= percent <= 100:
            raise ValueError(f"percent must be from 0 to 100, not {percent}")
        values, wanted = sorted(self.counts), percent * self.count
        totals = itertools.accumulate(self.counts[value] for value in values)
        pairs = zip(values, totals, strict=True)
        return next((value for value, total in pairs if 100 * total >= wanted), 0.0)

    def __add__(self, other: "Histogram") -> "Histogram":
        if not isinstance(other, Histogram):
            return NotImplemented
        counts = collections.Counter(self.counts) + collections.Counter(other.counts)
        return Histogram(dict(sorted(counts.items())), self.sum + other.sum)

    def __radd__(self, other: int) -> "Histogram":
        """The built-in `sum` starts from 0."""
        return self if other == 0 else NotImplemented
