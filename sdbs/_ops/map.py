"""`Dataset.map`."""

from collections.abc import Callable
from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, function_name, no_fields, no_files
from sdbs._thread_safety.guard import Guard


class Map(Stage):
    op = "map"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.SAME
    runs_per_split = True
    keeps_position = True
    order_fields = no_fields
    files = no_files
    calls_python = True
    runs_in_parallel = True

    def __init__(self, fn: Callable[[Any], Any], threads: int | None) -> None:
        self.fn = fn
        self.threads = threads
        self.guard: Guard = Guard(fn, threads)

    @property
    def params(self) -> dict[str, Any]:
        return {"fn": self.fn, "threads": self.threads}

    def arguments(self) -> str:
        return function_name(self.fn)

    def identity(self) -> dict[str, Any]:
        return {"fn": self.fn, "function": self.fn, "kind": "map", "inputs": 1}

    def for_core(self, context: Context) -> Description:
        function, gate = self.guard.function(context.running)
        return {"kind": "map", "function": function, "gate": gate}
