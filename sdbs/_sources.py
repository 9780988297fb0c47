"""Where datasets start."""

import builtins
import itertools
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

from sdbs import _arguments, _core, _paths, _pitfalls
from sdbs._dataset import Dataset, check_dataset
from sdbs._graph import joined
from sdbs._ops.concatenate import Concatenate
from sdbs._ops.from_arrays import FromArrays
from sdbs._ops.from_cache import from_cache_stage
from sdbs._ops.from_files import FromFiles
from sdbs._ops.from_generator import FromGenerator
from sdbs._ops.from_sequence import FromSequence
from sdbs._ops.range import Range
from sdbs._ops.stage import Stage
from sdbs._ops.zip import Zip
from sdbs._storage import Options
from sdbs._tables.arrays import columns_of

_SequenceStage = Stage  # old pickles name it, and `Stage` says why they cannot be loaded


def range(*arguments: int) -> Dataset:
    """The int64 numbers of Python's `range(stop)` or `range(start, stop[, step])`."""
    numbers = builtins.range(*arguments)
    for name in ("start", "stop", "step"):
        _arguments.integer(name, getattr(numbers, name), least=-(2**63))
    length = max(0, -((numbers.start - numbers.stop) // numbers.step))
    _arguments.integer("the length", length)
    written = ", ".join(map(str, arguments))
    return Dataset((Range(numbers.start, numbers.stop, numbers.step, length, written),))


def from_arrays(arrays: Any, *, fill: Any = None) -> Dataset:
    """The rows of an array or CPU tensor, a tuple or dict of them, or a table. No copy.

    A table is Arrow's, or a data frame. `fill` stands for its missing integers and booleans: one
    value, or a dict with a value for each of some columns.
    """
    return Dataset((FromArrays(*columns_of(arrays, fill)),))


def from_sequence(obj: Any, *, threads: int | None = None) -> Dataset:
    """`obj[0]`, `obj[1]`, ... of anything with `__len__` and `__getitem__`.

    At most `threads` lookups run at once: pass 1 for an object that is not thread-safe. That is the
    default where `obj` is seen to hold an open file, a database connection or the like.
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


def from_files(
    patterns: _paths.Patterns, *, storage_options: Mapping[str, Any] | Options | None = None
) -> Dataset:
    """Paths as `str`, from one path or glob or a list of them.

    A list keeps its order and each glob is sorted; `**` and `{000..127}` expand. `storage_options`
    are for the fsspec file system of a URL, and a reader of this dataset uses them too.
    """
    options = Options(storage_options)
    return Dataset((FromFiles(tuple(_paths.expand(patterns, options)), options),))


def from_cache(folder: str | os.PathLike[str]) -> Dataset:
    """The rows of one complete stored cache, without the graph that made it.

    `folder` is the cache's own, or the `path` that `cache` was given if that holds just one.
    """
    return Dataset((from_cache_stage(folder),))


def from_generator(fn: Callable[[], Iterable[Any]]) -> Dataset:
    """A stream of what `fn()` yields. It is called once per pass, and runs on one thread."""
    _arguments.function("fn", fn)
    return Dataset((FromGenerator(fn),))


def zip(*datasets: Dataset) -> Dataset:
    """Tuples of the datasets' elements, side by side, until the shortest ends."""
    if not datasets:
        raise ValueError("zip needs at least one dataset")
    if isinstance(datasets[0], list | tuple):
        raise TypeError("zip takes sdbs datasets one by one, as in sdbs.zip(a, b), not in a list")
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
    graph = graphs[0] if len(graphs) == 1 else joined(graphs, Concatenate(len(graphs)))
    _pitfalls.check_labels(graph)
    return Dataset(graph)
