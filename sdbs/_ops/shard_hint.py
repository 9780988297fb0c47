"""`Dataset.shard_hint`."""

from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, no_fields, no_files


class ShardHint(Stage):
    op = "shard_hint"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.SAME
    runs_per_split = True
    keeps_position = False
    order_fields = no_fields
    files = no_files
    only_chooses = True

    @property
    def params(self) -> dict[str, Any]:
        return {}

    def identity(self) -> dict[str, Any]:
        return {"kind": "hint", "inputs": 1}

    def for_core(self, context: Context) -> Description:
        return {"kind": "hint"}
