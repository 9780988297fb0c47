"""An epoch's indices, drawn as PyTorch draws them, and what it takes to draw them again."""

import itertools
import random
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import data

from sdbs.torch._resume import Place
from sdbs.torch._stateful import is_stateful, load, snapshot

_CHECKED_INDICES = 32
_SERIAL_LENGTH = 32_768  # up to which PyTorch starts no threads

# Samplers that end, and whose indices nothing can change once an epoch has begun.
_FIXED_SAMPLERS = (
    data.RandomSampler,
    data.SequentialSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    data.DistributedSampler,
)
_LISTS = list, tuple, range, np.ndarray


class OrderChangedError(ValueError):
    """A resumed epoch was drawn in another order than before."""


class _Source(NamedTuple):
    """A random generator, whose state is JSON-safe or bytes."""

    get: Callable[[], Any]
    set: Callable[[Any], Any]


def _torch_source(generator: torch.Generator) -> _Source:
    return _Source(
        lambda: generator.get_state().numpy().tobytes(),
        lambda state: generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
    )


def _numpy_state() -> list[Any]:
    name, key, *rest = np.random.get_state()
    return [name, np.asarray(key).tolist(), *rest]


_GLOBAL_SOURCES = {
    "torch": _torch_source(torch.default_generator),
    "numpy": _Source(_numpy_state, lambda state: np.random.set_state(tuple(state))),
    "random": _Source(random.getstate, lambda s: random.setstate((s[0], tuple(s[1]), s[2]))),
}


def _permutation(length: int, generator: torch.Generator) -> Any:
    draw = partial(torch.randperm, length, generator=generator, device="cpu")
    if length <= _SERIAL_LENGTH:
        return draw().numpy()
    # OpenMP's threads would go on spinning, on the cores that the gather needs. They end with
    # the thread that started them.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(draw).result().numpy()


def _permutes(sampler: Any) -> bool:
    kind = type(sampler)
    return kind is data.RandomSampler and not sampler.replacement and sampler._num_samples is None


def _whole_order(sampler: Any) -> Any:
    kind = type(sampler)
    if kind is data.SequentialSampler:
        return np.arange(len(sampler))
    if _permutes(sampler):
        # The same draws as the sampler's, without a Python integer for each row.
        generator = sampler.generator or torch.Generator().manual_seed(draw_seed(None))
        return _permutation(len(sampler), generator)
    return sampler if kind in _LISTS else list(sampler)


def draw_seed(generator: torch.Generator | None) -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


class Altered:
    """An object as PyTorch's code is to see it: with other values for some attributes."""

    def __init__(self, original: Any, **changes: Any) -> None:
        vars(self).update(changes, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_original"), name)


class Overheard(Altered):
    """Acts as a sampler, and passes on each epoch that it is told."""

    def set_epoch(self, epoch: int) -> None:
        self.listener(epoch)
        if hasattr(self._original, "set_epoch"):
            self._original.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        yield from self._original

    def __len__(self) -> int:
        return len(self._original)


def knows_its_rank(owner: Any) -> bool:
    """Whether a sampler or a dataset looks as if it gives only one rank's rows."""
    if hasattr(owner, "rank"):
        return hasattr(owner, "num_replicas") or hasattr(owner, "world_size")
    return bool(getattr(owner, "_distributed", None))  # Hugging Face's split_dataset_by_node


class Sampling:
    """The samplers and generators of a loader."""

    def __init__(self, loader: Any) -> None:
        self.source = source = loader._index_sampler
        self.generator = loader.generator
        self.cuts_plainly = type(source) is data.BatchSampler
        # Accelerate's ranks draw the same order, and each picks its own batches from it.
        self.is_common = hasattr(source, "process_index") and hasattr(source, "batch_sampler")
        cut = source.batch_sampler if self.is_common else source
        self.sampler = cut if cut is loader.sampler else getattr(cut, "sampler", cut)
        if isinstance(self.sampler, Overheard):
            self.sampler = self.sampler._original
        # Its ranks, too, each draw the whole order, and then pick their own rows from it.
        self.is_dealt_by_lightning = type(self.sampler).__name__ == "DistributedSamplerWrapper"
        self.is_stream = isinstance(loader.dataset, data.IterableDataset)
        inner = getattr(self.sampler, "sampler", None)
        self.is_sharded = any(map(knows_its_rank, (cut, self.sampler, inner)))
        stateful = [each for each in (cut, self.sampler) if is_stateful(each)]
        self.owners = {"sampler": stateful[0]} if stateful else {}
        self._own: dict[str, _Source] = {}
        seen = None
        for name, owner in {"generator": loader, "sampler.generator": self.sampler}.items():
            generator = getattr(owner, "generator", None)
            if isinstance(generator, torch.Generator) and generator is not seen:
                self._own[name], seen = _torch_source(generator), generator
        self.is_fixed = type(self.sampler) in _FIXED_SAMPLERS and (
            self.cuts_plainly or self.sampler is source
        )
        self.is_knowable = self.cuts_plainly and (self.is_fixed or type(self.sampler) in _LISTS)
        self._sources = {"torch": _GLOBAL_SOURCES["torch"], **self._own}
        if not (self.is_fixed or self.is_stream):
            self._sources.update(_GLOBAL_SOURCES)

    def own_states(self) -> dict[str, Any]:
        """Of the generators that were given as arguments. The global ones are the user's."""
        return {name: source.get() for name, source in self._own.items()}

    def states(self) -> dict[str, Any]:
        return {name: source.get() for name, source in self._sources.items()}

    def changed_since(self, states: Mapping[str, Any]) -> dict[str, Any]:
        return {name: state for name, state in states.items() if state != self._sources[name].get()}

    def set_states(self, states: Mapping[str, Any]) -> None:
        for name, state in states.items():
            if name not in self._sources:
                raise ValueError(f"this state is from a loader with a {name}, and this has none")
            self._sources[name].set(state)


class Order:
    """One epoch's batches of indices. It stands where PyTorch's iterator expects the sampler.

    It notes in `place` how they were drawn. With `whole`, it draws them all at once if it can.
    """

    def __init__(self, sampling: Sampling, place: Place, *, whole: bool) -> None:
        self._sampling, self._place, self._wants_whole = sampling, place, whole
        self.whole: Any = None
        self.owners = dict(sampling.owners)
        self._drawn: Iterator[Any] | None = None

    def __len__(self) -> int:
        return len(self._sampling.source)

    def state(self) -> Any:
        return snapshot(self.owners) if self.owners else None

    def __iter__(self) -> Iterator[Any]:
        if self._drawn is not None:
            return self._drawn
        sampling, place = self._sampling, self._place
        if sampling.is_stream:
            counting: Iterator[Any] = iter(sampling.source)
            return counting
        state, before = snapshot(sampling.owners), sampling.states()
        place.sampler_before = state if isinstance(state, dict) else None
        indices = self._ask()
        place.drew_on = sampling.changed_since(before)
        return itertools.chain.from_iterable(self._noting_the_first(indices))

    def _ask(self, saved: dict[str, Any] | None = None) -> Iterator[Any]:
        """`iter(sampler)`, which may turn out to keep a state of its own."""
        sampling = self._sampling
        source, sampler = sampling.source, sampling.sampler

        def watched(indices: Iterator[Any]) -> Iterator[Any]:
            if is_stateful(indices) and indices is not self.owners.get("sampler"):
                self.owners["iterator"] = indices
                load(indices, saved, "iterator")
            # A user's iterator may lack `__iter__`, or rewind in it.
            return map(next, itertools.repeat(indices))

        def batches() -> Iterator[Iterator[Any]]:
            # The sampler is asked at the first read, as PyTorch's batch sampler does.
            yield data.BatchSampler.__iter__(Altered(source, sampler=watched(iter(sampler))))

        if sampling.cuts_plainly and not sampling.is_fixed:
            return itertools.chain.from_iterable(batches())
        return watched(iter(source))

    def _read_first(self, indices: Iterator[Any]) -> tuple[int, Iterator[Any]]:
        """A checksum of the first batch, and all the batches."""
        sampling = self._sampling
        if self._wants_whole and sampling.is_knowable:
            self.whole = _whole_order(sampling.sampler)
            indices = _cut(self.whole, sampling.source.batch_size, sampling.source.drop_last)
        first = list(itertools.islice(indices, 1))
        if not first and self._place.sampler:
            # A state from the end of an epoch makes many samplers yield nothing, once.
            first = list(itertools.islice(indices := self._ask(), 1))
        return zlib.crc32(_stable_text(first).encode()), itertools.chain(first, indices)

    def _noting_the_first(self, indices: Iterator[Any]) -> Iterator[Iterator[Any]]:
        place, before = self._place, self._sampling.states()
        place.check, indices = self._read_first(indices)
        place.read_from = self._sampling.changed_since(before)
        yield indices

    def draw_once(self) -> None:
        """Ask the sampler now, and only now. With workers, PyTorch would ask it twice."""
        self._drawn = iter(self)

    def resume(self, *, seeds: bool) -> None:
        """Go on from the place. The global generators are left as they were found."""
        sampling, place = self._sampling, self._place
        if sampling.is_stream:
            return
        unread = place.read_from is None and place.check is None and not place.position
        replayed = {*place.drew_on, *(place.read_from or ())} & sampling.own_states().keys()
        found = {name: s for name, s in sampling.states().items() if unread or name not in replayed}
        # A sampler without a length may be too far on to replay.
        moved = place.sampler and not _same(place.sampler, place.sampler_before)
        try:
            if unread:
                sampling.set_states(place.drew_on)
                self.draw_once()
            elif not (moved and length_of(self) is None):
                self._drawn = self._replay(seeds)
            if self._drawn is None:
                self._drawn = self._continue_from_its_state()
        finally:
            sampling.set_states(found)

    def _replay(self, seeds: bool) -> Iterator[Any] | None:
        """Draw the epoch again, and skip what is done. None if it comes out differently."""
        sampling, place = self._sampling, self._place
        load(self.owners.get("sampler"), place.sampler_before, "sampler")
        sampling.set_states(place.drew_on)
        indices = self._ask()
        if place.read_from is None and seeds:  # version 1 noted generators only once
            draw_seed(sampling.generator)
        sampling.set_states(place.read_from or {})
        check, indices = self._read_first(indices)
        if place.check not in (None, check):
            return None
        wanted = set(place.missing)
        done = itertools.islice(indices, place.position)
        missing = [batch for number, batch in enumerate(done) if number in wanted]
        if place.sampler and not _same(place.sampler, self.state()):
            return None
        place.check = check
        return itertools.chain(missing, indices)

    def _continue_from_its_state(self) -> Iterator[Any]:
        place = self._place
        if not place.sampler or place.missing:
            raise OrderChangedError(
                f"the sampler does not repeat the order that epoch {place.epoch} began with, so "
                "the state's position means nothing: call the sampler's set_epoch as before, "
                "and seed any generator of its own"
            )
        load(self.owners.get("sampler"), place.sampler, "sampler")
        return self._ask(place.sampler)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, np.ndarray | torch.Tensor):
        return np.array_equal(one, other)
    return (one == other) is True


def length_of(sampler: Any) -> int | None:
    try:
        return len(sampler)
    except (TypeError, NotImplementedError):
        return None


def _cut(whole: Any, size: int, drop_last: bool) -> Iterator[list[Any]]:
    for start in range(0, len(whole) - (size - 1 if drop_last else 0), size):
        part = whole[start : start + size]
        yield part.tolist() if isinstance(part, np.ndarray) else list(part)


def draw_unused_permutation(sampler: Any) -> None:
    """PyTorch's sampler does as it runs out, which moves a generator that it was given."""
    if _permutes(sampler) and sampler.generator:
        _permutation(len(sampler), sampler.generator)


def _stable_text(key: Any) -> str:
    """The same in every process, which the `repr` of an arbitrary key is not."""
    if isinstance(key, np.ndarray | np.generic | torch.Tensor):
        key = key.tolist()
    if isinstance(key, list | tuple):
        return f"[{','.join(map(_stable_text, key[:_CHECKED_INDICES]))}]"
    return repr(key) if isinstance(key, int | str | bytes) else type(key).__name__
