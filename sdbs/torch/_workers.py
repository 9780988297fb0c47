"""PyTorch's worker processes, on a local cluster.

As in PyTorch, worker w of n makes batches w, w + n, ..., with its own copy of the dataset and with
generators seeded as PyTorch seeds them, and the loop takes a batch from each worker in turn.
"""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import worker as torch_worker

import sdbs
from sdbs._dataset import Dataset
from sdbs._errors import ServiceError
from sdbs._thread_safety.guard import guards_itself
from sdbs.service._client.in_turn import classes_sent, in_turn
from sdbs.torch._inherited import Settings, shared_tensors
from sdbs.torch._recipe import Recipe
from sdbs.torch._resume import Place
from sdbs.torch._sampling import Order

# A sampler may never end, so workers get its indices in rounds of about so many.
_ROUND_INDICES = 1 << 20
_LEAST_ROUND = 256  # batches for each worker
_END: Any = object()

# A worker's state. The service has a thread for each pass, but the user's code always runs on one.
_only_thread = ThreadPoolExecutor(1, "sdbs-worker")
_generation = 0
_recipe: Recipe
_shared: Sequence[torch.Tensor] = ()


@dataclass(frozen=True)
class _Round:
    """What every worker is sent for one stretch of an epoch.

    The dataset is sent until every worker has it. Workers keep it until the `generation` rises,
    which it does in each epoch unless they are persistent.
    """

    generation: int
    setup: tuple[Recipe, Callable[[int], None] | None, Settings] | None  # with worker_init_fn
    shared: Sequence[torch.Tensor]  # the dataset's shared tensors, whose changes workers must see
    classes: tuple[type, ...]
    seed: int
    count: int
    first: int  # the worker whose turn it is
    indices: Sequence[Any]  # by batch

    def _start(self, worker: int) -> Iterator[Any]:
        global _generation, _recipe, _shared
        if _generation < self.generation and self.setup:
            recipe, init, settings = self.setup
            settings.adopt()
            seed = self.seed + worker
            torch.set_num_threads(1)
            random.seed(seed)
            torch.manual_seed(seed)
            np.random.seed(torch_worker._generate_state(self.seed, worker))
            torch_worker._worker_info = torch_worker.WorkerInfo(
                id=worker, num_workers=self.count, seed=seed, dataset=recipe.dataset
            )
            if init:
                init(worker)
            _generation, _recipe, _shared = self.generation, recipe, self.shared
        elif _generation < self.generation or (
            _generation == self.generation and torch_worker._worker_info.id != worker
        ):
            raise ServiceError(
                f"DataLoader worker {worker} died, and what it held cannot be made again"
            )
        elif _generation == self.generation:
            for kept, current in zip(_shared, self.shared, strict=True):
                kept.data = current.data
        own = range((worker - self.first) % self.count, len(self.indices), self.count)
        return iter(_recipe.batches(map(self.indices.__getitem__, own)).loader(threads=0))

    @guards_itself
    def batches(self, worker: int) -> Iterator[Any]:
        batches = _only_thread.submit(self._start, int(worker)).result()

        def following() -> Any:
            # A pass that was abandoned must not draw on the generators of the one after it.
            return next(batches, _END) if _generation == self.generation else _END

        while (batch := _only_thread.submit(following).result()) is not _END:
            yield batch


def reworded(error: TypeError) -> TypeError | None:
    """The service's refusal of a `_Round`, which names stages that the user never wrote."""
    if not str(error).startswith("flat_map(batches) cannot be sent"):
        return None
    return TypeError(
        f"the dataset, collate_fn or worker_init_fn cannot be pickled ({error.__cause__}), and "
        "workers start fresh: make that object in worker_init_fn or at first use, or pass "
        "num_workers=0"
    )


def _rounds(indices: Iterator[Any], workers: int) -> Iterator[list[Any]]:
    for first in indices:
        size = len(first) if isinstance(first, list) else 16
        batches = max(_ROUND_INDICES // max(size, 1), _LEAST_ROUND * workers)
        yield [first, *itertools.islice(indices, batches - 1)]


@dataclass
class _Pool:
    """A cluster of workers, and what they are known to hold."""

    cluster: Any
    count: int
    generation: int = 0
    seed: int = 0
    loader_options: Any = None  # the options of the loader whose dataset it has
    has_dataset: bool = False  # every worker is known to have it
    classes: tuple[type, ...] = ()
    shared: Sequence[torch.Tensor] = ()
    # A worker that has no pipeline frees its shared memory, which costs more than a short epoch.
    last: Dataset | None = None


class Workers:
    """A loader's processes. A pass that begins while another is open gets its own."""

    def __init__(self) -> None:
        self._idle: list[_Pool] = []
        self._closed = False

    def _take_pool(self, count: int) -> _Pool:
        while self._idle:
            if (pool := self._idle.pop()).count == count:
                return pool
        return _Pool(sdbs.LocalCluster(count), count)

    def pipelines(
        self, recipe: Recipe, options: Any, order: Order, place: Place
    ) -> Iterator[Dataset]:
        """One epoch from `place` on, as pipelines to run one after the other."""
        count, position = options.num_workers, 0 if recipe.iterable else place.position
        pool = self._take_pool(count)
        if not (options.persistent_workers and pool.loader_options is options):
            pool.generation, pool.seed, pool.loader_options = (
                pool.generation + 1,
                place.seed or 0,
                options,
            )
            pool.has_dataset = False
            holders = (recipe.dataset, recipe.collate_fn) if options.persistent_workers else ()
            pool.shared = shared_tensors(*holders)
        rounds: Any = [()] if recipe.iterable else _rounds(order.indices, count)
        if order.known is not None:
            rounds = [order.known]
        try:
            for indices in rounds:
                first, delivered = position % count, place.position
                setup = recipe, options.worker_init_fn, Settings.here()
                sent = _Round(
                    pool.generation,
                    None if pool.has_dataset else setup,
                    pool.shared,
                    pool.classes if pool.has_dataset else (),
                    pool.seed,
                    count,
                    first,
                    indices,
                )
                shares = sdbs.range(count).shard_hint().flat_map(sent.batches)
                pipeline = in_turn(shares, pool.cluster, count, first)
                try:
                    yield pipeline
                finally:
                    # A worker has the dataset once it has delivered a batch. This cannot wait for
                    # the end of the pass, which Lightning never reads to.
                    pool.has_dataset = place.position - delivered >= count
                    pool.classes = classes_sent(pipeline)
                    pool.last = None if sent.setup else pipeline
                position += len(indices)
        finally:
            if self._closed:
                pool.cluster.close()
            elif not self._idle:
                self._idle.append(pool)

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().cluster.close()
