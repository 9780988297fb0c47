"""How a stream is cut into splits. That depends on the graph alone, so everyone finds the same.

Each branch of the graph has a *cut*: the last stage up to which it is indexed. A split is a range
of that stage's positions. A branch that has none, such as a generator or a zip of streams, is one
split. Binding a split takes time for every branch of the graph, so where there are many branches
neighbouring ranges are joined, and a split may span several.
"""

import bisect
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from sdbs import _arguments, _core
from sdbs._errors import ShardError
from sdbs._graph import Graph, describe, input_indices, subgraph_start
from sdbs._nesting import Nest
from sdbs._ops.concatenate import Concatenate
from sdbs._ops.from_generator import FromGenerator
from sdbs._ops.skip import Skip
from sdbs._ops.stage import Description, SplitSize, Stage
from sdbs._ops.take import Take

_SPLITS = 256  # what a cut aims for: enough to balance, few enough to cost nothing
_FEW_CUTS = 16  # with more, `_SPLITS` is the aim for all of them together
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
    def ranges(self) -> int:
        return 1 if self.length is None else -(-self.length // self.size)


def _find(graph: Graph, plan_of: Callable[[int], _core.Plan]) -> list[Cut]:
    """The cuts, in order. It walks from the last stage toward the sources."""
    cuts = []
    # Each entry has a stage's index, the stages after it that would run for each split, and the
    # cut at the end of its branch, which is used if the branch has no indexed stage.
    waiting: list[tuple[int, tuple[Stage, ...], Cut | None]] = [(len(graph) - 1, (), None)]
    while waiting:
        index, later, whole = waiting.pop()
        stage, plan = graph[index], plan_of(index)
        whole = whole or Cut(index, None, later)
        if plan.indexed:
            length = _arguments.MAX_LENGTH if plan.length is None else plan.length
            cuts.append(Cut(index, length, later))
        elif isinstance(stage, Concatenate):
            waiting += [(each, later, None) for each in reversed(input_indices(graph, index))]
        elif stage.inputs == 1:
            waiting.append((index - 1, (stage, *later), whole))
        else:
            cuts.append(whole)
    return cuts


def check(graph: Graph, plan_of: Callable[[int], _core.Plan]) -> None:
    """Refuse a graph, as it was written, that splits would change. `plan_of` binds a subgraph."""
    for cut in _find(graph, plan_of):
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

        self._descriptions = descriptions
        self._cuts = [Cut(len(graph) - 1, None)] if whole else _find(graph, plan_of)
        # The ranges of all cuts are numbered in one sequence. Each cut's begin at these numbers.
        self._starts = [0, *itertools.accumulate(cut.ranges for cut in self._cuts)]
        self._ranges_per_split = 1
        if len(self._cuts) > _FEW_CUTS:
            finite = sum(cut.ranges for cut in self._cuts if cut.length != _arguments.MAX_LENGTH)
            self._ranges_per_split = max(1, math.ceil(finite / _SPLITS))
        self.count = min(-(-self._starts[-1] // self._ranges_per_split), _arguments.MAX_LENGTH)

    def _positions(self, number: int) -> dict[int, range | None]:
        """What a split takes of each cut that it touches, by the cut's stage. None is all of it."""
        first, starts = number * self._ranges_per_split, self._starts
        stop = min(first + self._ranges_per_split, starts[-1])
        taken: dict[int, range | None] = {}
        for at in range(bisect.bisect_right(starts, first) - 1, bisect.bisect_left(starts, stop)):
            cut = self._cuts[at]
            begin, end = max(first - starts[at], 0) * cut.size, (stop - starts[at]) * cut.size
            taken[cut.index] = None if cut.length is None else range(begin, min(end, cut.length))
        return taken

    def name(self, number: int) -> str:
        positions, *others = self._positions(number).values()
        if others:
            return f"split {number}, which spans {len(others) + 1} concatenated datasets"
        if positions is None:
            return "the stream"
        return f"the split of source {name_positions(positions.start, positions.stop)}"

    def descriptions(self, number: int) -> tuple[Description, ...]:
        """Those of the graph, narrowed to one split. That changes no origin and no random key."""
        taken, nothing = self._positions(number), describe((Take(0),), running=False)
        narrowed: list[Description] = []
        done = 0
        for cut in self._cuts:
            narrowed += self._descriptions[done : cut.index + 1]
            done = cut.index + 1
            if cut.index not in taken:
                narrowed += nothing
            elif (positions := taken[cut.index]) is not None:
                narrowed += describe((Skip(positions.start), Take(len(positions))), running=False)
        return tuple(map(_afresh, (*narrowed, *self._descriptions[done:])))


def _afresh(description: Description) -> Description:
    """What a split yields must not depend on which others its worker has run."""
    nest = description.get("function")
    return {**description, "function": nest.afresh()} if isinstance(nest, Nest) else description


def name_positions(start: int, stop: int) -> str:
    return f"position {start}" if stop - start == 1 else f"positions {start} to {stop - 1}"


def runs_whole(graph: Graph, policy: str) -> bool:
    """Whether one worker must run it all: each call of a generator may yield something else."""
    has_generator = any(isinstance(stage, FromGenerator) for stage in graph)
    return has_generator and policy in ("data", "file_or_data")
