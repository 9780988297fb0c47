"""PyTorch's DataLoader, made of sdbs operations."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import torch
from torch.utils import data

import sdbs
from sdbs import _arguments, _core, _optional
from sdbs._dataset import Dataset
from sdbs._errors import ClosedError
from sdbs._machine import discover_rank
from sdbs._running.stats import LoaderStats
from sdbs.torch import _resume
from sdbs.torch._advice import advised
from sdbs.torch._gather import Columns
from sdbs.torch._listening import EpochBatchSampler, EpochSampler
from sdbs.torch._pinned import can_pin, pinner
from sdbs.torch._recipe import Recipe, index_stream
from sdbs.torch._sampling import Order, Sampling
from sdbs.torch._workers import Workers, reworded

_RECEIVING_THREADS = 2  # one takes batches from the workers while the other pins

_Sample = TypeVar("_Sample", covariant=True)

# Part of an epoch: a pipeline, its threads, and what the loop's thread then does to each batch.
_Part = tuple[Dataset, int | None, Callable[[Any], Any] | None]


def _refuse(dataset: Any, timeout: float, context: Any) -> None:
    if isinstance(dataset, Dataset):
        raise TypeError("this is an sdbs dataset: call batch() on it, and use sdbs.torch.Loader")
    if isinstance(dataset, data.IterDataPipe):
        raise TypeError("a DataPipe's sharding and seeds are not supported: use an IterableDataset")
    if timeout:
        raise ValueError(
            f"timeout={timeout!r} is not supported: leave it out. A dead worker is noticed without"
        )
    if context == "fork" or getattr(context, "_name", None) == "fork":
        raise ValueError(
            'multiprocessing_context="fork" is not supported, since workers are started fresh: '
            "leave it out"
        )


class DataLoader(Generic[_Sample]):
    """`torch.utils.data.DataLoader`, with the same arguments and batches, that can also resume.

    A `TensorDataset` is gathered in C. Any other dataset is called on the loop's thread, or with
    `num_workers` in processes that start fresh and are kept from epoch to epoch. `timeout` and
    forking are refused. `progress` shows a tqdm bar.
    """

    dataset: Any
    batch_size: int | None
    drop_last: bool
    num_workers: int
    collate_fn: Callable[[Any], Any]
    generator: torch.Generator | None

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        progress: bool = False,
    ) -> None:
        _refuse(dataset, timeout, multiprocessing_context)
        # Never iterated: it checks the arguments, makes the default samplers, and holds them all.
        self._options = data.DataLoader(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            _arguments.integer("num_workers", num_workers, most=_core.MAX_THREADS),
            collate_fn,
            bool(pin_memory) and can_pin(),
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        self._progress = bool(progress)
        if progress:
            _optional.load("tqdm", needed_for="progress=True", extra="progress")
        self._own_sampler, self._own_batches = sampler is None, batch_sampler is None
        self._next = _resume.Place(0)
        self._unfinished: _resume.Place | None = None
        self._closed = False
        self._may_need_sampler = self._own_sampler and self._own_batches
        self._forget_passes()
        self._warn_of_ranks()

    def _forget_passes(self) -> None:
        self._iterating: _resume.Place | None = None
        self._latest: sdbs.Loader | None = None
        self._first_wait = 0.0  # of `_latest`, for its first batch from workers
        self._buffers = _core.Buffers()
        self._workers = Workers()

    def __getstate__(self) -> dict[str, Any]:
        running = "_iterating", "_latest", "_first_wait", "_buffers", "_workers"
        return {name: value for name, value in vars(self).items() if name not in running}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_passes()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            return getattr(self._options, name)

        def __setattr__(self, name: str, value: Any) -> None:
            if not name.startswith("_") and name in vars(self._options):
                setattr(self._options, name, value)
            else:
                object.__setattr__(self, name, value)

    @property
    def sampler(self) -> Any:
        """The sampler that was given, or the default one."""
        options = self._options
        if self._own_sampler and (options.batch_sampler is None or not self._own_batches):
            return EpochSampler(options.sampler, self._move_to)
        return options.sampler

    @property
    def batch_sampler(self) -> Any:
        """The batch sampler that was given, or the default one. None if there are no batches."""
        options = self._options
        if options.batch_sampler is None or not self._own_batches:
            return options.batch_sampler
        return EpochBatchSampler(options.batch_sampler, self._move_to)

    @property
    def epoch(self) -> int:
        """The epoch that the next pass runs."""
        return self._next.epoch

    def set_epoch(self, epoch: int) -> None:
        """Number the next pass, and tell a sampler that has `set_epoch`.

        Setting the epoch just restored keeps its position.
        """
        self._move_to(epoch)
        for sampler in (Sampling(self._options).sampler, self._options.batch_sampler):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    def _move_to(self, epoch: int) -> None:
        epoch = _arguments.integer("epoch", epoch)
        if epoch != self._next.epoch:
            self._next = _resume.Place(epoch)
        # Lightning takes a stream's first batch before it says which epoch that is.
        if not (self._iterating and self._iterating.epoch == epoch):
            self._unfinished = None

    def __len__(self) -> int:
        return len(self._options)

    def __bool__(self) -> bool:
        """False only if there is a length, and that is 0."""
        return self._length() != 0

    def _length(self) -> int | None:
        try:
            return len(self)
        except (TypeError, NotImplementedError):
            return None

    def _warn_of_ranks(self) -> None:
        if isinstance(self.dataset, data.IterableDataset) or not self._may_need_sampler:
            return
        if (ranks := discover_rank()[0]) > 1:
            self._may_need_sampler = False
            warnings.warn(
                f"each of the {ranks} ranks will load the whole dataset, since Lightning and "
                "Accelerate shard only PyTorch's own DataLoader: pass "
                "sampler=DistributedSampler(dataset)",
                stacklevel=3,
            )

    def __iter__(self) -> Iterator[Any]:
        """One epoch, which is drawn at the first `next`."""
        if self._closed:
            raise ClosedError("the loader was closed: make a new one")
        self._warn_of_ranks()
        place = dataclasses.replace(self._next)
        batches = self._batches(place)
        if self._progress:
            from tqdm.auto import tqdm

            shown = {"total": self._length(), "initial": place.position}
            batches = tqdm(batches, desc=f"epoch {place.epoch}", **shown)
        self._next = _resume.Place(place.epoch + 1)
        self._unfinished = self._iterating = place
        try:
            for batch in batches:
                place.position += 1
                yield batch
        except TypeError as error:
            if clearer := reworded(error):
                raise clearer from error.__cause__
            raise
        finally:
            del batches  # frees the workers, even while a traceback keeps this frame
            if self._iterating is place:
                self._iterating = None
        if self._unfinished is place:
            self._unfinished, self._next = None, _resume.Place(place.epoch + 1)

    def _batches(self, place: _resume.Place) -> Iterator[Any]:
        options = self._options
        batched = options.batch_sampler is not None
        size = getattr(options.batch_sampler, "batch_size", None)
        recipe = Recipe(options.dataset, options.collate_fn, batched, size, options.drop_last)
        plain = batched and options.collate_fn is data.default_collate
        wants_workers = options.num_workers and options.worker_init_fn
        columns = Columns.of(options.dataset) if plain and not wants_workers else None
        # PyTorch seeds persistent workers once.
        seeds = not (options.persistent_workers and place.epoch)
        whole = bool(columns or options.num_workers) and not recipe.iterable
        sampling = Sampling(options)
        order = place.begin(sampling, whole=whole, seeds=seeds)
        parts: Iterable[_Part]
        if columns:
            parts = [self._gathered(columns, recipe, order)]
        elif options.num_workers:
            pipelines = self._workers.pipelines(recipe, options, order, place)
            parts = ((pipeline, _RECEIVING_THREADS, None) for pipeline in pipelines)
        else:
            parts = [(recipe.batches(order.indices), 0, None)]
        replayed = place.position if recipe.iterable else 0
        batches = itertools.chain.from_iterable(map(self._run, parts))
        return sampling.with_final_draw(itertools.islice(batches, replayed, None), order)

    def _gathered(self, columns: Columns, recipe: Recipe, order: Order) -> _Part:
        places = None if order.known is None else columns.places(order.known.whole)
        if order.known is not None and places is not None:
            pipeline = columns.at(places).batch(order.known.size, order.known.drop_last)
            return pipeline, None, columns.as_tensors

        def gather(indices: Any) -> Any:
            places = columns.places(indices)
            if places is None:  # the dataset itself is to say what such an index means
                return data.default_collate(recipe.fetch(indices))
            return columns.take(places)

        return index_stream(order.indices).map(gather), 0, None

    def _run(self, part: _Part) -> Iterator[Any]:
        pipeline, threads, finish = part
        if self._options.pin_memory:
            pipeline = (pipeline.map(finish) if finish else pipeline).map(pinner(None, lambda x: x))
            finish = None
        loader = self._latest = sdbs.Loader(pipeline, threads=threads)
        loader._buffers = self._buffers
        if finish:
            return map(finish, loader)
        return self._timing_the_first(loader) if self.num_workers else iter(loader)

    def _timing_the_first(self, loader: sdbs.Loader) -> Iterator[Any]:
        batches = iter(loader)
        for first in itertools.islice(batches, 1):
            self._first_wait = loader.stats().wait_seconds
            yield first
            del first
        yield from batches

    def _outline(self) -> str:
        options = self._options
        if isinstance(options.dataset, data.IterableDataset):
            source = f"iterable, num_workers={options.num_workers}"
        else:
            sampler = type(Sampling(options).sampler).__name__
            samples = len(options.dataset) if isinstance(options.dataset, Sized) else None
            source = f"{samples} samples, {sampler}, {self._length()} batches"
        return f"{source}, batch_size={options.batch_size}, {discover_rank()[0]} ranks"

    def state_dict(self) -> dict[str, Any]:
        """A JSON-safe record of the batches delivered so far, and of how their order was drawn."""
        place = self._unfinished or self._next
        return _resume.save(place, self._outline(), Sampling(self._options))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue where `state` was taken, in the same order."""
        self._next = _resume.restore(state, self._outline(), Sampling(self._options))
        self._unfinished = None

    def stats(self) -> LoaderStats:
        """Where the time of the latest pass went, so far. Print it for a table and advice."""
        if not self._latest:
            return LoaderStats(0, 0.0, 0.0, 0, ())
        return advised(self._latest.stats(), self._options, self._first_wait)

    def close(self) -> None:
        """Stop the latest pass and the workers now, not when this loader is collected."""
        self._closed = True
        if self._latest:
            self._latest.close()
        self._workers.close()
