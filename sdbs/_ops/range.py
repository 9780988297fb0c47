"""`sdbs.range`."""

from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, no_files


class Range(Stage):
    op = "range"
    inputs = 0
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = True
    keeps_position = False
    files = no_files

    def __init__(self, start: int, stop: int, step: int, length: int, written: str) -> None:
        self.start, self.stop, self.step = start, stop, step
        self.length = length
        self._written = written

    @property
    def params(self) -> dict[str, Any]:
        return {"start": self.start, "stop": self.stop, "step": self.step}

    def arguments(self) -> str:
        return self._written

    def order_fields(self) -> tuple[int | str, ...]:
        return self.start, self.stop, self.step

    def identity(self) -> dict[str, Any]:
        return {
            "start": self.start,
            "stop": self.stop,
            "step": self.step,
            "count": self.length,
            "kind": "table",
            "inputs": 0,
        }

    def for_core(self, context: Context) -> Description:
        return {"kind": "range", "start": self.start, "step": self.step, "length": self.length}
