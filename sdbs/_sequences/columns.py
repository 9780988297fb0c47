"""Checks the arrays that have a number for each row: indices, weights and lengths."""

import reprlib
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from sdbs._graph import Graph, reordered_by
from sdbs._sequences.planning import outline


def numbers(name: str, values: Any, kinds: str, wanted: str) -> NDArray[Any]:
    """`values` as a 1-D array of one of NumPy's `kinds`. It may be the caller's own."""
    if isinstance(values, range):
        values = np.arange(values.start, values.stop, values.step)
    array = np.asarray(values) if not np.ma.is_masked(values) else np.empty(())
    if array.ndim != 1 or (array.size and array.dtype.kind not in kinds):
        raise TypeError(
            f"{name} must be a list or 1-D array of {wanted}, not {reprlib.repr(values)}"
        )
    if array.size and array.dtype.kind == "u" and int(array.max()) >= 2**63:
        raise ValueError(f"{name} must be below 2**63, and {array.max()} is not")
    return array


def digest(array: NDArray[Any]) -> str:
    return xxhash.xxh3_128_hexdigest(array.data)


def check_indexed(graph: Graph, op: str) -> None:
    if not outline(graph).indexed:
        raise ValueError(f"a stream has no positions for {op}: call cache() first")


def check_in_place(graph: Graph, op: str, what: str) -> None:
    """For an array that describes each row of `graph`."""
    check_indexed(graph, op)
    if outline(graph).endless:
        raise ValueError(f"an endless dataset cannot have {what} for each row: call {op} first")
    if reordering := reordered_by(graph):
        raise ValueError(
            f"{reordering.op}() moves the rows in each epoch, so each would get another row's "
            f"{what.removeprefix('a ')}: call {op} before it"
        )
