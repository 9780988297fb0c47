"""`sdbs.mix`. csrc/core/sequences/turns.h says whose turn each position is."""

import math
import numbers
import reprlib
from collections.abc import Iterable, Mapping, Set
from fractions import Fraction
from typing import Any

import numpy as np

from sdbs import _arguments, _core
from sdbs._graph import Context, Graph, bind, input_indices, subgraph
from sdbs._ops.stage import Count, Description, Stage, Varies, no_files
from sdbs._sequences.planning import is_quick_to_measure

_PARTS = 10**12  # into which the weights divide the whole
_UNTIL = {"first": -1, "all": -2, None: -3}  # as in csrc/core/ops/mix.c
_MOST_SHOWN = 6


def _length(graph: Graph) -> int | None:
    """None unless it is finite, and can be found at once."""
    plan = bind(graph, running=False)
    if plan.length is None and plan.counted and not plan.endless and is_quick_to_measure(graph):
        return bind(graph, running=True).length
    return plan.length


class Mix(Stage):
    op = "mix"
    varies_by_epoch = Varies.NOTHING
    runs_per_split = False
    keeps_position = False
    files = no_files
    only_chooses = True
    counts_inputs_by_depth = True

    def __init__(self, parts: tuple[int, ...], seed: int, until: str | int | None) -> None:
        self.parts = parts
        self.seed = seed
        self.until = until

    @property
    def inputs(self) -> int:
        return len(self.parts)

    @property
    def changes_count(self) -> Count:
        return Count.ENDLESS if self.until is None else Count.BY_LENGTH

    @property
    def shares(self) -> list[float]:
        whole = sum(self.parts)
        return [part / whole for part in self.parts]

    @property
    def params(self) -> dict[str, Any]:
        return {"weights": self.shares, "seed": self.seed, "until": self.until}

    def arguments(self) -> str:
        if self.inputs > _MOST_SHOWN:
            return f"{self.inputs:,} datasets, until={self.until!r}"
        return f"{', '.join(f'{share:.3g}' for share in self.shares)}, until={self.until!r}"

    def details(self, graph: Graph, index: int) -> list[str]:
        length = self.until if isinstance(self.until, int) else _length(subgraph(graph, index))
        weights = np.array(self.parts, np.int64)
        used = None if length is None else _core.count_turns(weights, self.seed, length)
        lines = []
        for number, last in enumerate(input_indices(graph, index)):
            line = f"mix input {number}: {self.shares[number] * 100:.4g}% of the rows"
            rows = _length(subgraph(graph, last))
            if used and rows:
                line += f", {used[number]:,} used of {rows:,}"
                line += f", {used[number] / rows:,.2f} repetitions"
            elif used or rows:
                line += f", {used[number]:,} used" if used else f", from {rows:,}"
            lines.append(line)
        return lines

    def order_fields(self) -> tuple[int | str, ...]:
        common = math.gcd(*self.parts)
        return ":".join(str(part // common) for part in self.parts), self.seed, str(self.until)

    def identity(self) -> dict[str, Any]:
        return {"parts": self.parts, "seed": self.seed, "until": self.until}

    def for_core(self, context: Context) -> Description:
        return {
            "kind": "mix",
            "weights": np.array(self.parts, np.int64),
            "seed": self.seed,
            "until": self.until if isinstance(self.until, int) else _UNTIL[self.until],
        }


def _exact(weight: Any) -> Fraction:
    weight = weight.item() if hasattr(weight, "item") and not np.ndim(weight) else weight
    if not isinstance(weight, numbers.Real):
        raise TypeError(f"a weight must be a number, not {reprlib.repr(weight)}")
    if not 0 <= weight < math.inf:  # type: ignore[operator]
        raise ValueError(f"a weight must be finite and not negative, and {weight} is not")
    return Fraction(weight if isinstance(weight, numbers.Rational) else float(weight))


def _parts(count: int, weights: Any) -> tuple[int, ...]:
    if weights is None:
        weights = [1] * count
    if isinstance(weights, str | Mapping | Set) or not isinstance(weights, Iterable):
        raise TypeError(f"weights must be a list of numbers, not {reprlib.repr(weights)}")
    exact = [_exact(weight) for weight in weights]
    if len(exact) != count:
        raise ValueError(f"mix was given {len(exact)} weights for {count} datasets")
    if not (whole := sum(exact)):
        raise ValueError("the weights of a mix cannot all be 0")
    return tuple(max(round(weight * _PARTS / whole), 1) if weight else 0 for weight in exact)


def mix_stage(count: int, weights: Any, seed: Any, until: Any) -> Mix:
    if not count:
        raise ValueError("mix needs at least one dataset")
    if isinstance(until, str | None):
        _arguments.choice("until", until, _UNTIL)
    else:
        until = _arguments.integer("until", until, most=2**62)
    return Mix(_parts(count, weights), _arguments.seed(seed), until)
