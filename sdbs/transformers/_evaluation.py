"""Evaluation that counts each row once.

A rank that has run out repeats a batch, to keep step with the others, and what comes of that is
not gathered.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from accelerate.utils import recursively_apply

from sdbs._dataset import Dataset
from sdbs.torch import Loader
from sdbs.torch._accelerate import Progress
from sdbs.torch._device import marking_the_last
from sdbs.torch._tensors import map_nested
from sdbs.transformers._inputs import Inputs
from sdbs.transformers._ranks import for_evaluation, without_shards


def _valid_rows(fields: Any, valid: torch.Tensor) -> Any:
    return {
        name: [*itertools.compress(value, valid)]
        if isinstance(value, list)
        else map_nested(lambda leaf: leaf[valid], value)
        for name, value in fields.items()
    }


class Evaluation:
    """Stands for the Trainer's loader, and gathers in its place. Each pass is epoch 0."""

    def __init__(self, dataset: Dataset, inputs: Inputs, accelerator: Any) -> None:
        if dataset._endless:
            raise ValueError("evaluation of an endless pipeline would never end: add take()")
        self._own = for_evaluation(dataset, accelerator.num_processes)
        self._inputs, self._accelerator = inputs, accelerator
        self._rows = 0  # that count, of this rank's batch
        self.total_rows = 0
        self.loss_is_next = False

    def __len__(self) -> int:
        return len(self._own)

    def _counts(self, own: int) -> list[int]:
        own_count = torch.tensor([own], device=self._accelerator.device)
        counts: list[int] = self._accelerator.gather(own_count).tolist()
        return counts

    def _counted(self, batch: Any) -> tuple[dict[str, Any], int]:
        """The model's inputs without the rows that `with_valid` marked, and how many count."""
        if isinstance(batch, tuple) and len(batch) == 2 and isinstance(batch[0], Mapping):
            fields, valid = batch
            if getattr(valid, "dtype", None) == torch.bool:
                rows = int(valid.sum())
                return self._inputs(_valid_rows(fields, valid) if rows else fields), rows
        inputs = self._inputs(batch)
        sized = (each for each in inputs.values() if isinstance(each, list | torch.Tensor))
        return inputs, next((len(each) for each in sized if getattr(each, "ndim", 1)), 1)

    def _any_inputs(self) -> dict[str, Any]:
        """For a rank that was dealt none."""
        with Loader(without_shards(self._own._graph), threads=0) as loader:
            return self._counted(next(iter(loader)))[0]

    def _steps(self) -> Iterator[tuple[dict[str, Any], int]]:
        inputs: Any = None
        self.total_rows = 0
        with Loader(self._own, device=self._accelerator.device) as loader:
            own = (step for step in map(self._counted, loader) if step[1])
            while True:
                inputs, rows = next(own, (inputs, 0))
                if not (total := sum(self._counts(rows))):
                    return
                inputs = inputs or self._any_inputs()
                self.total_rows += total
                yield inputs, rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with (progress := Progress()).active():
            for (inputs, rows), is_last in marking_the_last(self._steps()):
                self._rows, progress.end_of_dataloader = rows, is_last
                yield dict(inputs)

    def gather(self, outputs: Any) -> Any:
        """The rows of all ranks, whose batches may differ in size."""
        if self.loss_is_next:  # the Trainer repeated it for a batch of the size that it expects
            outputs, self.loss_is_next = outputs[:1].repeat(max(self._rows, 1)), False
        if self._accelerator.num_processes == 1:
            return outputs
        return recursively_apply(self._gather_rows, outputs)

    def _gather_rows(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = torch.atleast_1d(tensor)
        counts = self._counts(len(tensor) if self._rows else 0)
        gathered = self._accelerator.gather(self._accelerator.pad_across_processes(tensor))
        by_rank = gathered.unflatten(0, (len(counts), -1))
        return torch.cat([rows[:count] for rows, count in zip(by_rank, counts, strict=True)])
