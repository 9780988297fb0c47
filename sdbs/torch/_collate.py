"""PyTorch's default collation, with quicker ways for numbers, arrays and tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as theirs


def _stack_arrays(arrays: Sequence[Any], *, collate_fn_map: Any) -> Any:
    """One copy, where PyTorch first makes a tensor of each array."""
    dtype, shape = arrays[0].dtype, arrays[0].shape
    alike = all(type(a) is np.ndarray and a.dtype is dtype and a.shape == shape for a in arrays)
    if alike and dtype.char in "?bBhilefdFD" and dtype.isnative:
        return torch.from_numpy(np.array(arrays))
    return theirs.collate_numpy_array_fn(arrays, collate_fn_map=collate_fn_map)


def _stack_tensors(tensors: Any, *, collate_fn_map: Any) -> Any:
    """For a worker, where PyTorch stacks into new shared memory of the first tensor's dtype."""
    first = tensors[0]
    if first.layout != torch.strided or first.is_nested:
        return theirs.collate_tensor_fn(tensors, collate_fn_map=collate_fn_map)
    stacked = torch.stack(tensors)
    narrows = stacked.dtype is not first.dtype and torch.can_cast(stacked.dtype, first.dtype)
    return stacked.to(first.dtype) if narrows else stacked


def _stack_numbers(numbers: Sequence[Any], *, collate_fn_map: Any) -> Any:
    """NumPy reads a list of numbers several times as fast."""
    types = set(map(type, numbers))
    if types == {float} or (types == {int} and -(2**63) <= min(numbers) <= max(numbers) < 2**63):
        return torch.from_numpy(np.array(numbers))
    original = theirs.collate_float_fn if isinstance(numbers[0], float) else theirs.collate_int_fn
    return original(numbers, collate_fn_map=collate_fn_map)


_QUICKER = {
    int: (theirs.collate_int_fn, _stack_numbers),
    float: (theirs.collate_float_fn, _stack_numbers),
    np.ndarray: (theirs.collate_numpy_array_fn, _stack_arrays),
}


def _quickened(by_type: dict[Any, Any], table: dict[Any, Any]) -> dict[Any, Any]:
    for kind, (original, quicker) in table.items():
        if by_type.get(kind) is original:
            by_type[kind] = quicker
    return by_type


def default_collate(samples: list[Any]) -> Any:
    # Read each time, since libraries add their own types to it.
    by_type = _quickened(theirs.default_collate_fn_map.copy(), _QUICKER)
    return theirs.collate(samples, collate_fn_map=by_type)


def quicken_in_worker() -> None:
    """Change PyTorch's own table, so that a `collate_fn` that calls its default gains too."""
    tensors = {torch.Tensor: (theirs.collate_tensor_fn, _stack_tensors)}
    _quickened(theirs.default_collate_fn_map, {**_QUICKER, **tensors})
