"""The iterators that need no workers. They are PyTorch's, and also keep their place and times."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

from torch.autograd import profiler
from torch.utils import data
from torch.utils.data import dataloader as theirs
from torch.utils.data._utils.pin_memory import pin_memory

import sdbs
from sdbs._errors import ClosedError
from sdbs.torch._collate import default_collate
from sdbs.torch._epochs import Epochs, Pass
from sdbs.torch._gather import Columns
from sdbs.torch._loader import Loader
from sdbs.torch._sampling import draw_unused_permutation
from sdbs.torch._stateful import Fetcher


def refuse_closed() -> Any:
    raise ClosedError("the loader was closed: make a new one")


class Batches(theirs._BaseDataLoaderIter):  # type: ignore[misc]
    """What the iterators share."""

    _epochs: Epochs
    _pass: Pass
    is_broken = False

    def __next__(self) -> Any:
        try:
            # PyTorch's own adds a profiler's span, which costs more than a small batch does.
            if profiler._is_profiler_enabled or self._IterableDataset_len_called is not None:
                batch = super().__next__()
            else:
                batch = self._next_data()
                self._num_yielded += 1
        except StopIteration:
            self._finish()
            raise
        if self._pass.bar is not None:
            self._pass.bar.update()
        return batch

    def _finish(self) -> None:
        self._pass.meter.ended = self._pass.meter.ended or perf_counter()
        self._epochs.finish(self._pass)
        if self._pass.bar is not None:
            self._pass.bar.close()

    @property
    def _base_seed(self) -> int | None:
        return self._pass.place.seed

    @_base_seed.setter
    def _base_seed(self, drawn: int) -> None:
        if self._pass.draws_seed:
            self._pass.place.seed = drawn

    def close(self) -> None:
        self._next_data = refuse_closed


def _unchanged(samples: Any) -> Any:
    return samples


class OnOwnThread(Batches):
    def __init__(self, loader: Any, epochs: Epochs, *, whole: bool = False) -> None:
        if loader.timeout and not loader.num_workers:
            raise AssertionError("timeout needs workers: pass timeout=0, or num_workers")
        self._epochs, self._pass = epochs, epochs.begin(loader, self, whole=whole)
        super().__init__(self._pass.seen_by_pytorch(loader))
        if isinstance(self._dataset, data.IterDataPipe | data.MapDataPipe):
            data.graph_settings.apply_sharding(self._dataset, self._world_size, self._rank)
        how = self._dataset_kind, self._dataset, self._auto_collation, _unchanged, self._drop_last
        make = partial(theirs._DatasetKind.create_fetcher, *how)
        self._pass.fetcher = Fetcher(make, *self._pass.start(0), epochs.ever_restored)
        self._fetch, self._numbers = self._pass.fetcher.fetch, self._pass.place.numbers()
        if self._collate_fn is data.default_collate:
            self._collate_fn: Callable[[Any], Any] = default_collate

    def _next_data(self) -> Any:
        place, meter, began = self._pass.place, self._pass.meter, perf_counter()
        indices = next(self._sampler_iter)
        sampled, number = perf_counter(), next(self._numbers)
        try:
            samples = self._fetch(indices)
            fetched = perf_counter()
            batch = self._collate_fn(samples)
            if self._pin_memory:
                batch = pin_memory(batch, self._pin_memory_device)
        except BaseException:
            place.failed.add(number)
            raise
        place.deliver(None if place.counts else number)
        meter.sampling += sampled - began
        meter.fetching += fetched - sampled
        meter.collating += perf_counter() - fetched
        meter.batches += 1
        return batch


class Gathering(OnOwnThread):
    """Over a TensorDataset. It starts no workers, but draws when PyTorch would with them."""

    def __init__(self, loader: Any, epochs: Epochs, columns: Columns) -> None:
        super().__init__(loader, epochs, whole=True)
        self._columns, self._pass.meter.gathers = columns, True
        self._fetch = partial(columns.batch, otherwise=self._fetch)
        self._collate_fn = _unchanged
        self._read_ahead = loader.num_workers * (loader.prefetch_factor or 0)
        self._batches: Iterator[Any] | None = None
        self._started = False
        if loader.num_workers:
            self._start()

    def _start(self) -> None:
        place, order, cut = self._pass.place, self._pass.order, self._pass.sampling.source
        self._started, first = True, list(itertools.islice(self._sampler_iter, 1))
        self._sampler_iter: Iterator[Any] = itertools.chain(first, self._sampler_iter)
        if order.whole is None:
            return
        self._last_draw = len(order.whole) // cut.batch_size - self._read_ahead
        if self._last_draw < place.position:
            draw_unused_permutation(self._pass.sampling.sampler)
        if not place.missing:
            self._gather_the_rest()

    def _gather_the_rest(self) -> None:
        cut, columns = self._pass.sampling.source, self._columns
        rest = self._pass.order.whole[self._pass.place.position * cut.batch_size :]
        if (places := columns.places(rest)) is None:
            return
        pipeline = columns.at(places).batch(cut.batch_size, cut.drop_last)
        if self._pin_memory:
            loader: sdbs.Loader = Loader(pipeline.auto_shard(policy="off"), pin_memory=True)
            self._batches = map(columns.in_own_dtypes, loader)
        else:
            loader = sdbs.Loader(pipeline)
            loader._buffers = self._epochs.buffers
            self._batches = map(columns.as_tensors, loader)
        self._pass.meter.pipeline = loader

    def _next_data(self) -> Any:
        if not self._started:
            self._start()
        place = self._pass.place
        if self._pass.order.whole is not None and place.position == self._last_draw:
            self._last_draw = -1
            draw_unused_permutation(self._pass.sampling.sampler)
        if self._batches is None:
            return super()._next_data()
        try:
            batch = next(self._batches)
        except (KeyboardInterrupt, MemoryError):  # which end a pipeline's pass, but not this one
            self._gather_the_rest()
            raise
        place.position += 1
        return batch

    def close(self) -> None:
        super().close()
        if self._pass.meter.pipeline:
            self._pass.meter.pipeline.close()


class Deferred:
    """A resumed pass, which begins at the first `next`: trainers say the epoch after `iter`."""

    def __init__(self, begin: Callable[[], Iterator[Any]], length: Callable[[], int]) -> None:
        self._begin, self._length = begin, length
        self._batches: Iterator[Any] | None = None

    def __iter__(self) -> "Deferred":
        return self

    def __len__(self) -> int:
        return self._length()

    def __next__(self) -> Any:
        if self._batches is None:
            self._batches = self._begin()
        return next(self._batches)
