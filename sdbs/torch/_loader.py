"""An sdbs dataset, as tensors."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch

import sdbs
from sdbs import _core
from sdbs._dataset import Dataset
from sdbs._graph import Graph, ends_in_gather
from sdbs._machine import discover_rank
from sdbs._ops.auto_shard import AutoShard
from sdbs._ops.batch import Batch
from sdbs._ops.distribute import Distribute
from sdbs._ops.shard import Shard
from sdbs._running.loader import _Run
from sdbs.torch import _accelerate
from sdbs.torch._device import Copier, checked_device, moved, one_ahead
from sdbs.torch._last_step import with_even_steps
from sdbs.torch._pinned import allocator, as_pinned_tensor, can_pin, pinner
from sdbs.torch._tensors import as_tensor, map_nested
from sdbs.torch._trainers import asked_by, warn_if_lightning_read_ahead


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


def is_divided(graph: Graph) -> bool:
    """Whether the pipeline says what each rank gets."""
    return any(
        isinstance(stage, AutoShard | Shard) or (isinstance(stage, Distribute) and stage.is_shared)
        for stage in graph
    )


class Loader(_accelerate.Preparable, sdbs.Loader):
    """An `sdbs.Loader` whose arrays of numbers arrive as tensors, without a copy.

    With a CUDA `device`, batches are gathered into pinned memory and copied on a side stream,
    one batch ahead. They are ready for use on the stream that is current in the loop.
    `pin_memory` alone gives pinned CPU tensors. The other arguments are `Dataset.loader`'s.
    Lightning and Accelerate take it as they take a DataLoader.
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
        self._place_on(device, bool(pin_memory) and can_pin())
        super().__init__(dataset, threads=threads, prefetch=prefetch, progress=progress)
        self._copier: Copier | None = None
        self._iterating: _Run | None = None
        self._has_device = device is not None
        self._prepared = self._pads_unasked = False
        self._ended: _Run | None = None  # the latest prepared pass that gave its last batch

    def _place_on(self, device: Any, pins: bool) -> None:
        self._device = checked_device(device)
        self._cuda = self._device if self._device and self._device.type == "cuda" else None
        self._pins = self._cuda is not None or pins

    @property
    def sampler(self) -> _Epochs:
        """Has only `set_epoch`, which Lightning and other trainers call before each epoch."""
        return _Epochs(self)

    @property
    def batch_sampler(self) -> _accelerate.Steps:
        """Its `batch_size` is that of the last `batch`, or else 1. Lightning looks for it."""
        sizes = (stage.size for stage in reversed(self._graph) if isinstance(stage, Batch))
        return _accelerate.Steps(self, next(sizes, 1))

    def state_dict(self) -> dict[str, Any]:
        """A small, JSON-safe record of the elements delivered so far. Any thread may take it."""
        if asked_by("accelerate.checkpointing", "save_accelerator_state"):
            return _accelerate.for_any_rank(self._state_for_trainers())
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue exactly where `state` was taken."""
        if asked_by("accelerate.checkpointing", "load_accelerator_state"):
            _accelerate.load_for_this_rank(self, state)
        else:
            super().load_state_dict(state)
            warn_if_lightning_read_ahead(self, self._position)

    def _state_for_trainers(self) -> dict[str, Any]:
        """They take an epoch to be over at its last batch, and would count an empty pass as one."""
        if (run := self._unfinished) and run is self._ended:
            return run.counting.save(run.epoch + 1, 0)
        return super().state_dict()

    def _prepare(self, device: torch.device | None, pads: bool) -> None:
        if self._prepared:
            return
        self._prepared, graph = True, with_even_steps(self._graph) if pads else self._graph
        self._pads_unasked, self._graph = graph != self._graph, graph
        if device is not None and not self._has_device:
            self._place_on(device, self._pins)
            self._buffers = self._new_buffers()

    def _skip_to(self, steps: int) -> None:
        """Begin the next pass so many batches in, unless a restored state is further on."""
        self._position = max(self._position, steps * self._counting().stride)

    def _only_batch(self, dataset: Dataset, epoch: int) -> Any:
        whole = dataset.auto_shard(policy="off")
        with Loader(whole, device=self._device, pin_memory=self._pins, threads=0) as loader:
            loader.set_epoch(epoch)
            return next(iter(loader))

    def _warn_of_whole_data(self) -> None:
        ranks = 1
        with contextlib.suppress(ValueError):  # only auto_shard needs the rank to be well given
            ranks = 1 if self._latest or is_divided(self._graph) else discover_rank()[0]
        if ranks > 1:
            warnings.warn(
                f"each of the {ranks} ranks will load every row of this pipeline: add auto_shard() "
                'to it, or auto_shard(policy="off") if that is intended',
                stacklevel=4,
            )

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
        batches: Iterator[Any] = map(partial(map_nested, convert), run.elements)
        if self._cuda:
            batches = self._copied(run, batches, self._cuda)
        elif self._device:
            batches = map(partial(map_nested, partial(moved, self._device)), batches)
        try:
            yield from _accelerate.followed(self, run, batches) if self._prepared else batches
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
            if not self._prepared:  # `followed` reads further ahead, and does the counting
                run.delivered += 1
            yield batch
