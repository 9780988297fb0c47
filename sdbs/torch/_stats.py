"""Where a DataLoader's time goes, and advice in terms of its arguments."""

import dataclasses
import time
from typing import Any

from torch.utils import data

import sdbs
from sdbs._display import counted
from sdbs._running.stats import LoaderStats, StageStats

_NOTABLE_WAIT = 0.1  # of the pass


class Meter:
    """The times of one pass, which its iterator adds to."""

    def __init__(self, loader: Any) -> None:
        self._dataset = type(loader.dataset).__name__
        self._collate = getattr(loader.collate_fn, "__name__", type(loader.collate_fn).__name__)
        self._is_stream = isinstance(loader.dataset, data.IterableDataset)
        self._workers, self._persistent = loader.num_workers, loader.persistent_workers
        self.began = time.perf_counter()
        self.ended: float | None = None
        self.batches = 0
        self.sampling = self.fetching = self.collating = 0.0  # with workers, all is `fetching`
        self.first_wait = 0.0
        self.gathers = False
        self.pipeline: sdbs.Loader | None = None  # that gathers on threads, and measures itself

    def stats(self) -> LoaderStats:
        if self.pipeline:
            return self.pipeline.stats()
        stages = self._stages()
        seconds = (self.ended or time.perf_counter()) - self.began
        waited = sum(stage.seconds for stage in stages)
        stats = LoaderStats(self.batches, seconds, waited, 0, stages, None, "The loader keeps up.")
        if waited <= _NOTABLE_WAIT * seconds:
            return stats
        slowest = max(stages, key=lambda stage: stage.seconds)
        on_workers = self._workers and not self.gathers
        is_sampler = slowest is stages[0]
        advice = self._on_workers() if on_workers else self._on_own_thread(slowest, is_sampler)
        return dataclasses.replace(stats, bottleneck=slowest, advice=advice)

    def _stages(self) -> tuple[StageStats, ...]:
        def stage(op: str, name: object, seconds: float) -> StageStats:
            return StageStats(op, f"{op}({name})", self.batches, seconds)

        if self._workers and not self.gathers:
            return (stage("distribute", self._workers, self.fetching),)
        return (
            stage("from_generator", "sampler", self.sampling),
            stage("map", "gather" if self.gathers else self._dataset, self.fetching),
            stage("map", self._collate, self.collating),
        )

    def _on_own_thread(self, stage: StageStats, is_sampler: bool) -> str:
        if is_sampler:
            remedy = "make the sampler cheaper, since it runs in this process even with workers"
        elif self.gathers:
            remedy = "with one of PyTorch's samplers, or a list of indices, threads gather ahead"
        elif self._is_stream:
            remedy = "pass num_workers, and have the dataset divide itself by get_worker_info()"
        else:
            remedy = "pass num_workers, or load on threads with sdbs.from_sequence and "
            remedy += "sdbs.torch.Loader"
        return f"The loop's own thread does the loading, and {stage.name} takes longest: {remedy}."

    def _on_workers(self) -> str:
        # In a short pass, the first batch is most of the wait in any case.
        if self.first_wait <= self.fetching / 2 or self.batches <= 2 * self._workers:
            return (
                f"The loop waits for its {counted(self._workers, 'worker')}: raise num_workers if "
                "cores are free, or see what is slow in the stats() of a pass with num_workers=0."
            )
        remedy = "look again in the next epoch"
        if not self._persistent:
            remedy = "with persistent_workers=True they start only once"
        return f"Most of the wait was for the first batch, as when workers start: {remedy}."
