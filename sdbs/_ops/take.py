"""`Dataset.take`."""

from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, no_files


class Take(Stage):
    op = "take"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = False
    keeps_position = False
    files = no_files
    only_chooses = True

    def __init__(self, n: int) -> None:
        self.n = n

    @property
    def params(self) -> dict[str, Any]:
        return {"n": self.n}

    def arguments(self) -> str:
        return str(self.n)

    def order_fields(self) -> tuple[int | str, ...]:
        return (self.n,)

    def identity(self) -> dict[str, Any]:
        return {"n": self.n, "count": self.n, "kind": "take", "inputs": 1}

    def for_core(self, context: Context) -> Description:
        return {"kind": "take", "count": self.n}
