"""Which part of a pipeline each of the Trainer's ranks runs. All ranks call these together."""

import warnings

from accelerate.utils import gather_object

from sdbs._dataset import Dataset
from sdbs._graph import Graph
from sdbs._machine import discover_rank
from sdbs._ops.auto_shard import AutoShard
from sdbs._ops.distribute import Distribute
from sdbs._ops.shard import Shard
from sdbs._running.state import PositionCounting
from sdbs._sharding import resolve


def _is_divided(graph: Graph) -> bool:
    """A shard that is the same on all ranks only takes a sample."""
    numbers = [(s.num_shards, s.index) for s in graph if isinstance(s, AutoShard | Shard)]
    by_hand = any(theirs != numbers for theirs in gather_object([numbers]))
    shared = any(isinstance(stage, Distribute) and stage.is_shared for stage in graph)
    return by_hand or shared or any(share.discovered for share in resolve(graph).shares)


def without_shards(graph: Graph) -> Dataset:
    plain = Dataset(tuple(stage for stage in graph if not isinstance(stage, AutoShard | Shard)))
    return plain.auto_shard(policy="off")


def _trains_alone_among_several(ranks: int) -> bool:
    return ranks == 1 and discover_rank()[0] > 1


def for_training(dataset: Dataset, ranks: int) -> Dataset:
    graph = dataset._graph
    if _trains_alone_among_several(ranks):
        warnings.warn(
            f"{discover_rank()[0]} ranks were launched, but the Trainer sees only this one, so "
            "each trains a model of its own: to join them on the CPU, pass use_cpu=True",
            stacklevel=3,
        )
    if _is_divided(graph) or any(isinstance(s, AutoShard) and s.policy == "off" for s in graph):
        return dataset
    if ranks > 1:
        return dataset.auto_shard(remainder="pad")
    if _trains_alone_among_several(ranks):
        return dataset.auto_shard(policy="off")
    # One rank has the stage too, so that its state fits several. It needs none of their checks.
    return Dataset((*graph, AutoShard(None, None, "data", "pad")))


def _before_dealing(graph: Graph) -> Graph:
    """Without its `auto_shard`, if that may as well come last."""
    shares = resolve(graph).shares
    if PositionCounting.of(graph, shares).across_ranks and shares[0].discovered:
        return (*graph[: shares[0].stage_index], *graph[shares[0].stage_index + 1 :])
    return graph


def predicts_in_turns(dataset: Dataset, ranks: int) -> bool:
    return ranks > 1 and _is_divided(_before_dealing(dataset._graph))


def for_evaluation(dataset: Dataset, ranks: int) -> Dataset:
    """With nothing dropped or put in. Whole batches are dealt, which keeps the rows in order."""
    graph = _before_dealing(dataset._graph)
    kept = Dataset(
        tuple(
            AutoShard(stage.num_shards, stage.index, stage.policy, "keep")
            if isinstance(stage, AutoShard)
            else stage
            for stage in graph
        )
    )
    if _is_divided(graph):
        return kept
    if _trains_alone_among_several(ranks):
        return kept.auto_shard(policy="off")
    return kept if ranks == 1 else kept.auto_shard(remainder="keep")
