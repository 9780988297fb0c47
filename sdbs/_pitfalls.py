"""Warnings about graphs that run, but seldom do what their author meant."""

import itertools
import warnings
from collections.abc import Sequence

from sdbs._graph import Graph, contexts, disordered_by, reordered_by
from sdbs._ops.auto_shard import AutoShard
from sdbs._ops.from_image_folder import FromImageFolder
from sdbs._ops.ignore_errors import IgnoreErrors, replaces_in
from sdbs._ops.stage import Stage, Varies


def check_skip(graph: Graph) -> None:
    if reordering := reordered_by(graph):
        warnings.warn(
            f"skip() after {reordering.op}() drops other elements each epoch, so a validation set "
            "made with take() leaks into training: use split(), or shuffle(reshuffle=False)",
            stacklevel=3,
        )
    elif distributed := disordered_by(graph):
        warnings.warn(
            f"{distributed} yields in no fixed order, so skip() drops other elements each time, "
            "and a validation set made with take() leaks into training: divide the data first",
            stacklevel=3,
        )


def check_split(graph: Graph) -> None:
    if replaces_in(graph):
        warnings.warn(
            "ignore_errors() before split() takes its stand-ins from all parts, so validation "
            "data leaks into training: call it on each part",
            stacklevel=3,
        )


def check_equal_steps(graph: Graph, stage: Stage, stacklevel: int) -> None:
    if stage.may_unbalance_ranks(graph) and any(
        isinstance(earlier, AutoShard) and earlier.makes_shares_equal for earlier in graph
    ):
        warnings.warn(
            f"{stage.op}() after auto_shard makes the ranks' step counts unequal again, whatever "
            f"its remainder: {stage.op} first, and then auto_shard",
            stacklevel=stacklevel + 1,
        )


def check_repeated_work(graph: Graph) -> None:
    """For `auto_shard` under policy "data"."""
    for stage, context in contexts(graph, running=False):
        if stage.repeated_by_ranks and not any(s.binds_inputs_itself for s in context.later()):
            warnings.warn(
                f"{stage.op}() of a stream makes every rank repeat all the work up to it, and "
                f"resume by replaying it: call cache() just before {stage.op}(), and shuffle after",
                stacklevel=3,
            )
            return


def _seeds_of_reshuffles(graph: Graph) -> set[int]:
    reordering = (stage for stage in graph if stage.varies_by_epoch is Varies.ORDER)
    return {stage.params["seed"] for stage in reordering if "seed" in stage.params}


def check_labels(graph: Graph) -> None:
    """Each folder numbers its own classes, so joining two can give a label two meanings."""
    folders = (stage for stage in graph if isinstance(stage, FromImageFolder))
    names: dict[int, str] = {}
    for label, name in (pair for folder in folders for pair in enumerate(folder.classes)):
        if names.setdefault(label, name) != name:
            warnings.warn(
                f"label {label} is {names[label]!r} in one folder and {name!r} in another: "
                "give each from_image_folder the same classes=",
                stacklevel=3,
            )
            return


def check_zip(graphs: Sequence[Graph]) -> None:
    """Each random stage has its own key, even where one dataset is used twice."""
    if len(graphs) > 1 and any(isinstance(s, IgnoreErrors) for graph in graphs for s in graph):
        warnings.warn(
            "ignore_errors() in an input of zip replaces or drops only that input's element, so "
            "their rows are no longer paired: call it after zip",
            stacklevel=3,
        )
    random = [[s for s in graph if s.varies_by_epoch is not Varies.NOTHING] for graph in graphs]
    for one, other in itertools.combinations(map(tuple, filter(None, random)), 2):
        if seeds := _seeds_of_reshuffles(one) & _seeds_of_reshuffles(other):
            message = (
                f"each input of zip is shuffled in its own order, although both have seed "
                f"{min(seeds)}, so their rows are no longer paired: shuffle after zip, or use "
                "different seeds if you want random pairs"
            )
        elif shared := [s for s in one if s.varies_by_epoch is Varies.DRAWS and s in other]:
            message = (
                f"{shared[0]} runs once for each input of zip, with other draws each time: to keep "
                "its results together, follow it by one map that returns a tuple. For independent "
                f"views, call {shared[0].op} once for each"
            )
        else:
            continue
        warnings.warn(message, stacklevel=3)
        return
