"""`Dataset.batch`."""

from collections.abc import Callable
from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, SplitSize, Stage, Varies, function_name, no_files
from sdbs._thread_safety.guard import Guard

_FULL_BATCHES = 8  # in a split, for the short one at its end


class Batch(Stage):
    op = "batch"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    keeps_position = True
    files = no_files
    worth_caching = False

    def __init__(
        self, size: int, drop_remainder: bool, pad: Any, collate: Callable[[list[Any]], Any] | None
    ) -> None:
        self.size = self.rows_per_element = size
        self.drop_remainder = drop_remainder
        self.pad = pad
        self.collate = collate
        self.calls_python = collate is not None
        self.guard = None if collate is None else Guard(collate)

    @property
    def params(self) -> dict[str, Any]:
        return {
            "size": self.size,
            "drop_remainder": self.drop_remainder,
            "pad": self.pad,
            "collate": self.collate,
        }

    def arguments(self) -> str:
        return str(self.size) + (f", collate={function_name(self.collate)}" if self.collate else "")

    @property
    def runs_per_split(self) -> bool:
        return not self.drop_remainder

    def order_fields(self) -> tuple[int | str, ...]:
        return self.size, int(self.drop_remainder)

    def identity(self) -> dict[str, Any]:
        return {
            "size": self.size,
            "drop_remainder": self.drop_remainder,
            "pad": self.pad,
            "collate": self.collate,
            "count": self.size,
            "function": self.collate,
            "kind": "batch",
            "inputs": 1,
        }

    def for_core(self, context: Context) -> Description:
        return {
            "kind": "batch",
            "size": self.size,
            "drop_remainder": self.drop_remainder,
            "pad": self.pad,
            "collate": self.guard and self.guard.function(context.running).function,
        }

    @property
    def gathers(self) -> bool:
        return self.collate is None

    def split_refusal_name(self) -> str:
        return f"{self} with drop_remainder"

    def split_size(self, size: SplitSize) -> SplitSize:
        rows = size.per_element * self.size
        return size._replace(least=max(size.least, _FULL_BATCHES * rows), per_element=rows)
