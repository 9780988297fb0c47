"""A dataset's graph as a value: a flat tuple of stages, each after all of its inputs.

`zip(a.map(f), b).batch(8)` is `(a, map, b, zip, batch)`. So a stage's subgraph, which is the stage
and all that feeds it, is a slice that ends with the stage.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from sdbs import _core
from sdbs._ops.stage import Description, Stage, Varies

Graph: TypeAlias = tuple[Stage, ...]


_SHOWN_FIRST, _SHOWN_LAST = 8, 16
MOST_SHOWN = _SHOWN_FIRST + 1 + _SHOWN_LAST


def joined(inputs: Sequence[Graph], stage: Stage) -> Graph:
    """The graph in which `stage` reads these. Too many stages are refused before any is copied."""
    if (count := sum(map(len, inputs)) + 1) > _core.MAX_GRAPH_STAGES:
        raise ValueError(
            f"a graph of {count:,} stages is past the limit of {_core.MAX_GRAPH_STAGES:,} in all: "
            "join data before it enters sdbs, or map once after joining"
        )
    return (*(each for graph in inputs for each in graph), stage)


def check_size(graph: Graph) -> None:
    counts: list[int] = []  # of each dataset that no stage has read yet
    for stage in graph:
        inputs = [counts.pop() for _ in range(stage.inputs)]
        counts.append(1 + (max(inputs) if stage.counts_inputs_by_depth else sum(inputs)))
    if counts[-1] > _core.MAX_STAGES:
        raise ValueError(
            f"a graph of {counts[-1]:,} stages is past the limit of {_core.MAX_STAGES:,}: "
            "join many datasets with one sdbs.concatenate, or merge functions"
        )


def shown_names(graph: Graph) -> list[tuple[int | None, str]]:
    """Each stage's index and name. One line, without an index, stands for a long graph's middle."""
    if len(graph) <= MOST_SHOWN:
        return [(index, stage.name) for index, stage in enumerate(graph)]
    hidden = range(_SHOWN_FIRST, len(graph) - _SHOWN_LAST)
    return [
        *((index, graph[index].name) for index in range(hidden.start)),
        (None, f"... {len(hidden):,} more stages ..."),
        *((index, graph[index].name) for index in range(hidden.stop, len(graph))),
    ]


def label(graph: Graph) -> str:
    return " -> ".join(name for _, name in shown_names(graph))


def subgraph_start(graph: Graph, index: int) -> int:
    """Where the stages that feed `graph[index]` begin."""
    missing = graph[index].inputs
    while missing:
        index -= 1
        missing += graph[index].inputs - 1
    return index


def subgraph(graph: Graph, index: int) -> Graph:
    """The dataset that ends with `graph[index]`."""
    return graph[subgraph_start(graph, index) : index + 1]


def input_indices(graph: Graph, index: int) -> list[int]:
    """The last stage of each input of `graph[index]`, in order."""
    found, end = [], index
    for _ in range(graph[index].inputs):
        found.append(end - 1)
        end = subgraph_start(graph, end - 1)
    return found[::-1]


class Links:
    """Finds where each stage's elements go, without a search of the whole graph for each."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # Not a cached_property, whose lock a forked child could inherit while it is held.
        self._readers: dict[int, int] | None = None

    def _find_readers(self) -> dict[int, int]:
        readers = {}
        unread: list[int] = []
        for index, stage in enumerate(self.graph):
            for _ in range(stage.inputs):
                readers[unread.pop()] = index
            unread.append(index)
        return readers

    def later(self, index: int) -> Iterator[int]:
        """The stages that the elements of `graph[index]` go on to, nearest first."""
        if self._readers is None:
            self._readers = self._find_readers()
        while index in self._readers:
            index = self._readers[index]
            yield index


class Context(NamedTuple):
    """Where a stage stands in a resolved graph."""

    links: Links
    at: int
    running: bool  # the graph is about to run, and is not only being checked or printed

    def subgraph(self) -> Graph:
        return subgraph(self.links.graph, self.at)

    def inputs(self) -> Graph:
        """The stages that feed this one. For a stage with one input, that is a dataset."""
        return self.subgraph()[:-1]

    def later(self) -> Iterator[Stage]:
        """The stages that its elements go on to, nearest first."""
        return map(self.links.graph.__getitem__, self.links.later(self.at))


def contexts(graph: Graph, *, running: bool) -> Iterator[tuple[Stage, Context]]:
    links = Links(graph)
    return ((stage, Context(links, index, running)) for index, stage in enumerate(graph))


def describe(graph: Graph, *, running: bool) -> tuple[Description, ...]:
    """What `_core.Plan` takes."""
    return tuple(
        {**stage.for_core(context), "name": stage.name, "inputs": stage.inputs}
        for stage, context in contexts(graph, running=running)
    )


def bind(graph: Graph, *, running: bool) -> _core.Plan:
    """Make the core's plan of a resolved graph, which is one that holds no `auto_shard`."""
    return _core.Plan(describe(graph, running=running), 0, graph)


def reordered_by(graph: Graph) -> Stage | None:
    """A stage that gives another order in each epoch, if there is one."""
    return next((stage for stage in graph if stage.varies_by_epoch is Varies.ORDER), None)


def disordered_by(graph: Graph) -> Stage | None:
    """A stage whose order depends on timing, if there is one."""
    return next((stage for stage in graph if not stage.has_fixed_order), None)


def needs_this_thread(graph: Graph) -> bool:
    """Whether a graph that was just bound has a function that no other thread could call."""
    return any(stage.guard and stage.guard.needs_this_thread for stage in graph)


def most_threads(graph: Graph) -> int:
    """The largest `threads=` that a stage was given, or 0."""
    return max(stage.threads or 0 for stage in graph)


def ends_in_gather(graph: Graph) -> bool:
    """Whether the dataset's elements are batches that the core made, untouched since."""
    last = next(stage for stage in reversed(graph) if not stage.only_chooses or stage.inputs != 1)
    return last.gathers
