"""`Dataset.repeat`."""

from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, no_files


class Repeat(Stage):
    op = "repeat"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    runs_per_split = False
    keeps_position = False
    files = no_files
    only_chooses = True

    def __init__(self, n: int | None) -> None:
        self.n = n
        self._count = -1 if n is None else n

    @property
    def params(self) -> dict[str, Any]:
        return {"n": self.n}

    def arguments(self) -> str:
        return "" if self.n is None else str(self.n)

    @property
    def changes_count(self) -> Count:
        return Count.ENDLESS if self.n is None else Count.BY_LENGTH

    def order_fields(self) -> tuple[int | str, ...]:
        return (self._count,)

    def identity(self) -> dict[str, Any]:
        return {"n": self.n, "count": self._count, "kind": "repeat", "inputs": 1}

    def for_core(self, context: Context) -> Description:
        return {"kind": "repeat", "count": self._count}
