"""A ragged column as an array of Python objects, which is what a fingerprint reads."""

from typing import Any

import numpy as np

from sdbs._ragged import Ragged


def as_objects(column: Any, field: str) -> Any:
    """Equal values then count the same, however they lie in memory."""
    if not isinstance(column, Ragged):
        return column
    data = column.data if column.content == "array" else column.data.tobytes()
    spans = zip(column.starts.tolist(), column.ends.tolist(), strict=True)
    cells: list[Any] = [None if end < start else data[start:end] for start, end in spans]
    if column.content == "text":
        cells = [cell if cell is None else cell.decode(errors="surrogateescape") for cell in cells]
    return np.fromiter(cells, object, len(cells))
