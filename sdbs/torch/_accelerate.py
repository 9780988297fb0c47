"""What Accelerate asks of a loader.

It passes over anything that is not of PyTorch's class, and rebuilds what is, unless that says it is
prepared already. A pipeline shards itself, so its loader says both, and does the rest of what a
prepared loader does. Other callers get none of these answers: Lightning would rebuild it too.
"""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import data

from sdbs._running.loader import _Run
from sdbs.torch._device import marking_the_last
from sdbs.torch._last_step import last_step
from sdbs.torch._trainers import asked_by, leaves_saving_to_another_rank

if TYPE_CHECKING:
    from sdbs.torch._loader import Loader


class Progress:
    """One pass, as Accelerate sees it: whether this batch is the last, and its real rows."""

    def __init__(self) -> None:
        self.end_of_dataloader = False
        self.real_rows: int | None = 0  # on all ranks together. 0 if all are, None if unknown
        self.was_gathered = False

    @property
    def remainder(self) -> int:
        """Only `gather_for_metrics` reads this. It keeps so many of the rows that it gathered."""
        if self.real_rows is None and not self.was_gathered:
            warnings.warn(
                "gather_for_metrics cannot tell which rows of this pipeline are padding, and may "
                'count some twice: put auto_shard(remainder="pad").with_valid() before batch(), '
                "and keep the rows that are valid",
                stacklevel=4,
            )
        self.was_gathered = True
        return self.real_rows or 0

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        from accelerate.state import GradientState

        GradientState()._add_dataloader(self)
        try:
            yield
        finally:
            GradientState()._remove_dataloader(self)


def followed(loader: "Loader", run: _Run, batches: Iterator[Any]) -> Iterator[Any]:
    """The batches of a prepared loader's pass."""
    progress, run.delivered = Progress(), 0
    with progress.active():
        for step, (batch, is_last) in enumerate(marking_the_last(batches)):
            if is_last:
                progress.real_rows, again = last_step(loader._graph, run, step)
                batch = batch if again is None else loader._only_batch(again, run.epoch)
                progress.end_of_dataloader, loader._ended = True, run
            run.delivered = step + 1
            yield batch
    if loader._pads_unasked and progress.real_rows != 0 and not progress.was_gathered:
        loader._pads_unasked = False
        warnings.warn(
            "so that all ranks take the same steps, prepare() has auto_shard repeat a few rows "
            'where shares are unequal: pass it remainder="pad" to agree, or "drop" or "keep"',
            stacklevel=4,
        )


def for_any_rank(state: dict[str, Any]) -> dict[str, Any]:
    """All ranks read one file. They take their steps together, so one position fits them all."""
    return {**state, "shards": [[count, 0] for count, _ in state["shards"]]}


def load_for_this_rank(loader: "Loader", state: Mapping[str, Any]) -> None:
    own = loader._counting().shards
    if [count for count, _ in state.get("shards", ())] == [count for count, _ in own]:
        state = {**state, "shards": own}
    try:
        loader.load_state_dict(state)
    except ValueError as error:  # Accelerate pairs states with loaders only by their order
        warnings.warn(f"load_state left this loader where it was, since {error}", stacklevel=5)


class Steps:
    """Stands for a batch sampler, whose first steps `skip_first_batches` can leave out unread."""

    even_batches = True  # `join_uneven_inputs` reads and sets it

    def __init__(self, loader: "Loader", batch_size: int) -> None:
        self._loader, self.batch_size = loader, batch_size

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[tuple[Callable[[int], Any], int]]:
        batches: Iterator[Any] | None = None

        def fetch(step: int) -> Any:
            nonlocal batches
            if batches is None:
                self._loader._skip_to(step)
                batches = iter(self._loader)
            return next(batches)  # whose StopIteration ends PyTorch's iterator too

        return ((fetch, step) for step in itertools.count())


class _Fetching:
    """The dataset that goes with `Steps`."""

    def __getitems__(self, step: tuple[Callable[[int], Any], int]) -> Any:
        fetch, number = step
        return fetch(number)


class Preparable:
    """The attributes that Accelerate reads."""

    if not TYPE_CHECKING:
        # From these and `batch_sampler`, `skip_first_batches` makes a loader of PyTorch's.
        dataset = _Fetching()
        collate_fn = staticmethod(lambda batch: batch)
        prefetch_factor = None
        generator = torch.Generator()  # or that loader would take a draw from the model's

        @property
        def __class__(self) -> type:
            return type(self) if asked_by("accelerate.accelerator") is None else data.DataLoader

        @property
        def use_stateful_dataloader(self) -> bool:
            """Whether `save_state` is to call `state_dict`."""
            return not (self._counting().disordered_by or leaves_saving_to_another_rank())

        @property
        def _is_accelerate_prepared(self) -> bool:
            """Accelerate asks this as it prepares a loader, and tells it nothing else."""
            if asker := asked_by("accelerate.accelerator", "prepare_data_loader"):
                accelerator, places = asker["self"], asker["device_placement"]
                places = accelerator.device_placement if places is None else places
                self._prepare(accelerator.device if places else None, accelerator.even_batches)
            return self._prepared

        @_is_accelerate_prepared.setter
        def _is_accelerate_prepared(self, _: bool) -> None:
            pass
