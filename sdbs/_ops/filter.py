"""`Dataset.filter`."""

from collections.abc import Callable
from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, function_name, no_fields, no_files
from sdbs._thread_safety.guard import Guard


class Filter(Stage):
    op = "filter"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_CONTENT
    runs_per_split = True
    keeps_position = False
    order_fields = no_fields
    files = no_files
    calls_python = True
    origins_only_count = False

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self.fn = fn
        self.guard: Guard = Guard(fn)

    @property
    def params(self) -> dict[str, Any]:
        return {"fn": self.fn}

    def arguments(self) -> str:
        return function_name(self.fn)

    def identity(self) -> dict[str, Any]:
        return {"fn": self.fn, "function": self.fn, "kind": "filter", "inputs": 1}

    def for_core(self, context: Context) -> Description:
        return {"kind": "filter", "function": self.guard.function(context.running).function}
