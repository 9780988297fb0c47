"""`Dataset.map`."""

from collections.abc import Callable
from typing import Any

from sdbs import _core
from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, function_name, no_fields, no_files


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
        self._limiter = None if threads is None else _core.Limiter(threads)

    @property
    def params(self) -> dict[str, Any]:
        return {"fn": self.fn, "threads": self.threads}

    def arguments(self) -> str:
        return function_name(self.fn)

    def identity(self) -> dict[str, Any]:
        return {"fn": self.fn, "function": self.fn, "kind": "map", "inputs": 1}

    def for_core(self, context: Context) -> Description:
        return {"kind": "map", "function": self.fn, "gate": self._limiter}
