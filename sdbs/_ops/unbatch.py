"""`Dataset.unbatch`."""

from typing import Any

from sdbs import _core
from sdbs._fingerprint.released import ReleasedFunction
from sdbs._graph import Context, Graph
from sdbs._ops.batch import Batch
from sdbs._ops.stage import Count, Description, SplitSize, Stage, Varies, no_files

_AS_RELEASED = ReleasedFunction("sdbs._dataset", "_rows_of")


def _rows_of(batch: Any) -> list[list[Any]]:
    return [_core.unbatch(batch)]


class Unbatch(Stage):
    op = "unbatch"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_CONTENT
    runs_per_split = True
    keeps_position = False
    files = no_files
    calls_python = True
    worth_caching = False

    @property
    def params(self) -> dict[str, Any]:
        return {}

    def order_fields(self) -> tuple[int | str, ...]:
        return (1,)  # how many iterators are read in turn

    def identity(self) -> dict[str, Any]:
        return {
            "function": _AS_RELEASED,
            "chunked": True,
            "count": 1,
            "kind": "expand",
            "inputs": 1,
        }

    def for_core(self, context: Context) -> Description:
        return {
            "kind": "expand",
            "function": _rows_of,
            "lanes": 1,
            "chunked": True,
            "reads_files": False,
        }

    def may_unbalance_ranks(self, before: Graph) -> bool:
        return not any(isinstance(stage, Batch) and stage.drop_remainder for stage in before)

    def split_size(self, size: SplitSize) -> SplitSize:
        return size._replace(final=True)
