"""`sdbs.from_tokens` and `sdbs.mix`."""

import itertools
from collections.abc import Iterable
from typing import Any, Literal

from numpy.typing import DTypeLike

from sdbs import _core, _paths, _pitfalls
from sdbs._dataset import Dataset, check_dataset
from sdbs._graph import joined
from sdbs._ops.from_tokens import tokens_stage
from sdbs._ops.mix import mix_stage


def from_tokens(
    files: _paths.Patterns,
    *,
    dtype: DTypeLike | None = None,
    window: int | None = None,
    separator: int | None = None,
) -> Dataset:
    """1-D arrays of token ids, from files that are mapped and not loaded.

    A Megatron `.idx` gives the documents of its `.bin`. An `.npy`, or a flat `.bin` with its
    `dtype`, gives windows of `window` tokens, or the documents that end at each `separator`.
    """
    return Dataset((tokens_stage(files, dtype, window, separator),))


def mix(
    datasets: Iterable[Dataset],
    weights: Any = None,
    *,
    seed: int = 0,
    until: Literal["first", "all"] | int | None = "first",
) -> Dataset:
    """The datasets' elements in turns, each keeping its share of `weights`. Indexed if all are.

    One that runs out starts again, as under `repeat`. The mix ends before that would happen
    ("first"), once each has been seen whole ("all"), after so many elements, or never (None).
    """
    if isinstance(datasets, Dataset | dict | set) or not isinstance(datasets, Iterable):
        raise TypeError("mix takes a list of datasets, as in mix([a, b], [0.7, 0.3])")
    inputs = list(itertools.islice(datasets, _core.MAX_GRAPH_STAGES))  # `joined` refuses so many
    for dataset in inputs:
        check_dataset("mix", dataset)
    stage = mix_stage(len(inputs), weights, seed, until)
    graph = joined([dataset._graph for dataset in inputs], stage)
    _pitfalls.check_labels(graph)
    return Dataset(graph)
