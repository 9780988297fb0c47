"""`sdbs.zip`."""

from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, no_files


class Zip(Stage):
    op = "zip"
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = False
    keeps_position = False
    files = no_files
    has_rows_at_hand = True

    def __init__(self, parts: int) -> None:
        self.parts = parts

    @property
    def inputs(self) -> int:
        return self.parts

    @property
    def params(self) -> dict[str, Any]:
        return {}

    def order_fields(self) -> tuple[int | str, ...]:
        return (self.parts,)

    def identity(self) -> dict[str, Any]:
        return {"kind": "zip", "inputs": self.parts}

    def for_core(self, context: Context) -> Description:
        return {"kind": "zip"}
