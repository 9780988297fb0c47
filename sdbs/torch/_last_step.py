"""An epoch's last step among ranks, as `gather_for_metrics` needs it.

It joins the ranks' batches, which must be of one size, and cuts the padding off the end.
"""

import numpy as np

from sdbs._dataset import Dataset
from sdbs._graph import Graph
from sdbs._ops.auto_shard import AutoShard
from sdbs._ops.batch import Batch
from sdbs._ops.with_valid import WithValid
from sdbs._running.loader import _Run


def _marks_padding(graph: Graph) -> bool:
    return any(isinstance(stage, WithValid) for stage in graph)


def with_even_steps(graph: Graph) -> Graph:
    """Where the user chose no remainder, pad, as Accelerate does for other loaders."""
    if _marks_padding(graph):
        return graph
    return tuple(
        AutoShard(None, None, "data", "pad")
        if isinstance(stage, AutoShard)
        and (stage.num_shards, stage.policy, stage.remainder) == (None, "data", None)
        else stage
        for stage in graph
    )


def last_step(graph: Graph, run: _Run, step: int) -> tuple[int | None, Dataset | None]:
    """How many of all ranks' rows are real (0 for all, None if unknown), and what makes this rank's
    batch anew if the padding does not come last."""
    shares = (share for share in run.shares if share.num_shards > 1)
    share = next((s for s in shares if graph[s.stage_index].params["remainder"] == "pad"), None)
    if share is None or _marks_padding(graph):
        return 0, None
    if not run.counting.across_ranks or run.plan.length is None:
        return None, None
    at, ranks = share.stage_index, share.num_shards
    first, per_step = run.start + step * run.counting.stride, run.counting.stride
    dealt = len(Dataset(graph[:at]))
    plain = (*graph[:at], *graph[at + 1 :])
    tail = max(index for index, stage in enumerate(plain) if not stage.keeps_position) + 1
    batching = [
        (i, stage) for i, stage in enumerate(plain[tail:], tail) if isinstance(stage, Batch)
    ]
    if len(batching) != 1 or not Dataset(plain[:tail])._indexed:
        return (None if (dealt - first) % ranks else 0), None
    ((index, batch),) = batching
    rows = Dataset(plain[: min(index, at)])
    size = batch.size if index < at else 1  # of what is dealt, in rows
    real = min(len(rows), dealt * size, (first + per_step) * size) - first * size
    each = -(-real // ranks)
    padding = each * ranks - real
    if index < at and real % size == 0:  # whole batches pad, and those go to the last ranks
        return real % (per_step * size), None
    if index >= at and padding <= 1:
        return (real if padding else 0), None
    own = (first * size + share.index * each + np.arange(each)) % len(rows)
    whole = Batch(each, False, batch.pad, batch.collate)
    later = (whole if stage is batch else stage for stage in plain[min(index, at) :])
    return (real if padding else 0), Dataset((*rows.select(own)._graph, *later))
