"""`sdbs.from_generator`."""

from collections.abc import Callable, Iterable
from typing import Any

from sdbs._graph import Context
from sdbs._nesting import Nest
from sdbs._ops.stage import Count, Description, Stage, Varies, function_name, no_files
from sdbs._thread_safety.guard import Guard


class FromGenerator(Stage):
    op = "from_generator"
    inputs = 0
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_CONTENT
    runs_per_split = False
    keeps_position = False
    files = no_files
    calls_python = True

    def __init__(self, fn: Callable[[], Iterable[Any]]) -> None:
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
        return {"fn": self.fn, "function": self.fn, "count": 1, "kind": "expand", "inputs": 0}

    def for_core(self, context: Context) -> Description:
        return {
            "kind": "expand",
            "function": Nest(self.guard.iterables(self.fn, context.running)),
            "lanes": 1,
            "chunked": False,
            "reads_files": False,
        }
