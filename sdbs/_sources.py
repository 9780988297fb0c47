"""Where datasets start."""

import builtins
import itertools
import math
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdbs import _arguments, _core, _paths, _pitfalls
from sdbs._dataset import Dataset, check_dataset
from sdbs._graph import joined
from sdbs._ops.concatenate import Concatenate
from sdbs._ops.from_arrays import FromArrays
from sdbs._ops.from_files import FromFiles
from sdbs._ops.from_generator import FromGenerator
from sdbs._ops.from_sequence import FromSequence
from sdbs._ops.range import Range
from sdbs._ops.zip import Zip


def range(*arguments: int) -> Dataset:
    """The int64 numbers of Python's `range(stop)` or `range(start, stop[, step])`."""
    numbers = builtins.range(*arguments)
    for name in ("start", "stop", "step"):
        _arguments.integer(name, getattr(numbers, name), least=-(2**63))
    length = max(0, -((numbers.start - numbers.stop) // numbers.step))
    _arguments.integer("the length", length)
    written = ", ".join(map(str, arguments))
    return Dataset((Range(numbers.start, numbers.stop, numbers.step, length, written),))


def _list_as_array(values: list[Any], field: str) -> NDArray[Any]:
    if all(isinstance(value, str | bytes) for value in values):
        return np.array(values, object)
    if all(isinstance(value, int | float | complex | np.number | np.bool_) for value in values):
        return np.array(values)
    raise TypeError(
        f"{field} is a list of {reprlib.repr(values)}: pass several arrays as a tuple, "
        "and a list of elements to sdbs.from_sequence"
    )


def _column_as_array(column: Any, name: Any) -> Any:
    array = column.to_numpy()
    # Integers with a null among them come out as floats, which would round large identifiers.
    stored = str(column.dtype if hasattr(column, "dtype") else column.type).lower()
    if array.dtype.kind == "f" and "int" in stored and (abs(array) >= 2**53).any():
        raise ValueError(
            f"column {name!r} has missing values, and integers too large to be kept as floats: "
            "fill in the missing values"
        )
    return array


def _as_array(leaf: Any, field: str) -> Any:
    if hasattr(leaf, "columns") and hasattr(leaf, "__array__"):  # a table, of any library
        names = list(leaf.column_names if hasattr(type(leaf), "column_names") else leaf.columns)
        if len(set(names)) != len(names):
            raise ValueError(f"{field} has repeated column names, {names}: rename them")
        return {name: _column_as_array(leaf[name], name) for name in names}
    if isinstance(leaf, list):
        return _list_as_array(leaf, field)
    if isinstance(leaf, np.ndarray) and hasattr(leaf, "filled"):
        raise TypeError(f"{field} is a masked array, whose mask would be lost: use .filled()")
    if not hasattr(leaf, "__array__"):
        raise TypeError(
            f"{field} is {reprlib.repr(leaf)}, not an array, CPU tensor or DataFrame: "
            "for other objects use sdbs.from_sequence"
        )
    try:
        return leaf if isinstance(leaf, np.memmap) else np.asarray(leaf)
    except (RuntimeError, TypeError) as error:
        raise TypeError(f"{field} cannot be viewed as a NumPy array: {error}") from error


def from_arrays(arrays: Any) -> Dataset:
    """The rows of an array or CPU tensor, a tuple or dict of them, or a DataFrame. No copy."""
    lengths: dict[int, str] = {}

    def check(array: NDArray[Any], field: str) -> NDArray[Any]:
        if array.ndim == 0:
            raise ValueError(f"{field} is the scalar {array}, which has no rows")
        if (size := array.itemsize * math.prod(array.shape[1:])) > _core.MAX_ROW_BYTES:
            raise ValueError(f"{field} has rows of {size:,} bytes, past the limit of 1 GiB")
        lengths.setdefault(len(array), field)
        return array.view()  # its shape is ours, whatever is later done to the original's

    arrays = _core.map_leaves(_core.map_leaves(arrays, _as_array), check)
    if not lengths:
        raise ValueError(f"from_arrays needs at least one array, not {arrays!r}")
    if len(lengths) > 1:
        listed = " and ".join(f"{field} has {length}" for length, field in lengths.items())
        raise ValueError(f"the arrays must have the same number of rows, but {listed}")
    (length,) = lengths
    return Dataset((FromArrays(arrays, length),))


def from_sequence(obj: Any, *, threads: int | None = None) -> Dataset:
    """`obj[0]`, `obj[1]`, ... of anything with `__len__` and `__getitem__`.

    At most `threads` lookups run at once: pass 1 for an object that is not thread-safe.
    """
    kind = type(obj).__name__
    if not (hasattr(obj, "__len__") and hasattr(obj, "__getitem__")):
        raise TypeError(
            f"from_sequence needs __len__ and __getitem__, which {kind} lacks: "
            "for an iterable use sdbs.from_generator"
        )
    if isinstance(obj, str | os.PathLike):
        raise TypeError(f"{reprlib.repr(obj)} is one string: for paths use sdbs.from_files")
    if (isinstance(obj, Mapping) and obj and 0 not in obj) or hasattr(obj, "iloc"):
        raise TypeError(f"{kind} is indexed by label, not by position: use sdbs.from_arrays")
    return Dataset((FromSequence(obj, _arguments.thread_count(threads)),))


def from_files(patterns: _paths.Patterns) -> Dataset:
    """Paths as `str`, from one path or glob or a list of them.

    A list keeps its order and each glob is sorted; `**` and `{000..127}` expand.
    """
    return Dataset((FromFiles(tuple(_paths.expand(patterns))),))


def from_generator(fn: Callable[[], Iterable[Any]]) -> Dataset:
    """A stream of what `fn()` yields. It is called once per pass, and runs on one thread."""
    _arguments.function("fn", fn)
    return Dataset((FromGenerator(fn),))


def zip(*datasets: Dataset) -> Dataset:
    """Tuples of the datasets' elements, side by side, until the shortest ends."""
    if not datasets:
        raise ValueError("zip needs at least one dataset")
    for dataset in datasets:
        check_dataset("zip", dataset)
    _pitfalls.check_zip([dataset._graph for dataset in datasets])
    return Dataset(joined([dataset._graph for dataset in datasets], Zip(len(datasets))))


def concatenate(datasets: Iterable[Dataset]) -> Dataset:
    """The elements of each dataset in turn. It is indexed if they all are.

    Thousands of datasets are read at nearly the speed of one.
    """
    # Iterating any of these would give elements, characters, keys, or an order that varies.
    if isinstance(datasets, Dataset | str | bytes | Mapping | Set) or not isinstance(
        datasets, Iterable
    ):
        raise TypeError(
            f"concatenate takes a list of datasets, as in sdbs.concatenate([a, b]), "
            f"not a {type(datasets).__name__}"
        )
    graphs = []
    # `joined` refuses this many, so an endless iterator is not read further.
    for dataset in itertools.islice(datasets, _core.MAX_GRAPH_STAGES):
        check_dataset("concatenate", dataset)
        graphs.append(dataset._graph)
    if not graphs:
        raise ValueError("concatenate needs at least one dataset")
    return Dataset(graphs[0] if len(graphs) == 1 else joined(graphs, Concatenate(len(graphs))))
