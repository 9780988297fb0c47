"""`sdbs.concatenate` and `Dataset.concatenate`."""

from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, no_files


class Concatenate(Stage):
    op = "concatenate"
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = True
    keeps_position = False
    files = no_files
    only_chooses = True
    counts_inputs_by_depth = True

    def __init__(self, parts: int) -> None:
        self.parts = parts

    @property
    def inputs(self) -> int:
        return self.parts

    @property
    def params(self) -> dict[str, Any]:
        return {}

    def arguments(self) -> str:
        return "" if self.parts == 2 else f"{self.parts:,} datasets"

    def order_fields(self) -> tuple[int | str, ...]:
        return () if self.parts == 2 else (self.parts,)

    def identity(self) -> dict[str, Any]:
        return {"kind": "concatenate", "inputs": self.parts}

    def for_core(self, context: Context) -> Description:
        return {"kind": "concatenate"}
