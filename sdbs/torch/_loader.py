"""An sdbs dataset, as tensors."""

import warnings
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

import sdbs
from sdbs._dataset import Dataset
from sdbs._graph import Graph
from sdbs._ops.batch import Batch
from sdbs._running.loader import _Run
from sdbs.torch._device import Copier, checked_device, moved, one_ahead
from sdbs.torch._tensors import as_tensor, can_pin, map_nested, pinner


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

    With a CUDA `device`, batches are pinned on the loader's threads and copied on a side stream,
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
        super().__init__(dataset, threads=threads, prefetch=prefetch, progress=progress)
        self._device = checked_device(device)
        self._cuda = self._device if self._device and self._device.type == "cuda" else None
        self._pins = self._cuda is not None or (bool(pin_memory) and can_pin())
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

    def _with_last_stages(self, graph: Graph) -> Graph:
        return Dataset(graph).map(pinner(self._cuda, as_tensor))._graph if self._pins else graph

    def _delivered(self, run: _Run) -> Iterator[Any]:
        self._iterating = run
        try:
            if self._cuda:
                yield from self._copied(run, self._cuda)
            elif device := self._device:
                for batch in run.elements:
                    yield map_nested(lambda leaf: moved(device, as_tensor(leaf)), batch)
            else:
                yield from map(partial(map_nested, as_tensor), run.elements)
        finally:
            if self._iterating is run:
                self._iterating = None
        if self._unfinished is run:
            self._epoch = run.epoch + 1

    def _copied(self, run: _Run, device: torch.device) -> Iterator[Any]:
        # One stream for all passes, since PyTorch keeps freed memory by stream.
        copier = self._copier = self._copier or Copier(device)
        run.delivered = 0
        for started in one_ahead(run.elements, copier.start):
            batch = copier.finish(started)
            run.delivered += 1
            yield batch
