"""`Dataset.random_map`."""

from collections.abc import Callable
from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, function_name, no_files
from sdbs._thread_safety.guard import Guard


class RandomMap(Stage):
    op = "random_map"
    inputs = 1
    varies_by_epoch = Varies.DRAWS
    changes_count = Count.SAME
    runs_per_split = True
    keeps_position = True
    files = no_files
    calls_python = True
    runs_in_parallel = True

    def __init__(self, fn: Callable[[Any, Any], Any], seed: int, threads: int | None) -> None:
        self.fn = fn
        self.seed = seed
        self.threads = threads
        self.guard: Guard = Guard(fn, threads)

    @property
    def params(self) -> dict[str, Any]:
        return {"fn": self.fn, "seed": self.seed, "threads": self.threads}

    def arguments(self) -> str:
        return function_name(self.fn)

    def order_fields(self) -> tuple[int | str, ...]:
        return (self.seed,)

    def identity(self) -> dict[str, Any]:
        return {
            "fn": self.fn,
            "seed": self.seed,
            "function": self.fn,
            "kind": "random_map",
            "inputs": 1,
        }

    def for_core(self, context: Context) -> Description:
        function, gate = self.guard.function(context.running)
        return {"kind": "random_map", "function": function, "gate": gate, "seed": self.seed}
