"""A TensorDataset, batched by the core's gather."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Subset, TensorDataset, default_collate

from sdbs._dataset import Dataset
from sdbs._ops.from_arrays import FromArrays
from sdbs._sources import from_arrays
from sdbs.torch._tensors import bits_of


def _reads_as(dataset: Any, kind: type) -> bool:
    """Whether `dataset` is a `kind` whose class has not changed how it is indexed."""
    return isinstance(dataset, kind) and all(
        getattr(type(dataset), name, None) is getattr(kind, name, None)
        for name in ("__getitem__", "__getitems__")
    )


def as_positions(indices: Any, length: int) -> NDArray[np.int64] | None:
    """None unless every index is an integer that a sequence of `length` has."""
    if not isinstance(indices, list | tuple | range | np.ndarray | torch.Tensor):
        return None
    if isinstance(indices, range):
        indices = np.arange(indices.start, indices.stop, indices.step)
    try:
        array = np.asarray(indices)
    except (TypeError, ValueError):  # keys of varying form, or a tensor on a device
        return None
    if array.ndim != 1 or array.dtype.kind != "i" or not array.size:
        return None
    least = array.min()
    if least < -length or array.max() >= length:
        return None
    array = array.astype(np.int64, copy=False)
    return array % length if least < 0 else array


class Columns:
    """The tensors of a TensorDataset, and the rows of them that any Subsets around it pick."""

    def __init__(self, tensors: tuple[torch.Tensor, ...], rows: NDArray[np.int64] | None) -> None:
        self._source = from_arrays(tuple(map(bits_of, tensors)))
        self._arrays = self._source._graph[0].params["arrays"]
        self._dtypes = [tensor.dtype for tensor in tensors]
        self._viewed = any(
            torch.from_numpy(np.empty(0, array.dtype)).dtype != tensor.dtype
            for array, tensor in zip(self._arrays, tensors, strict=True)
        )
        self._rows = rows
        self._length = len(tensors[0]) if rows is None else len(rows)

    @staticmethod
    def of(dataset: Any) -> "Columns | None":
        """None if only the dataset's own `__getitem__` can tell what a row is."""
        subsets = []
        while _reads_as(dataset, Subset):
            subsets.append(dataset.indices)
            dataset = dataset.dataset
        if not _reads_as(dataset, TensorDataset) or not dataset.tensors:
            return None
        tensors = tuple(dataset.tensors)
        if any(bits_of(tensor) is None or len(tensor) != len(tensors[0]) for tensor in tensors):
            return None
        rows = None
        for indices in reversed(subsets):
            picked = as_positions(indices, len(tensors[0]) if rows is None else len(rows))
            if picked is None:
                return None
            rows = picked if rows is None else rows[picked]
        return Columns(tensors, rows)

    def places(self, indices: Any) -> NDArray[np.int64] | None:
        """Where in the tensors these indices of the dataset lead. None if one leads nowhere."""
        positions = as_positions(indices, self._length)
        return positions if positions is None or self._rows is None else self._rows[positions]

    def at(self, places: NDArray[np.int64]) -> Dataset:
        """`from_arrays`, in this order."""
        return Dataset((FromArrays(self._arrays, len(places), places.tobytes(), "TensorDataset"),))

    def batch(self, indices: Any, otherwise: Callable[[Any], Any]) -> Any:
        """One batch, for a sampler whose indices are not known ahead."""
        if (places := self.places(indices)) is None:  # the dataset is to say what they mean
            return default_collate(otherwise(indices))
        return self.as_tensors([np.ascontiguousarray(array[places]) for array in self._arrays])

    def as_tensors(self, arrays: Any) -> list[torch.Tensor]:
        tensors = [*map(torch.from_numpy, arrays)]
        return self.in_own_dtypes(tensors) if self._viewed else tensors

    def in_own_dtypes(self, tensors: Any) -> list[torch.Tensor]:
        return [*map(torch.Tensor.view, tensors, self._dtypes)]
