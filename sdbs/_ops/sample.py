"""`Dataset.sample`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdbs import _arguments
from sdbs._graph import Context, Graph
from sdbs._ops.stage import Count, Description, Stage, Varies, no_files
from sdbs._sequences import columns


class Sample(Stage):
    op = "sample"
    inputs = 1
    varies_by_epoch = Varies.ORDER
    changes_count = Count.BY_LENGTH
    runs_per_split = False
    keeps_position = False
    files = no_files
    only_chooses = True
    holds_only_data = True

    def __init__(self, sums: NDArray[np.int64], n: int, seed: int) -> None:
        """`sums` has, for each row, its weight as an integer and those of the rows before it."""
        self.sums = sums
        self.n = n
        self.seed = seed
        self._digest = columns.digest(sums)

    @property
    def params(self) -> dict[str, Any]:
        weights = np.diff(self.sums, prepend=0) / self.sums[-1]
        return {"weights": weights, "n": self.n, "seed": self.seed}

    def arguments(self) -> str:
        return f"{self.n} of {len(self.sums)} rows, seed={self.seed}"

    def order_fields(self) -> tuple[int | str, ...]:
        return self.n, self.seed, self._digest[:16]

    def identity(self) -> dict[str, Any]:
        return {"weights": self._digest, "n": self.n, "seed": self.seed}

    def for_core(self, context: Context) -> Description:
        return {"kind": "sample", "sums": self.sums, "draws": self.n, "seed": self.seed}


def _running_sums(weights: NDArray[np.float64]) -> NDArray[np.int64]:
    """Each step is exact or correctly rounded, so every machine gets the same integers."""
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise ValueError(
            f"a weight must be finite and not negative, and that of row {bad[0]} is "
            f"{weights[bad[0]]}"
        )
    if not weights.any():
        raise ValueError("sample() needs a row whose weight is not 0")
    largest = 2.0 ** min(40, 62 - len(weights).bit_length())
    parts = np.maximum(np.rint(weights / weights.max() * largest), weights > 0)
    return np.cumsum(parts, dtype=np.int64)


def sample_stage(graph: Graph, weights: Any, n: Any, seed: Any) -> Sample:
    given = columns.numbers("weights", weights, "iubf", "numbers")
    columns.check_in_place(graph, "sample()", "a weight")
    sums = _running_sums(given.astype(np.float64))
    draws = len(sums) if n is None else _arguments.integer("n", n)
    return Sample(sums, draws, _arguments.seed(seed))
