"""`Dataset.flat_map`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import sdbs
from sdbs._fingerprint.released import ReleasedFunction
from sdbs._graph import Context
from sdbs._nesting import Nest
from sdbs._ops.stage import Count, Description, SplitSize, Stage, Varies, function_name, no_files
from sdbs._sharding import first_epoch
from sdbs._thread_safety.guard import Guard

_AS_RELEASED = ReleasedFunction("sdbs._dataset", "_flattened")


def _flattened(fn: Callable[[Any], Iterable[Any]], element: Any) -> Iterable[Any]:
    result = fn(element)
    # Iterating a dataset would move its epoch, and make the result depend on earlier passes.
    return first_epoch(result._graph) if isinstance(result, sdbs.Dataset) else result


class FlatMap(Stage):
    op = "flat_map"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_CONTENT
    runs_per_split = True
    keeps_position = False
    files = no_files
    calls_python = True

    def __init__(self, fn: Callable[[Any], Iterable[Any]]) -> None:
        self.fn = fn
        self.guard: Guard = Guard(fn)

    @property
    def params(self) -> dict[str, Any]:
        return {"fn": self.fn}

    def arguments(self) -> str:
        return function_name(self.fn)

    def order_fields(self) -> tuple[int | str, ...]:
        return (1,)  # how many iterators are read in turn

    def identity(self) -> dict[str, Any]:
        function = partial(_AS_RELEASED, self.fn)
        return {"fn": self.fn, "function": function, "count": 1, "kind": "expand", "inputs": 1}

    def for_core(self, context: Context) -> Description:
        return {
            "kind": "expand",
            "function": Nest(self.guard.iterables(partial(_flattened, self.fn), context.running)),
            "lanes": 1,
            "chunked": False,
            "reads_files": False,
        }

    def split_size(self, size: SplitSize) -> SplitSize:
        return size._replace(final=True)
