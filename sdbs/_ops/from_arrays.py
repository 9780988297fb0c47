"""`sdbs.from_arrays`."""

from typing import Any

from sdbs import _core
from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, RowsVersion, Stage, Varies, no_files
from sdbs._ragged import Ragged


def _as_values(column: Any, field: str) -> Any:
    """Equal values then count the same, however they lie in memory."""
    return column.as_objects() if isinstance(column, Ragged) else column


class FromArrays(Stage):
    op = "from_arrays"
    inputs = 0
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = True
    keeps_position = False
    files = no_files
    holds_only_data = True
    has_rows_at_hand = True

    def __init__(
        self, arrays: Any, length: int, places: bytes | None = None, label: str = ""
    ) -> None:
        """`places` holds `length` int64 row numbers, all in range, to yield instead of all."""
        self.arrays = arrays
        self.length = length
        self._places = places
        self._label = label

    @property
    def params(self) -> dict[str, Any]:
        return {"arrays": self.arrays}

    def arguments(self) -> str:
        return self._label or f"{self.length} rows"

    def order_fields(self) -> tuple[int | str, ...]:
        return (self.length,)

    def identity(self) -> dict[str, Any]:
        rows = {"step": 1} if self._places is None else {"places": self._places}
        arrays = _core.map_leaves(self.arrays, _as_values)
        return {"arrays": arrays, "count": self.length, **rows, "kind": "table", "inputs": 0}

    def rows_version(self) -> RowsVersion:
        return RowsVersion(shared=False)

    def for_core(self, context: Context) -> Description:
        return {
            "kind": "table",
            "table": self.arrays,
            "length": self.length,
            "places": self._places,
        }
