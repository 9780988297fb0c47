"""Normalises uint8 pictures where they are, so that a quarter of the bytes cross to the device."""

import functools
from collections.abc import Sequence

import torch

from sdbs import _arguments
from sdbs._images.options import per_channel


@functools.lru_cache(maxsize=64)
def _line(
    mean: tuple[float, ...], std: tuple[float, ...], device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each channel's slope and offset. They are kept, since a copy to a GPU waits for its work."""
    slope = [1 / (255 * spread) for spread in std]
    offset = [-centre / spread for centre, spread in zip(mean, std, strict=True)]
    both = torch.tensor([slope, offset], dtype=torch.float32, device=device)[..., None, None]
    return both[0], both[1]


def normalize(
    images: torch.Tensor,
    mean: float | Sequence[float] = (0.485, 0.456, 0.406),
    std: float | Sequence[float] = (0.229, 0.224, 0.225),
    *,
    layout: str = "HWC",
    dtype: torch.dtype = torch.float32,
) -> torch.Tensor:
    """`(images / 255 - mean) / std` on the images' device, with channels first.

    `images` is uint8, in the `layout` that `load_image` was given. `mean` and `std` default to
    ImageNet's. From `"HWC"` the result has PyTorch's `channels_last` memory format.
    """
    _arguments.choice("layout", layout, ("HWC", "CHW"))
    if not isinstance(images, torch.Tensor) or images.dtype != torch.uint8:
        kind = images.dtype if isinstance(images, torch.Tensor) else type(images).__name__
        raise TypeError(f"normalize takes a uint8 tensor, not {kind}")
    if not dtype.is_floating_point:
        raise TypeError(f"dtype must be a floating-point type, not {dtype}")
    if images.ndim < 3 or (channels := images.shape[-1 if layout == "HWC" else -3]) not in (1, 3):
        raise ValueError(f"images of shape {tuple(images.shape)} are not in layout={layout!r}")
    statistics = per_channel("mean", mean, channels), per_channel("std", std, channels)
    slope, offset = _line(*statistics, images.device)
    planes = images.movedim(-1, -3) if layout == "HWC" else images
    return planes.float().mul_(slope).add_(offset).to(dtype)
