"""Decides whether `pack` and `bucket` can be indexed, and gets the plans that they then need."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sdbs import _core
from sdbs._cache.filling import build_threads
from sdbs._graph import Context, Graph, bind, input_indices, reordered_by, subgraph
from sdbs._ops.batch import Batch
from sdbs._ops.cache import Cache
from sdbs._ops.stage import RowsVersion, Stage
from sdbs._sequences.stored import Key, Latest, Words, find
from sdbs._sharding import resolve

_FEWEST_STORED = 10_000  # rows. Fewer are planned in about the time that a file takes to write
_MEASURED_AT_ONCE = 16_384


def outline(graph: Graph) -> _core.Plan:
    """The plan of a graph as it was written, to ask what kind of dataset it is."""
    return bind(resolve(graph, discover=False).graph, running=False)


def _after_caches(graph: Graph) -> Iterator[tuple[Stage, int]]:
    """The nearest caches, and the stages that no cache follows."""
    pending = [len(graph) - 1]
    while pending:
        index = pending.pop()
        yield graph[index], index
        if not isinstance(graph[index], Cache):
            pending += input_indices(graph, index)


def can_plan(graph: Graph) -> bool:
    """Whether its rows stay in place, and can be measured without running a function twice."""
    plan = outline(graph)
    return (
        plan.indexed
        and not plan.endless
        and not reordered_by(graph)
        and all(stage.has_rows_at_hand for stage, _ in _after_caches(graph))
    )


def is_quick_to_measure(graph: Graph) -> bool:
    """Whether the length of a resolved graph can be found without filling a cache."""
    return all(
        stage.stats(subgraph(graph, index)).state == "ready"
        for stage, index in _after_caches(graph)
        if isinstance(stage, Cache)
    )


def _suffix(inputs: Graph, versions: list[RowsVersion]) -> str | None:
    """How a plan of these rows is stored: see `Key`."""
    rows = bind(inputs, running=False).length  # None for a stream's cache, which may well be large
    if (rows is not None and rows < _FEWEST_STORED) or not all(each.shared for each in versions):
        return None
    return ".plan" if all(each.lasting for each in versions) else ".brief"


@contextlib.contextmanager
def _lengths(measuring: Graph) -> Iterator[Iterable[Any]]:
    plan = bind((*measuring, Batch(_MEASURED_AT_ONCE, False, None, None)), running=True)
    threads, adaptive = build_threads(measuring)
    chunks = _core.Pass(plan, threads=threads, adaptive=adaptive, buffers=_core.Buffers())
    try:
        yield chunks
    finally:
        chunks.stop()


def is_needed(context: Context) -> bool:
    return context.running and not any(stage.binds_inputs_itself for stage in context.later())


def get_plan(
    context: Context,
    latest: Latest,
    own: object,
    measurer: Callable[[], Stage],
    make: Callable[[Iterable[Any]], Words],
) -> Words:
    """`make` gets arrays of the lengths that `measurer()` yields. It also goes by `own`."""
    inputs = context.inputs()  # they have just been bound, so their files and caches are open
    versions = [stage.rows_version() for stage, _ in _after_caches(inputs)]
    orders = [(stage.name, stage.order_fields()) for stage in inputs]
    facts = own, orders, [version.facts for version in versions]

    def measure() -> Words:
        with _lengths((*inputs, measurer())) as chunks:
            return make(chunks)

    return latest.get(facts, lambda: find(Key(facts, _suffix(inputs, versions)), measure))
