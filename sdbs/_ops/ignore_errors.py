"""`Dataset.ignore_errors`. sdbs/_failures.py judges each failure."""

import numbers
import reprlib
import warnings
from typing import Any

from sdbs import _core, _failures
from sdbs._graph import Context, Graph
from sdbs._ops.auto_shard import AutoShard
from sdbs._ops.distribute import Distribute
from sdbs._ops.stage import Count, Description, Stage, Varies, no_fields, no_files


class IgnoreErrors(Stage):
    op = "ignore_errors"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    runs_per_split = True
    order_fields = no_fields
    files = no_files

    def __init__(self, errors: tuple[type[Exception], ...], limit: float, replaces: bool) -> None:
        """It `replaces` what fails in indexed data, and otherwise drops it."""
        self.errors = errors
        self.limit = limit
        self.replaces = replaces

    @property
    def params(self) -> dict[str, Any]:
        return {"errors": self.errors, "limit": self.limit}

    def arguments(self) -> str:
        return "" if self.errors == (Exception,) else ", ".join(e.__name__ for e in self.errors)

    @property
    def changes_count(self) -> Count:
        return Count.SAME if self.replaces else Count.BY_CONTENT

    @property
    def keeps_position(self) -> bool:
        return self.replaces

    @property
    def origins_only_count(self) -> bool:
        return False

    def identity(self) -> dict[str, Any]:
        return {"errors": sorted(error.__qualname__ for error in self.errors)}

    def for_core(self, context: Context) -> Description:
        remedy = "took another element" if self.replaces else "dropped data"
        judge = _failures.Judge(self.errors, self.limit, remedy)
        return {"kind": "ignore_errors", "judge": judge, "made": judge.made}

    def cache_refusal(self, indexed: bool) -> str | None:
        if not (indexed and self.replaces):
            return None
        return (
            "cache() after ignore_errors() would store each stand-in for good: call cache() first, "
            "and ignore_errors() after it"
        )


def _error_classes(errors: Any) -> tuple[type[Exception], ...]:
    classes = tuple(errors) if isinstance(errors, tuple | list) else (errors,)
    if not classes or not all(isinstance(c, type) and issubclass(c, Exception) for c in classes):
        raise TypeError(
            "errors must be Exception, a subclass of it, or a tuple of those, not "
            + reprlib.repr(errors)
        )
    return classes


def _share(limit: Any) -> float:
    if isinstance(limit, bool) or not isinstance(limit, numbers.Real):
        raise TypeError(f"limit must be a number such as 0.01, not {reprlib.repr(limit)}")
    if not 0 <= float(limit) <= 1:
        raise ValueError(f"limit is a share of the elements, from 0 to 1, not {limit}")
    return float(limit)


def ignore_errors_stage(graph: Graph, indexed: bool, errors: Any, limit: Any) -> IgnoreErrors:
    """Check the arguments, and that the stage can do its job after `graph`."""
    stage = IgnoreErrors(_error_classes(errors), _share(limit), replaces=indexed)
    if isinstance(graph[-1], Distribute):
        raise ValueError(
            "a failure in a worker ends the pass before ignore_errors() sees it: call "
            "ignore_errors() before distribute()"
        )
    for earlier in reversed(graph):
        if earlier.rows_per_element > 1:
            warnings.warn(
                f"ignore_errors() after {earlier} {'replaces' if indexed else 'drops'} a whole "
                f"batch for one bad row: call it before {earlier.op}()",
                stacklevel=3,
            )
            break
        if not (earlier.inputs == 1 and (earlier.is_map or earlier.only_chooses)):
            break
    return stage


def ahead_of_ranks(graph: Graph) -> Graph:
    """Move an `auto_shard` behind the `ignore_errors` that ends `graph`, if only maps part them.

    Each rank still makes only its own elements, but stand-ins then come from all of the data, and
    so are the same for any number of ranks.
    """
    at = len(graph) - 1
    while graph[at].is_map:
        at -= 1
    found = graph[at]
    if not (isinstance(found, AutoShard) and found.policy == "data"):
        return graph
    return (*ahead_of_ranks((*graph[:at], *graph[at + 1 :])), found)


def replaces_in(graph: Graph) -> bool:
    return any(isinstance(stage, IgnoreErrors) and stage.replaces for stage in graph)


def ignored_in(plan: _core.Plan) -> _failures.ErrorStats:
    return _failures.total(each["judge"] for each in plan.descriptions if "judge" in each)
