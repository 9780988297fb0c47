"""How a stream is cut into splits. That depends on the graph alone, so everyone finds the same.

Each branch of the graph has a *cut*: the last stage up to which it is indexed. A split is a range
of that stage's positions. A branch that has none, such as a generator or a zip of streams, is one
split.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from sdbs import _arguments, _core
from sdbs._errors import ShardError
from sdbs._graph import Graph, describe, input_indices, subgraph_start
from sdbs._ops.concatenate import Concatenate
from sdbs._ops.from_generator import FromGenerator
from sdbs._ops.skip import Skip
from sdbs._ops.stage import Description, SplitSize, Stage
from sdbs._ops.take import Take

_SPLITS = 256  # what a cut aims for: enough to balance, few enough to cost nothing
_MOST_POSITIONS = 4096  # in one split, unless its batches or its shuffle need more


class Cut(NamedTuple):
    index: int  # type: ignore[assignment]
    length: int | None  # None if it cannot be divided
    later: tuple[Stage, ...] = ()  # the stages that run once for each split

    @property
    def size(self) -> int:
        if self.length is None:
            return 1
        size = SplitSize()
        for stage in self.later:
            size = size if size.final else stage.split_size(size)
        if size.exact:
            return size.least
        return max(size.least, min(math.ceil(self.length / _SPLITS), _MOST_POSITIONS))

    @property
    def splits(self) -> int:
        return 1 if self.length is None else -(-self.length // self.size)


def _find(graph: Graph, index: int, plan_of: Callable[[int], _core.Plan]) -> list[Cut]:
    stage, plan = graph[index], plan_of(index)
    if plan.indexed:
        return [Cut(index, _arguments.MAX_LENGTH if plan.length is None else plan.length)]
    if isinstance(stage, Concatenate):
        return [cut for each in input_indices(graph, index) for cut in _find(graph, each, plan_of)]
    cuts = _find(graph, index - 1, plan_of) if stage.inputs == 1 else []
    if len(cuts) < 2 and all(cut.length is None for cut in cuts):
        return [Cut(index, None)]
    return [cut._replace(later=(*cut.later, stage)) for cut in cuts]


def check(graph: Graph, plan_of: Callable[[int], _core.Plan]) -> None:
    """Refuse a graph, as it was written, that splits would change. `plan_of` binds a subgraph."""
    for cut in _find(graph, len(graph) - 1, plan_of):
        for stage in cut.later:
            if not stage.runs_per_split:
                raise ShardError(
                    f'under policy "dynamic", {stage.split_refusal_name()} would apply to each '
                    "split of the stream, not to the whole: move it after distribute()"
                )


class Splits:
    """The numbered splits of a resolved graph."""

    def __init__(self, graph: Graph, *, whole: bool) -> None:
        descriptions = describe(graph, running=True)

        def plan_of(index: int) -> _core.Plan:
            return _core.Plan(descriptions[subgraph_start(graph, index) : index + 1])

        last = len(graph) - 1
        self._descriptions = descriptions
        self._cuts = [Cut(last, None)] if whole else _find(graph, last, plan_of)
        self.count = min(sum(cut.splits for cut in self._cuts), _arguments.MAX_LENGTH)

    def _locate(self, number: int) -> tuple[Cut, int]:
        for cut in self._cuts:
            if number < cut.splits:
                break
            number -= cut.splits
        return cut, number * cut.size

    def name(self, number: int) -> str:
        cut, start = self._locate(number)
        if cut.length is None:
            return "the stream"
        stop = min(start + cut.size, cut.length)
        return f"the split of source {name_positions(start, stop)}"

    def descriptions(self, number: int) -> tuple[Description, ...]:
        """Those of the graph, narrowed to one split. That changes no origin and no random key."""
        own, start = self._locate(number)
        nothing = describe((Take(0),), running=False)
        steps = () if own.length is None else (Skip(start), Take(own.size))
        narrowed: list[Description] = []
        done = 0
        for cut in self._cuts:
            narrowed += self._descriptions[done : cut.index + 1]
            narrowed += describe(steps, running=False) if cut is own else nothing
            done = cut.index + 1
        return (*narrowed, *self._descriptions[done:])


def name_positions(start: int, stop: int) -> str:
    return f"position {start}" if stop - start == 1 else f"positions {start} to {stop - 1}"


def runs_whole(graph: Graph, policy: str) -> bool:
    """Whether one worker must run it all: each call of a generator may yield something else."""
    has_generator = any(isinstance(stage, FromGenerator) for stage in graph)
    return has_generator and policy in ("data", "file_or_data")
