"""Hugging Face's Trainer, for pipelines. It needs `sdbs[transformers]`."""

from sdbs import _optional

for _module in "transformers", "accelerate":
    _optional.load(_module, needed_for="sdbs.transformers", extra="transformers")

from sdbs.transformers._trainer import Trainer  # noqa: E402

__all__ = ["Trainer"]
