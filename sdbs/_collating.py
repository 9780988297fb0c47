"""The rare batches that the binding leaves to Python: missing values, vast integers, bfloat16."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

_EXACT_IN_FLOATS = 2**53


def _are_floats(values: list[Any]) -> bool:
    """JSON writes 1.0 as 1, so integers may be among them, but none that would be rounded."""
    floats = sum(isinstance(value, float) for value in values)
    integers = sum(type(value) is int and abs(value) < _EXACT_IN_FLOATS for value in values)
    return floats > 0 and floats + integers == len(values)


def _unsigned(least: int, most: int, field: str) -> np.dtype[Any]:
    if least < 0:
        raise ValueError(
            f"{field} holds {least} and {most} in a batch, which no 64-bit integer type can hold "
            "exactly: convert it to float or str"
        )
    return np.dtype(np.uint64)


def list_exactly(values: list[Any], field: str) -> NDArray[Any] | None:
    """For lists that NumPy would round or leave as objects. None if they are not numbers."""
    objects = np.array(values, object)
    present = [item for item in objects.flat if item is not None]
    if len(present) < objects.size:
        return objects.astype(np.float64) if _are_floats(present) else None
    if all(type(item) is int for item in present) and max(present) in range(2**63, 2**64):
        return objects.astype(_unsigned(min(present), max(present), field))
    array = np.array(values)
    return None if array.dtype == object else array


def exact_dtype(arrays: list[NDArray[Any]], promoted: np.dtype[Any], field: str) -> np.dtype[Any]:
    """For signed and unsigned integers together, which NumPy promotes to floats."""
    arrays = [array for array in arrays if array.size]
    if not arrays or any(array.dtype.kind not in "biu" for array in arrays):
        return promoted
    least, most = min(int(each.min()) for each in arrays), max(int(each.max()) for each in arrays)
    if max(-least, most) < _EXACT_IN_FLOATS:
        return promoted
    return np.dtype(np.int64) if least < 0 and most < 2**63 else _unsigned(least, most, field)


def fill_gaps(leaves: list[Any], padded: bool) -> list[Any] | None:
    """`leaves`, with what their type has for each None. None if it has nothing, as integers do."""
    present = [leaf for leaf in leaves if leaf is not None]
    kinds = set(map(type, present))
    gap: Any
    if _are_floats(present):
        gap = float("nan")
    elif all(issubclass(kind, np.inexact) for kind in kinds):
        gap = type(present[0])("nan")
    elif kinds in ({np.datetime64}, {np.timedelta64}):
        gap = np.array("NaT", present[0].dtype)[()]
    elif padded and all(isinstance(leaf, list) or np.ndim(leaf) for leaf in present):
        gap = []
    else:
        return None
    return [gap if leaf is None else leaf for leaf in leaves]


def stack_narrow_floats(leaves: list[Any], pad: Any, field: str, refusal: Exception) -> Any:
    """NumPy has no bfloat16 or float8, so such tensors make a tensor. Others raise `refusal`."""
    torch = sys.modules.get("torch")
    if not torch or not all(
        isinstance(leaf, torch.Tensor)
        and leaf.is_cpu
        and leaf.layout == torch.strided
        and leaf.dtype == leaves[0].dtype
        for leaf in leaves
    ):
        raise refusal
    shapes = sorted({tuple(leaf.shape) for leaf in leaves}, key=len)
    if len(shapes) > 1 and (pad is None or len(shapes[0]) != len(shapes[-1])):
        raise ValueError(
            f"{field} has shape {shapes[0]} in one element of a batch and {shapes[-1]} in another: "
            "resize them, or give it a value in pad="
        )
    from sdbs._batching.tensors import stacker

    return stacker(False)(leaves, pad, field)
