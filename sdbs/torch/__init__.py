"""Loaders that yield PyTorch tensors. They need `sdbs[torch]`."""

from sdbs import _optional

_optional.load("torch", needed_for="sdbs.torch", extra="torch")

from sdbs.torch._dataloader import DataLoader  # noqa: E402
from sdbs.torch._loader import Loader  # noqa: E402
from sdbs.torch._normalize import normalize  # noqa: E402

__all__ = ["DataLoader", "Loader", "normalize"]
