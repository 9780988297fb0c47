"""Which epoch a DataLoader is in, and how far."""

import copy
import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

import torch

from sdbs import _arguments, _core
from sdbs.torch._resume import Place
from sdbs.torch._sampling import Altered, Order, OrderChangedError, Sampling, length_of
from sdbs.torch._stateful import Fetcher, is_stateful, snapshot
from sdbs.torch._stats import Meter

# What a state holds: a place, and the states of the generators that the loader was given.
Moment = tuple[Place, dict[str, Any]]


class Pass:
    """One epoch. It outlives its iterator, whose workers must stop when the loop drops it."""

    def __init__(self, loader: Any, epochs: "Epochs", iterator: Any, *, whole: bool) -> None:
        self.place = place = copy.deepcopy(epochs.next)
        self.iterator, self.sampling = weakref.ref(iterator), Sampling(loader)
        self.order, self.meter = Order(self.sampling, place, whole=whole), Meter(loader)
        self.fetcher: Fetcher | None = None  # if this process reads the dataset
        self.keeps_datasets = loader.persistent_workers
        self.stream_index = next(iter(self.sampling.source)) if self.sampling.is_stream else None
        if self.sampling.is_stream and not place.position:
            place.counts = [0] * max(loader.num_workers, 1)
        # PyTorch seeds persistent workers once.
        self.draws_seed = not place.begun and not (loader.persistent_workers and epochs.seeded)
        if place.begun:
            self.order.resume(seeds=not (loader.persistent_workers and place.epoch))
        elif not self.draws_seed:
            self.order.draw_once()
        if not self.draws_seed and place.seed is None:
            place.seed = hash((torch.initial_seed(), place.epoch)) % 2**62
        if not place.begun and loader.num_workers and not loader.persistent_workers:
            place.datasets = []
        place.begun, self.bar = True, None
        if epochs.shows_bar:
            from tqdm.auto import tqdm

            total = length_of(loader)
            self.bar = tqdm(desc=f"epoch {place.epoch}", total=total, initial=place.position)

    def seen_by_pytorch(self, loader: Any, **changes: Any) -> Altered:
        """The loader, for the constructor of PyTorch's iterator."""
        if not self.draws_seed:
            changes["generator"] = torch.Generator(torch.get_default_device())
        return Altered(loader, _index_sampler=self.order, **changes)

    def start(self, worker: int) -> tuple[Any, list[Any]]:
        """The state that a process begins with. A stream without one has batches to read again."""
        saved = self.place.datasets[worker] if self.place.datasets else None
        count = self.place.counts[worker] if self.place.counts and not saved else 0
        return saved, [self.stream_index] * count

    def now(self) -> Place:
        """The place, with the states that the sampler and the datasets have there."""
        place = self.place
        place = dataclasses.replace(
            place, missing=place.missing[:], counts=place.counts[:], datasets=place.datasets[:]
        )
        if self.fetcher:
            place.datasets = [self.fetcher.state()]
            place.sampler = self.order.state() if place.position else None
        place.sampler = place.sampler or place.sampler_before
        return place


class Epochs:
    """A loader's passes, from one to the next."""

    def __init__(self, following: Place, shows_bar: bool) -> None:
        self.next, self.shows_bar = following, shows_bar
        self.seeded = False  # a seed for workers has been drawn
        self.numbered = False  # somebody has said which epoch is next
        self.restored = False  # `next` is from a state, and no pass has taken it yet
        self.ever_restored = self.closed = False
        self.open: Pass | None = None  # the latest pass, unless it ran to its end
        self.meter: Meter | None = None
        self.iterators: weakref.WeakSet[Any] = weakref.WeakSet()
        self.buffers = _core.Buffers()
        # Under Accelerate: the loader of this rank's share, and where the loop is, a little behind.
        self.share: Callable[[], Any] = lambda: None
        self.behind: Moment | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no pass under way."""
        if self.restored:
            return Epochs, (Place(0), self.shows_bar), copy.deepcopy(self.next)
        return Epochs, (Place(self.next.epoch), self.shows_bar)

    def restore(self, place: Place) -> None:
        self.next, self.open, self.behind = place, None, None
        self.restored = self.ever_restored = self.numbered = True
        self.seeded = place.begun or place.epoch > 0

    __setstate__ = restore

    def begin(self, loader: Any, iterator: Any, *, whole: bool = False) -> Pass:
        self._leave()
        try:
            begun = Pass(loader, self, iterator, whole=whole)
        except OrderChangedError:
            if self.next.missing or self.next.position != length_of(loader._index_sampler):
                raise
            # Nothing was left of that epoch, and the program has told the sampler the next.
            self.next = self.next.following(self.next.epoch + 1)
            begun = Pass(loader, self, iterator, whole=whole)
        self.open = begun
        self.iterators.add(iterator)
        self.meter, self.next = begun.meter, Place(begun.place.epoch + 1)
        self.seeded, self.restored, self.numbered, self.behind = True, False, False, None
        return begun

    def finish(self, finished: Pass) -> None:
        if self.open is finished:
            self.next = Place(finished.place.epoch + 1)
            self._leave()

    def _leave(self) -> None:
        if self.open and self.open.keeps_datasets:
            self.next.datasets = self.open.place.following(0).datasets
        self.open = None

    def move_to(self, epoch: int) -> None:
        epoch = _arguments.integer("epoch", epoch)
        if epoch != self.next.epoch:
            self.next = self.next.following(epoch)
        self.numbered, self.behind = True, None
        # Lightning makes the iterator, and may take a batch, before it says which epoch that is.
        running = self.open if self.open and self.open.iterator() is not None else None
        if running and (running.place.epoch == epoch or not running.place.position):
            running.place.epoch = epoch
        else:
            self._leave()

    def now(self, loader: Any) -> Moment:
        if self.open:
            return self.open.now(), self.open.sampling.own_states()
        place, sampling = self.next, Sampling(loader)
        if not self.restored:
            place = dataclasses.replace(place, sampler=snapshot(sampling.owners))
            if not loader.num_workers and is_stateful(loader.dataset):
                place.datasets = [snapshot({"dataset": loader.dataset}, at="earlier")]
        return place, sampling.own_states()


class Listener:
    """The default sampler's `set_epoch`, which is where trainers announce the epoch."""

    def __init__(self, epochs: Epochs | None = None) -> None:
        # Weak, or a cycle through the sampler would keep the dataset after its loader.
        self.epochs = weakref.ref(epochs) if epochs else lambda: None

    def __reduce__(self) -> tuple[Any, ...]:
        return Listener, ()

    def __call__(self, epoch: int) -> None:
        if epochs := self.epochs():
            epochs.move_to(epoch)
