"""PyTorch's DataLoader, made quicker and able to resume."""

import copy
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, Generic, TypeVar

import torch
from torch.utils import data

from sdbs import _optional
from sdbs._dataset import Dataset
from sdbs._machine import discover_rank
from sdbs._running.stats import LoaderStats
from sdbs.torch import _resume
from sdbs.torch._epochs import Epochs, Listener
from sdbs.torch._gather import Columns
from sdbs.torch._iterators import Deferred, Gathering, OnOwnThread, refuse_closed
from sdbs.torch._sampling import Overheard, Sampling, length_of
from sdbs.torch._stateful import is_stateful, load
from sdbs.torch._trainers import warn_if_lightning_read_ahead
from sdbs.torch._workers import OnWorkers

_Sample = TypeVar("_Sample", covariant=True)
_Value = TypeVar("_Value")


class _computed(Generic[_Value]):
    """A property that a subclass, or anybody else, may assign to."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else self._compute(instance)


class DataLoader(data.DataLoader, Generic[_Sample]):  # type: ignore[misc]
    """A `torch.utils.data.DataLoader`, with the same arguments and batches, that can also resume.

    A `TensorDataset` is gathered in C. Workers start as PyTorch's do, send their batches through
    shared memory that is reused, and are replaced if they die. `progress` shows a tqdm bar.
    """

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
        if isinstance(dataset, Dataset):
            raise TypeError(
                "this is an sdbs dataset: call batch() on it, and use sdbs.torch.Loader"
            )
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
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
        if progress:
            _optional.load("tqdm", needed_for="progress=True", extra="progress")
            self.progress = True
        self._sdbs_epochs = Epochs(_resume.Place(0), shows_bar=bool(progress))
        if sampler is None:
            self.sampler.set_epoch = Listener(self._sdbs_epochs)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has epochs and workers of its own."""
        return vars(self) | {"_iterator": None, "_sdbs_epochs": copy.copy(self._sdbs_epochs)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        listener = getattr(self.sampler, "set_epoch", None)
        if isinstance(listener, Listener) and not listener.epochs():
            self.sampler.set_epoch = Listener(self._sdbs_epochs)

    @_computed
    def epoch(self) -> int:
        """The epoch that the next pass runs."""
        return self._sdbs_epochs.next.epoch

    @_computed
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate asks this just before it would rebuild the loader as PyTorch's."""
        if "accelerate" in sys.modules:
            from sdbs.torch._prepared import adapt

            adapt()
        return False

    def set_epoch(self, epoch: int) -> None:
        """Number the next pass, and tell a sampler that has `set_epoch`.

        Setting the epoch just restored keeps its position.
        """
        self._sdbs_epochs.move_to(epoch)
        for sampler in (Sampling(self).sampler, self.batch_sampler):
            tell = getattr(sampler, "set_epoch", None)
            if tell and not isinstance(tell, Listener):
                tell(epoch)

    def __bool__(self) -> bool:
        """False only if there is a length, and that is 0."""
        return length_of(self) != 0

    def __iter__(self) -> Iterator[Any]:
        """One epoch."""
        if self._sdbs_epochs.restored or self._sdbs_epochs.closed:
            return Deferred(self.__begin, lambda: len(self._index_sampler))
        return self.__begin()

    def __begin(self) -> Iterator[Any]:
        epochs, kept = self._sdbs_epochs, self._iterator
        if epochs.closed:
            refuse_closed()
        if kept is not None and (
            epochs.restored or kept.is_broken or not isinstance(kept, OnWorkers)
        ):
            self._iterator: Any = None
        del kept
        if isinstance(getattr(self.batch_sampler, "sampler", None), Overheard):
            self.batch_sampler.sampler = Sampling(self).sampler
        skipped, place = 0, epochs.next
        if isinstance(self.dataset, data.IterableDataset) and not place.counts:
            # Such a state, of version 1 or of another rank, does not say which worker made what.
            skipped, place.position, place.turn = place.position, 0, 0
        batches: Iterator[Any] = super().__iter__()
        next(itertools.islice(batches, skipped, skipped), None)
        return batches

    def _get_iterator(self) -> Any:
        gathers = self._auto_collation and self.collate_fn is data.default_collate
        if self.num_workers:
            gathers = gathers and not self.worker_init_fn and Sampling(self).is_knowable
        if gathers and not is_stateful(self.dataset) and (columns := Columns.of(self.dataset)):
            return Gathering(self, self._sdbs_epochs, columns)
        return (OnWorkers if self.num_workers else OnOwnThread)(self, self._sdbs_epochs)

    def __outline(self) -> str:
        if isinstance(self.dataset, data.IterableDataset):
            source = f"iterable, num_workers={self.num_workers}"
        else:
            sampler = type(Sampling(self).sampler).__name__
            samples = len(self.dataset) if isinstance(self.dataset, Sized) else None
            source = f"{samples} samples, {sampler}, {length_of(self._index_sampler)} batches"
        return f"{source}, batch_size={self.batch_size}, {discover_rank()[0]} ranks"

    def state_dict(self) -> dict[str, Any]:
        """A record of the batches delivered so far, and of how their order was drawn.

        It includes the sampler's and the dataset's own states, and is JSON-safe if they are.
        """
        epochs = self._sdbs_epochs
        loader = self.__share()
        place, generators = epochs.behind or epochs.now(loader)
        return _resume.save(place, loader.__outline(), generators)

    def __share(self) -> "DataLoader[_Sample]":
        share = self._sdbs_epochs.share()
        return self if share is None else share

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue where `state` was taken, in the same order."""
        place, generators = _resume.restore(state, self.__share().__outline(), self.num_workers)
        sampling = Sampling(self.__share())
        if place.position and isinstance(self.dataset, data.IterDataPipe):
            raise TypeError("a DataPipe cannot resume within an epoch: use an IterableDataset")
        own = state["rank"] == list(discover_rank())
        drew = place.drew_on or place.read_from or getattr(sampling.sampler, "generator", None)
        if own or sampling.is_common or sampling.is_dealt_by_lightning:
            sampling.set_states(generators)
        elif drew or (place.sampler and not sampling.is_sharded):
            raise ValueError(
                f"this state is from [ranks, rank] {state['rank']}, whose sampler drew on a "
                "generator or a state of that process: give each rank its own state, or use a "
                "DistributedSampler"
            )
        if not own:  # Lightning gives rank 0's state to all, which suits an order drawn by epoch
            place.seed, place.check, place.datasets, place.counts = None, None, [], []
        load(sampling.owners.get("sampler"), place.sampler, "sampler")
        if place.datasets and not self.num_workers:
            load(self.__share().dataset, place.datasets[0], "dataset")
        self._sdbs_epochs.restore(place)
        warn_if_lightning_read_ahead(self, place.position)
        # Lightning goes on from an epoch's last step with the next, and tells only the sampler.
        if self.batch_size and place.position == length_of(self._index_sampler):
            listener = Listener(self._sdbs_epochs)
            self.batch_sampler.sampler = Overheard(sampling.sampler, listener=listener)

    def stats(self) -> LoaderStats:
        """Where the time of the latest pass went, so far. Print it for a table and advice."""
        meter = self._sdbs_epochs.meter
        return meter.stats() if meter else LoaderStats(0, 0.0, 0.0, 0, ())

    def close(self) -> None:
        """Stop every pass and the workers now, not when this loader is collected."""
        self._sdbs_epochs.closed = True
        for iterator in list(self._sdbs_epochs.iterators):
            iterator.close()
