"""Arrays as tensors and back, wherever they are in a batch."""

import copy
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

# NumPy's own number types that PyTorch has too: all but the long doubles.
_SHARED_TYPES = frozenset("?bBhHiIlLqQefdFD")
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def map_nested(convert: Callable[[Any], Any], batch: Any) -> Any:
    """`batch` with each leaf converted. Unlike an element's, its lists are not leaves."""
    kind = type(batch)
    if kind is np.ndarray or kind is torch.Tensor:
        return convert(batch)
    if kind is tuple or kind is list:
        return kind([item if type(item) is str else map_nested(convert, item) for item in batch])
    if isinstance(batch, Mapping):
        items = {key: map_nested(convert, value) for key, value in batch.items()}
        if kind is dict or not isinstance(batch, MutableMapping):
            return items
        clone = copy.copy(batch)
        clone.update(items)
        return clone
    # One that can move itself, as a PackedSequence can, knows which of its parts must stay.
    if isinstance(batch, tuple) and hasattr(batch, "_make") and not hasattr(batch, "pin_memory"):
        return batch._make(map_nested(convert, item) for item in batch)
    return convert(batch)


def as_tensor(leaf: Any) -> Any:
    """An array of numbers as a tensor, in the same memory if PyTorch can use that."""
    if type(leaf) is not np.ndarray:
        if not isinstance(leaf, np.ndarray | np.number | np.bool_):
            return leaf
        leaf = np.asarray(leaf)
    dtype = leaf.dtype
    if dtype.isbuiltin == 2:  # from ml_dtypes, whose bfloat16 and float8 have twins in PyTorch
        twin = vars(torch).get(dtype.name) if "float" in dtype.name else None
        return as_tensor(leaf.view(f"i{dtype.itemsize}")).view(twin) if twin else leaf
    if dtype.char not in _SHARED_TYPES:
        return leaf
    if leaf.flags.behaved:
        try:
            return torch.from_numpy(leaf)
        except (TypeError, ValueError):  # its strides, its byte order or an alias of its dtype
            pass
    plain = np.empty(leaf.shape, f"{dtype.kind}{dtype.itemsize}")
    plain[...] = leaf
    return torch.from_numpy(plain)


def bits_of(tensor: Any) -> NDArray[Any] | None:
    """A plain CPU tensor's memory as an array: of integers, if NumPy lacks its dtype."""
    if type(tensor) is not torch.Tensor or not tensor.is_cpu or tensor.layout != torch.strided:
        return None
    if tensor.requires_grad or tensor.is_quantized or tensor.is_nested:
        return None
    if tensor.is_conj() or tensor.is_neg():
        return None
    try:
        array: NDArray[Any] = tensor.numpy()
    except TypeError:
        array = tensor.view(_INTEGERS[tensor.element_size()]).numpy()
    return array
