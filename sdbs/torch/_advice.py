"""A DataLoader's advice, in terms of its arguments and not of the pipeline inside it."""

import dataclasses
from typing import Any

from torch.utils import data

from sdbs._display import counted
from sdbs._ops.distribute import Distribute
from sdbs._running.stats import LoaderStats, StageStats


def advised(stats: LoaderStats, options: Any, first_wait: float) -> LoaderStats:
    """`options` is PyTorch's loader; `first_wait` is for the first batch from workers."""
    if not (stage := stats.bottleneck) or (stats.threads and stage.op != Distribute.op):
        return stats
    if stage.op != Distribute.op:
        advice = (
            f"The loop's own thread does the loading, and {stage.name} takes longest: "
            f"{_remedy(stage, options)}."
        )
        return dataclasses.replace(stats, advice=advice)
    # The stages that lead to the workers are not the user's, and measure nothing here.
    stages = stats.stages[stats.stages.index(stage) :]
    return dataclasses.replace(stats, stages=stages, advice=_on_workers(stats, options, first_wait))


def _remedy(stage: StageStats, options: Any) -> str:
    if stage.name == "from_generator(sampler)":
        return "make the sampler cheaper, since it runs in this process even with workers"
    if stage.name == "map(gather)":
        return "with one of PyTorch's samplers, or a list of indices, threads gather ahead"
    if isinstance(options.dataset, data.IterableDataset):
        return "pass num_workers, and have the dataset divide itself by get_worker_info()"
    return "pass num_workers, or load on threads with sdbs.from_sequence and sdbs.torch.Loader"


def _on_workers(stats: LoaderStats, options: Any, first_wait: float) -> str:
    # In a short pass, the first batch is most of the wait in any case.
    if first_wait <= stats.wait_seconds / 2 or stats.elements <= 2 * options.num_workers:
        return (
            f"The loop waits for its {counted(options.num_workers, 'worker')}: raise num_workers "
            "if cores are free, or see what is slow in the stats() of a pass with num_workers=0."
        )
    remedy = "look again in the next epoch"
    if not options.persistent_workers:
        remedy = "they start only once, and with persistent_workers=True they also keep it"
    return (
        "Most of the wait was for the first batch, as when workers start or are sent the "
        f"dataset: {remedy}."
    )
