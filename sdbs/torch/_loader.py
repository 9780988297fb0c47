"""An sdbs dataset, as tensors."""

import warnings
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

import sdbs
from sdbs import _core
from sdbs._dataset import Dataset
from sdbs._graph import Graph, ends_in_gather
from sdbs._ops.batch import Batch
from sdbs._running.loader import _Run
from sdbs.torch._device import Copier, checked_device, moved, one_ahead
from sdbs.torch._pinned import allocator, as_pinned_tensor, can_pin, pinner
from sdbs.torch._tensors import as_tensor, map_nested


class _Epochs:
    """Stands where trainers look for a sampler, to tell it the epoch."""

    def __init__(self, loader: "Loader") -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        loader, run = self._loader, self._loader._unfinished
        loader.set_epoch(epoch)
        if not run or run is not loader._iterating:
            return
        # Lightning takes a stream's first batch before it says which epoch that is.
        if run.epoch == epoch:
            loader._unfinished = run
        elif run.plan.length is None and 1 in (run.delivered, run.elements.delivered):
            warnings.warn(
                f"the trainer began this stream at epoch {run.epoch}, and only now says that it is "
                f"epoch {epoch}: call loader.set_epoch({epoch}) before fit() to get that order",
                stacklevel=2,
            )


class Loader(sdbs.Loader):
    """An `sdbs.Loader` whose arrays of numbers arrive as tensors, without a copy.

    With a CUDA `device`, batches are gathered into pinned memory and copied on a side stream,
    one batch ahead. They are ready for use on the stream that is current in the loop.
    `pin_memory` alone gives pinned CPU tensors. The other arguments are `Dataset.loader`'s.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        device: torch.device | str | int | None = None,
        pin_memory: bool = False,
        threads: int | None = None,
        prefetch: int | None = None,
        progress: bool = False,
    ) -> None:
        self._device = checked_device(device)
        self._cuda = self._device if self._device and self._device.type == "cuda" else None
        self._pins = self._cuda is not None or (bool(pin_memory) and can_pin())
        super().__init__(dataset, threads=threads, prefetch=prefetch, progress=progress)
        self._copier: Copier | None = None
        self._iterating: _Run | None = None

    @property
    def sampler(self) -> _Epochs:
        """Has only `set_epoch`, which Lightning and other trainers call before each epoch."""
        return _Epochs(self)

    @property
    def batch_sampler(self) -> SimpleNamespace:
        """Has only `batch_size`, that of the last `batch` or else 1. Lightning looks for it."""
        sizes = (stage.size for stage in reversed(self._graph) if isinstance(stage, Batch))
        return SimpleNamespace(batch_size=next(sizes, 1))

    @property
    def _gathers_pinned(self) -> bool:
        """Otherwise a function makes the batches, and one more stage has to copy them."""
        return self._pins and ends_in_gather(self._graph)

    def _new_buffers(self) -> _core.Buffers:
        return _core.Buffers(allocator(self._cuda)) if self._gathers_pinned else _core.Buffers()

    def _with_last_stages(self, graph: Graph) -> Graph:
        if not self._pins or self._gathers_pinned:
            return graph
        return Dataset(graph).map(pinner(self._cuda, as_tensor))._graph

    def _delivered(self, run: _Run) -> Iterator[Any]:
        self._iterating = run
        convert = as_pinned_tensor if self._gathers_pinned else as_tensor
        batches = map(partial(map_nested, convert), run.elements)
        try:
            if self._cuda:
                yield from self._copied(run, batches, self._cuda)
            elif device := self._device:
                yield from map(partial(map_nested, partial(moved, device)), batches)
            else:
                yield from batches
        finally:
            if self._iterating is run:
                self._iterating = None
        if self._unfinished is run:
            self._epoch = run.epoch + 1

    def _copied(self, run: _Run, batches: Iterator[Any], device: torch.device) -> Iterator[Any]:
        # One stream for all passes, since PyTorch keeps freed memory by stream.
        copier = self._copier = self._copier or Copier(device)
        run.delivered = 0
        for started in one_ahead(batches, copier.start):
            batch = copier.finish(started)
            run.delivered += 1
            yield batch
