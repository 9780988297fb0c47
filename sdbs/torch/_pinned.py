"""Batches in pinned memory, which a GPU can copy from while it computes.

That memory is PyTorch's, which hands none of it out again while a copy from it is under way.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from sdbs import _core
from sdbs.torch._tensors import as_tensor, bits_of, map_nested


def can_pin() -> bool:
    """Whether pin_memory=True can be honoured. Like PyTorch, this only warns if not."""
    if not torch.accelerator.is_available():
        reason = "there is no accelerator"
    elif torch.accelerator.current_accelerator().type == "mps":
        reason = "PyTorch pins no memory for MPS"
    else:
        return True
    warnings.warn(f"pin_memory=True has no effect, since {reason}", stacklevel=3)
    return False


def _pinned(leaf: Any) -> Any:
    bits = bits_of(leaf)
    if bits is None:
        elsewhere = isinstance(leaf, torch.Tensor) and not leaf.is_cpu
        return leaf if elsewhere or not hasattr(leaf, "pin_memory") else leaf.pin_memory()
    # Tensor.pin_memory() would give each loading thread a pool of threads of its own.
    pinned = torch.empty_like(leaf, pin_memory=True)
    target: Any = bits_of(pinned)
    np.copyto(target, bits)
    return pinned


def _entering(device: torch.device | None) -> Callable[[], Any]:
    """A new thread's device is 0, where every rank would otherwise make a context."""
    module = torch.get_device_module(device or torch.accelerator.current_accelerator())
    return partial(module.device, module.current_device() if device is None else device.index)


def allocator(device: torch.device | None) -> Callable[[int], torch.Tensor]:
    """For `_core.Buffers`, so that batches are gathered straight into pinned memory."""
    on_device = _entering(device)

    def allocate(size: int) -> torch.Tensor:
        with on_device():
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    return allocate


def as_pinned_tensor(leaf: Any) -> Any:
    """A leaf of a batch that was gathered with `allocator`. Only what lies elsewhere is copied."""
    tensor = as_tensor(leaf)
    if tensor is leaf or not tensor.numel() or (block := _core.hand_over(leaf)) is None:
        return _pinned(tensor)
    # PyTorch knows which memory a copy is reading only if the tensor is a view of its own block.
    start = leaf.ctypes.data - block.data_ptr()
    return block[start : start + leaf.nbytes].view(tensor.dtype).view(tensor.shape)


def pinner(device: torch.device | None, convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function for any thread: it converts a batch's leaves and pins a copy of each."""
    on_device = _entering(device)

    def pin_memory(batch: Any) -> Any:
        with on_device():
            return map_nested(lambda leaf: _pinned(convert(leaf)), batch)

    return pin_memory
