"""Replaces each `auto_shard` of a graph by what the core's rewriter makes of the stages before."""

from dataclasses import dataclass

from sdbs import _core
from sdbs._graph import Graph, Links, bind, subgraph
from sdbs._machine import discover_rank
from sdbs._ops.auto_shard import AutoShard
from sdbs._ops.shard import Shard
from sdbs._ops.stage import Count, Stage

POLICIES = ("data", "file", "file_or_data", "hint", "off")


@dataclass(frozen=True)
class Share:
    """What one `auto_shard` came to in this process."""

    stage_index: int  # in the graph as it was written
    num_shards: int
    index: int
    policy: str  # never "file_or_data" or "off"
    discovered: bool
    may_be_unequal: bool  # between ranks, and the user chose no remainder
    graph: Graph  # what this process has in place of all that came before


@dataclass(frozen=True)
class Resolved:
    graph: Graph
    shares: tuple[Share, ...]


def rewrite(
    graph: Graph,
    policy: str,
    count: int,
    index: int,
    remainder: str = "keep",
    offset: int = 0,
    marks_padding: bool = False,
) -> tuple[str, Graph]:
    """The policy that applies, and one shard's version of a resolved graph."""
    plan = bind(graph, running=False)
    applied, stages = plan.rewrite(policy, (count, index, remainder, offset, 1, 1))
    return applied, tuple(
        graph[stage] if isinstance(stage, int) else Shard(*stage, marks_padding=marks_padding)
        for stage in stages
    )


def _may_divide_unequally(graph: Graph, policy: str, count: int) -> bool:
    plan = bind(graph, running=False)
    if plan.endless:
        return False
    return policy != "data" or plan.length is None or plan.length % count != 0


def _unbalancing(graph: Graph) -> set[int]:
    """The stages that can make equal shares unequal. Ranks never run out of endless data."""
    if any(stage.changes_count is Count.ENDLESS for stage in graph):
        return set()
    return {
        index
        for index, stage in enumerate(graph)
        if stage.changes_count is Count.BY_CONTENT
        and stage.may_unbalance_ranks(subgraph(graph, index)[:-1])
    }


def resolve(graph: Graph, *, discover: bool = True, offset: int = 0) -> Resolved:
    """This process's graph. Each `auto_shard` starts dealing at element `offset`."""
    if not any(isinstance(stage, AutoShard) for stage in graph):
        return Resolved(graph, ())
    links, unbalancing = Links(graph), _unbalancing(graph)
    resolved: list[Stage] = []
    starts: list[int] = []  # in `resolved`, of each dataset that no stage has read yet
    shares = []
    for stage_index, stage in enumerate(graph):
        if not isinstance(stage, AutoShard):
            first_input = len(starts) - stage.inputs
            starts[first_input:] = [starts[first_input] if stage.inputs else len(resolved)]
            resolved.append(stage)
            continue
        if stage.policy == "off":
            continue
        discovered = stage.num_shards is None
        if stage.num_shards is not None and stage.index is not None:
            count, index = stage.num_shards, stage.index
        else:
            count, index = discover_rank() if discover else (1, 0)
        whole = tuple(resolved[starts[-1] :])
        policy, own = rewrite(
            whole,
            stage.policy,
            count,
            index,
            stage.remainder or "keep",
            offset,
            stage.marks_padding,
        )
        resolved[starts[-1] :] = own
        may_be_unequal = (
            discovered
            and stage.remainder is None
            and count > 1
            and (
                _may_divide_unequally(whole, policy, count)
                or not unbalancing.isdisjoint(links.later(stage_index))
            )
        )
        shares.append(Share(stage_index, count, index, policy, discovered, may_be_unequal, own))
    return Resolved(tuple(resolved), tuple(shares))


def first_epoch(graph: Graph) -> _core.Pass:
    """Epoch 0 of this process's graph, without threads or reading ahead."""
    return _core.Pass(bind(resolve(graph).graph, running=True))
