"""`Dataset.with_valid`. csrc/core/plan/fillers.h says how it knows a row that was put in."""

import copy
from typing import Any

from sdbs._graph import Context, Graph, Links
from sdbs._ops.auto_shard import AutoShard
from sdbs._ops.distribute import Distribute
from sdbs._ops.filter import Filter
from sdbs._ops.ignore_errors import IgnoreErrors
from sdbs._ops.shard import Shard
from sdbs._ops.shard_hint import ShardHint
from sdbs._ops.shuffle import Shuffle
from sdbs._ops.skip import Skip
from sdbs._ops.split import Split
from sdbs._ops.stage import Count, Description, Stage, Varies, no_fields, no_files
from sdbs._ops.take import Take

# Besides maps, these pass each row on with the origin that it came with.
_KEEP_ORIGINS = (
    AutoShard,
    Distribute,
    Filter,
    IgnoreErrors,
    Shard,
    ShardHint,
    Shuffle,
    Skip,
    Split,
    Take,
)


class WithValid(Stage):
    op = "with_valid"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.SAME
    runs_per_split = True
    keeps_position = True
    order_fields = no_fields
    files = no_files

    @property
    def params(self) -> dict[str, Any]:
        return {}

    def identity(self) -> dict[str, Any]:
        return {}

    def for_core(self, context: Context) -> Description:
        return {"kind": "with_valid"}


def refuse_after_with_valid(graph: Graph, call: str) -> None:
    if any(isinstance(stage, WithValid) for stage in graph):
        raise ValueError(
            f"{call} after with_valid() could put in rows that count as valid: call with_valid() "
            "after it"
        )


def with_fillers_marked(graph: Graph) -> Graph:
    """`graph`, with its padding marked. Refuses a stage that would lose the marks."""
    links, marked = Links(graph), list(graph)
    for index, stage in enumerate(graph):
        if isinstance(stage, AutoShard) and stage.remainder == "pad":
            marked[index] = marking = copy.copy(stage)
            marking.marks_padding = True
        elif not (isinstance(stage, IgnoreErrors) and stage.replaces):
            continue
        for later in map(graph.__getitem__, links.later(index)):
            if not (later.is_map or isinstance(later, _KEEP_ORIGINS)):
                raise ValueError(
                    f"after {later.op}(), with_valid() cannot tell which rows {stage.op}() put "
                    f"in: call it before {later.op}()"
                )
    return tuple(marked)
