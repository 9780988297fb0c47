"""What queues leave to NumPy and PyTorch, so tensors stay on their device. The binding calls it."""

import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdbs._padding import padding_item


def form_of(tensor: Any, padded: bool) -> Hashable:
    """What the tensors of one batch have in common. The binding reads the first item."""
    shape = tensor.ndim if padded else tensor.shape
    return shape, tensor.dtype, tensor.device, tensor.layout, tensor.requires_grad


def array_like(tensor: Any) -> NDArray[Any]:
    """An array of the tensor's rank, whose dtype holds the same pad values."""
    try:
        dtype = sys.modules["torch"].empty(0, dtype=tensor.dtype, device="cpu").numpy().dtype
    except TypeError:  # NumPy has no bfloat16
        dtype = np.float32
    return np.empty((0,) * tensor.ndim, dtype)


def stacker(single_pad: bool) -> Callable[[list[Any], Any, str], Any]:
    """The `foreign` hook of a collation; under a `single_pad`, for one batch only."""
    padded_field = None

    def stack(leaves: list[Any], pad: Any, field: str) -> Any:
        nonlocal padded_field
        torch = sys.modules.get("torch")
        if torch is None or not all(isinstance(leaf, torch.Tensor) for leaf in leaves):
            return NotImplemented
        first = leaves[0]
        if pad is None or all(leaf.shape == first.shape for leaf in leaves):
            return torch.stack(leaves)
        item = padding_item(pad, array_like(first).dtype, field, padded_field)
        if single_pad:
            padded_field = field
        shape = map(max, zip(*(leaf.shape for leaf in leaves), strict=True))
        batch = first.new_full((len(leaves), *shape), item.item())
        for index, leaf in enumerate(leaves):
            batch[(index, *map(slice, leaf.shape))] = leaf
        return batch

    return stack


def join(parts: list[Any], check: Callable[[list[Any]], None] | None = None) -> Any:
    """Join batches of one structure end to end, in new memory."""
    if check:
        check(parts)
    first = parts[0]
    if isinstance(first, dict):
        return {key: join([part[key] for part in parts], check) for key in first}
    if isinstance(first, tuple):
        fields = (join(list(field), check) for field in zip(*parts, strict=True))
        return getattr(first, "_make", type(first))(fields)
    if isinstance(first, list):
        return [item for part in parts for item in part]
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    return sys.modules["torch"].cat(parts)


def rejoin(parts: list[Any]) -> Any:
    """Join the results of a split task's pieces, in order."""
    return join(parts, _check_alike)


def _check_alike(parts: list[Any]) -> None:
    first, *others = map(_outline, parts)
    for other in others:
        if other != first:
            raise ValueError(
                f"a split task cannot be rejoined: the function returned {first} "
                f"for one of its batches and {other} for another"
            )


def _outline(part: Any) -> str:
    if isinstance(part, dict):
        return f"the keys {', '.join(sorted(map(repr, part)))}"
    if isinstance(part, tuple):
        return f"a tuple of {len(part)}"
    if isinstance(part, list):
        return "a list"
    return f"{type(part).__name__} rows of shape {tuple(part.shape[1:])}"
