"""`Dataset.shard`, and what an `auto_shard` becomes for one rank."""

from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, no_files


class Shard(Stage):
    op = "shard"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = False
    keeps_position = False
    files = no_files
    only_chooses = True

    def __init__(
        self,
        num_shards: int,
        index: int,
        remainder: str = "keep",
        offset: int = 0,
        unit: int = 1,
        least: int = 1,
        *,
        marks_padding: bool = False,
    ) -> None:
        """The positional arguments are the fields of `sdbs_shard` in csrc/core/plan/shard.h."""
        self.num_shards = num_shards
        self.index = index
        self.remainder = remainder
        self.unit = unit
        self.marks_padding = marks_padding
        self.numbers = num_shards, index, remainder, offset, unit, least

    @property
    def params(self) -> dict[str, Any]:
        params: dict[str, Any] = {"num_shards": self.num_shards, "index": self.index}
        if self.remainder != "keep":
            params["remainder"] = self.remainder
        if self.unit > 1:
            params["run"] = self.unit
        return params

    def arguments(self) -> str:
        remainder = f", remainder={self.remainder!r}" if self.remainder != "keep" else ""
        runs = f", in runs of {self.unit}" if self.unit > 1 else ""
        return f"{self.num_shards}, {self.index}{remainder}{runs}"

    def order_fields(self) -> tuple[int | str, ...]:
        return self.num_shards, self.index

    def identity(self) -> dict[str, Any]:
        return {**self.params, "shard": self.numbers, "kind": "shard", "inputs": 1}

    def for_core(self, context: Context) -> Description:
        return {"kind": "shard", "shard": self.numbers, "marks_padding": self.marks_padding}
