"""An epoch's indices, drawn as PyTorch draws them, and what it takes to draw them again."""

import itertools
import random
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import data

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
    """Every index of an epoch, or None for a sampler that must be asked as the epoch goes."""
    kind = type(sampler)
    if kind is data.SequentialSampler:
        return np.arange(len(sampler))
    if _permutes(sampler):
        # The same draws as the sampler's, without a Python integer for each row.
        generator = sampler.generator or torch.Generator().manual_seed(draw_seed(None))
        return _permutation(len(sampler), generator)
    if kind in _FIXED_SAMPLERS:
        return list(sampler)
    return sampler if kind in (list, tuple, range, np.ndarray) else None


def draw_seed(generator: torch.Generator | None) -> int:
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


@dataclass(frozen=True)
class Batches(Sequence[list[Any]]):
    """The indices of `whole`, batch by batch."""

    whole: Any
    size: int
    drop_last: bool

    def __len__(self) -> int:
        return (len(self.whole) + (0 if self.drop_last else self.size - 1)) // self.size

    def __getitem__(self, number: Any) -> Any:
        if not 0 <= number < len(self):
            raise IndexError(number)
        part = self.whole[number * self.size : (number + 1) * self.size]
        return part.tolist() if isinstance(part, np.ndarray) else list(part)


@dataclass(frozen=True)
class Order:
    """One epoch, from the position that was asked for."""

    indices: Iterator[Any]  # of each batch in turn
    known: Batches | None  # the same, if they were asked for all at once and can be known
    seed: int  # PyTorch's base seed for workers
    drew_on: dict[str, Any]  # the generators that the sampler used, as they were before
    check: int  # of the epoch's first batch


class Sampling:
    """The samplers and generators of one of PyTorch's loaders."""

    def __init__(self, options: Any) -> None:
        self._options = options
        batches = options.batch_sampler
        self._batched = type(batches) is data.BatchSampler
        self.sampler = options.sampler if batches is None else getattr(batches, "sampler", batches)
        owners = {"generator": options, "sampler.generator": self.sampler}
        self._own: dict[str, _Source] = {}
        seen = None
        for name, owner in owners.items():
            generator = getattr(owner, "generator", None)
            if isinstance(generator, torch.Generator) and generator is not seen:
                self._own[name], seen = _torch_source(generator), generator
        self._sources = {"torch": _GLOBAL_SOURCES["torch"], **self._own}
        if not (type(self.sampler) in _FIXED_SAMPLERS and (self._batched or batches is None)):
            self._sources.update(_GLOBAL_SOURCES)

    def own_states(self) -> dict[str, Any]:
        """Of the generators that were given as arguments. The global ones are the user's."""
        return {name: source.get() for name, source in self._own.items()}

    def set_states(self, states: Mapping[str, Any]) -> None:
        for name, state in states.items():
            if name not in self._sources:
                raise ValueError(f"this state is from a loader with a {name}, and this has none")
            self._sources[name].set(state)

    def _states(self) -> dict[str, Any]:
        return {name: source.get() for name, source in self._sources.items()}

    def draw(self, position: int, *, whole: bool, seeds: bool) -> Order:
        """Begin an epoch. PyTorch draws a seed between asking the sampler and reading it."""
        options, batches = self._options, self._options.batch_sampler
        before = self._states()
        indices = iter(options.sampler if batches is None else batches)
        asked = self._states()
        seed = draw_seed(options.generator) if seeds else 0
        seeded = self._states()
        everything = _whole_order(self.sampler) if whole and self._batched else None
        if everything is None:
            known, first = None, list(itertools.islice(indices, 1))
            indices = itertools.chain(first, indices)
            next(itertools.islice(indices, position, position), None)
        else:
            cut = batches.batch_size, batches.drop_last
            first = list(itertools.islice(Batches(everything, *cut), 1))
            known = Batches(everything[position * batches.batch_size :], *cut)
            indices = iter(known)
        drew_on = {
            name: before[name]
            for name, state in self._states().items()
            if before[name] != asked[name] or seeded[name] != state
        }
        return Order(indices, known, seed, drew_on, zlib.crc32(_stable_text(first).encode()))

    def with_final_draw(self, batches: Iterator[Any], order: Order) -> Iterator[Any]:
        """`batches`, with the unused permutation that PyTorch's sampler draws as it runs out."""
        options, sampler = self._options, self.sampler
        if order.known is not None and _permutes(sampler) and sampler.generator:
            ahead = options.num_workers * (options.prefetch_factor or 0)
            full = len(order.known.whole) // order.known.size
            yield from itertools.islice(batches, max(0, full - ahead))
            _permutation(len(sampler), sampler.generator)
        yield from batches

    def draw_again(self, position: int, drew_on: Mapping[str, Any], **how: Any) -> Order:
        """As `draw`, from saved generators. The global ones are left as they were found."""
        found = {name: state for name, state in self._states().items() if name not in self._own}
        try:
            self.set_states(drew_on)
            return self.draw(position, **how)
        finally:
            self.set_states(found)


def _stable_text(key: Any) -> str:
    """The same in every process, which the `repr` of an arbitrary key is not."""
    if isinstance(key, np.ndarray | np.generic | torch.Tensor):
        key = key.tolist()
    if isinstance(key, list | tuple):
        return f"[{','.join(map(_stable_text, key[:_CHECKED_INDICES]))}]"
    return repr(key) if isinstance(key, int | str | bytes) else type(key).__name__
