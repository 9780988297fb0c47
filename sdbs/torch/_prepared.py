"""A DataLoader after `accelerator.prepare`.

Accelerate rebuilds a loader as PyTorch's, inside a wrapper, and has no hook for another class. So
`adapt` wraps two of its functions, which go on treating every other loader as before.
"""

import collections
import contextlib
import functools
import itertools
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from accelerate import accelerator, data_loader
from accelerate.utils import recursively_apply
from torch.utils import data

from sdbs.torch._epochs import Moment
from sdbs.torch._sampling import Sampling, knows_its_rank
from sdbs.torch._trainers import leaves_saving_to_another_rank


class _Prepared:
    """Added to Accelerate's wrapper, which passes `stats` and the rest on to `base_dataloader`."""

    base_dataloader: Any
    ranks: int  # that share the dataset without Accelerate's help, or 0 if it does the sharding
    iteration: int
    is_in_checkpoints: bool
    _is_accelerate_prepared = True
    _told, _left_to_the_user, _starting = 0, False, False

    @property
    def use_stateful_dataloader(self) -> bool:
        """Whether `save_state` is to call `state_dict`."""
        return self.is_in_checkpoints and not leaves_saving_to_another_rank()

    def __iter__(self) -> Iterator[Any]:
        base, epochs = self.base_dataloader, self.base_dataloader._sdbs_epochs
        # Accelerate announces its own count of epochs, which must not undo the program's.
        for each in Sampling(base).sampler, base.dataset:
            epoch = getattr(each, "epoch", None) if hasattr(each, "set_epoch") else None
            if type(epoch) is int and not isinstance(each, data_loader.SeedableRandomSampler):
                # The loader of `skip_first_batches` announces `iteration` behind our back.
                self._left_to_the_user |= epoch not in (self._told, self.iteration)
        if epochs.numbered or self._left_to_the_user:
            self.iteration = epochs.next.epoch
        self._moments: collections.deque[Moment] = collections.deque()
        self._starting, following, taken = True, self.iteration + 1, 1
        if isinstance(self, data_loader.DataLoaderDispatcher):
            taken = 1 if self.split_batches or self.submesh_tp else self.state.num_processes
        for batch in super().__iter__():  # type: ignore[misc]
            for _ in range(min(taken, len(self._moments))):
                epochs.behind = self._moments.popleft()
            yield batch
        self.iteration = following
        epochs.move_to(following)

    def _update_state_dict(self) -> None:
        """Accelerate calls this before each batch that it reads ahead."""
        base, epochs = self.base_dataloader, self.base_dataloader._sdbs_epochs
        if epochs.open and epochs.open.place.position and not epochs.restored:
            self._moments.append(epochs.now(base))

    def set_epoch(self, epoch: int) -> None:
        by_accelerate, self._starting = self._starting, False
        if not (by_accelerate and self._left_to_the_user):
            self.iteration, self._told, self._left_to_the_user = epoch, epoch, False
            self.base_dataloader.set_epoch(epoch)
            if hasattr(self.base_dataloader.dataset, "set_epoch"):
                self.base_dataloader.dataset.set_epoch(epoch)

    def state_dict(self) -> Mapping[str, Any]:
        return dict(self.base_dataloader.state_dict())

    def __bool__(self) -> bool:
        return bool(self.base_dataloader)


class _Shard(_Prepared, data_loader.DataLoaderShard):  # type: ignore[misc]
    def begin(self) -> None:
        super().begin()
        if self.ranks:
            self.remainder = 0  # Accelerate has padded nothing

    @property
    def total_batch_size(self) -> int:
        return int(super().total_batch_size) * (self.ranks or 1)

    def real_rows(self) -> list[bool] | None:
        """Of the gathered last batches. A DistributedSampler pads the last ranks by a row."""
        base = self.base_dataloader
        sampler, cut = Sampling(base).sampler, base.batch_sampler
        if not (self.end_of_dataloader and isinstance(sampler, data.DistributedSampler)):
            return None
        if type(cut) is not data.BatchSampler or (cut.drop_last and len(sampler) % cut.batch_size):
            return None
        if sampler.total_size <= len(sampler.dataset):
            return None
        size = len(sampler) % cut.batch_size or cut.batch_size
        unpadded = self.ranks - (sampler.total_size - len(sampler.dataset))
        return [r // size < unpadded or (r + 1) % size > 0 for r in range(self.ranks * size)]


class _NothingLeftError(Exception):
    """Accelerate cannot dispatch an empty pass, such as one resumed after its last batch."""


class _Dispatcher(_Prepared, data_loader.DataLoaderDispatcher):  # type: ignore[misc]
    def __iter__(self) -> Iterator[Any]:
        self._has_fetched = False
        try:
            yield from super().__iter__()
        except _NothingLeftError:
            self.end()
            self.base_dataloader._sdbs_epochs.move_to(self.iteration + 1)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self.state.process_index == 0:
            self.base_dataloader.load_state_dict(state)
        else:  # this rank reads nothing, and only keeps count
            self.base_dataloader.set_epoch(state["epoch"])

    def _fetch_batches(self, iterator: Any) -> Any:
        batch, (structure, ended) = super()._fetch_batches(iterator)
        if structure is None and not self._has_fetched:
            raise _NothingLeftError
        self._has_fetched = True
        return batch, [structure, ended]


def _prepare(theirs: Any, loader: Any, *arguments: Any, **options: Any) -> Any:
    if not hasattr(loader, "_sdbs_epochs"):
        return theirs(loader, *arguments, **options)
    sampling, ranks = Sampling(loader), options["num_processes"]
    if as_it_is := ranks == 1 or sampling.is_sharded or knows_its_rank(loader.dataset):
        options.update(num_processes=1, process_index=0, torch_device_mesh=None, rng_types=None)
        options.update(split_batches=False, dispatch_batches=False)
    elif sampling.is_stream or not sampling.is_fixed:
        warnings.warn(
            f"Accelerate divides this loader's rows among the {ranks} ranks: if its dataset or "
            "sampler does that already, give that the attributes rank and num_replicas",
            stacklevel=2,
        )
    made = theirs(loader, *arguments, **{**options, "use_stateful_dataloader": False})
    if not isinstance(made, data_loader.DataLoaderAdapter):  # as on a TPU
        return made
    kind = _Shard if isinstance(made, data_loader.DataLoaderShard) else _Dispatcher
    base = loader
    if kind is _Shard and not as_it_is:
        base = object.__new__(type(loader))
        vars(base).update(vars(loader), **vars(made.base_dataloader))
        loader._sdbs_epochs.share = weakref.ref(base)
    sampler = Sampling(base).sampler
    if isinstance(sampler, data_loader.SeedableRandomSampler) and sampler.generator is None:
        next(iter(sampler))  # which makes the generator that a state will name
    prepared: Any = object.__new__(kind)
    vars(prepared).update(vars(made), base_dataloader=base, ranks=ranks * as_it_is)
    prepared.is_in_checkpoints = options.get("use_stateful_dataloader", False)
    return prepared


def _gather(theirs: Any, self: Any, input_data: Any, use_gather_object: bool = False) -> Any:
    gathered = theirs(self, input_data, use_gather_object)
    loader = self.gradient_state.active_dataloader
    rows = loader.real_rows() if isinstance(loader, _Shard) and loader.ranks > 1 else None
    if not rows:
        return gathered

    def real(column: Any) -> Any:
        if len(column) != len(rows):  # it has no entry for each row, as a mean loss has not
            return column
        return [*itertools.compress(column, rows)] if isinstance(column, list) else column[rows]

    if not use_gather_object:
        with contextlib.suppress(TypeError):  # Accelerate's sign that these are not all tensors
            return recursively_apply(real, gathered, error_on_other_type=True)
    return real(gathered)


@functools.cache
def adapt() -> None:
    accelerator.prepare_data_loader = functools.partial(_prepare, accelerator.prepare_data_loader)
    gather = accelerator.Accelerator.gather_for_metrics
    accelerator.Accelerator.gather_for_metrics = functools.wraps(gather)(
        lambda *arguments, **options: _gather(gather, *arguments, **options)
    )
