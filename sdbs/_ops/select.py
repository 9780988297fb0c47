"""`Dataset.select`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdbs._graph import Context, Graph
from sdbs._ops.stage import Count, Description, Stage, Varies, no_files
from sdbs._sequences import columns


class Select(Stage):
    op = "select"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = False
    keeps_position = False
    files = no_files
    only_chooses = True
    holds_only_data = True

    def __init__(self, indices: NDArray[np.int64], mask_length: int | None) -> None:
        """`mask_length` is that of the boolean array that `indices` came from, if they did."""
        self.indices = indices
        self._mask_length = mask_length
        self._range = (int(indices.min()), int(indices.max())) if len(indices) else (0, 0)
        self._digest = columns.digest(indices)

    @property
    def params(self) -> dict[str, Any]:
        return {"indices": self.indices}

    def arguments(self) -> str:
        return f"{len(self.indices)} rows"

    def order_fields(self) -> tuple[int | str, ...]:
        return len(self.indices), self._digest[:16]

    def identity(self) -> dict[str, Any]:
        return {"indices": self._digest}

    def for_core(self, context: Context) -> Description:
        return {
            "kind": "select",
            "indices": self.indices,
            "least": self._range[0],
            "most": self._range[1],
            "mask_length": -1 if self._mask_length is None else self._mask_length,
        }


def select_stage(graph: Graph, indices: Any) -> Select:
    given = columns.numbers("indices", indices, "iub", "integers or booleans")
    is_mask = given.dtype.kind == "b"
    if is_mask:
        columns.check_in_place(graph, "select()", "a boolean")
    else:
        columns.check_indexed(graph, "select()")
    own = np.flatnonzero(given) if is_mask else given.astype(np.int64)
    own.flags.writeable = False
    return Select(own, len(given) if is_mask else None)
