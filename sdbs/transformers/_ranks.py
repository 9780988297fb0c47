"""Which part of a pipeline each of the Trainer's ranks runs. All ranks call these together."""

from accelerate.utils import gather_object

from sdbs._dataset import Dataset
from sdbs._graph import Graph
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


def for_training(dataset: Dataset, ranks: int) -> Dataset:
    graph = dataset._graph
    if _is_divided(graph) or any(isinstance(s, AutoShard) and s.policy == "off" for s in graph):
        return dataset
    if ranks > 1:
        return dataset.auto_shard(remainder="pad")
    # One rank has the stage too, so that its state fits several. It needs none of their checks.
    return Dataset((*graph, AutoShard(None, None, "data", "pad")))


def for_evaluation(dataset: Dataset, ranks: int) -> Dataset:
    """With nothing dropped or put in. Whole batches are dealt, which keeps the rows in order."""
    graph = dataset._graph
    shares = resolve(graph).shares
    if PositionCounting.of(graph, shares).across_ranks and shares[0].discovered:
        graph = (*graph[: shares[0].stage_index], *graph[shares[0].stage_index + 1 :])
    kept = Dataset(
        tuple(
            AutoShard(stage.num_shards, stage.index, stage.policy, "keep")
            if isinstance(stage, AutoShard)
            else stage
            for stage in graph
        )
    )
    return kept if ranks == 1 or _is_divided(graph) else kept.auto_shard(remainder="keep")
