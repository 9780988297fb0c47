"""Arrow's values as Python's, exactly."""

from typing import Any

import numpy as np


def is_list(kind: Any) -> bool:
    """Of any of Arrow's layouts for lists, apart from maps."""
    return hasattr(kind, "value_field") and not hasattr(kind, "key_type")


def _has_nanoseconds(kind: Any) -> bool:
    return getattr(kind, "unit", None) == "ns"


def _with_integers(kind: Any) -> Any:
    """`kind`, with a count in the place of each time in nanoseconds."""
    import pyarrow as pa

    if _has_nanoseconds(kind):
        return pa.int64()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_integers(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_with_integers(kind.key_type), _with_integers(kind.item_type))
    return pa.large_list(_with_integers(kind.value_type)) if is_list(kind) else kind


def _with_times(value: Any, kind: Any) -> Any:
    """Undoes `_with_integers` for one value."""
    import pyarrow as pa

    if value is None:
        return None
    if _has_nanoseconds(kind):
        return (np.datetime64 if pa.types.is_timestamp(kind) else np.timedelta64)(value, "ns")
    if pa.types.is_struct(kind):
        return {field.name: _with_times(value[field.name], field.type) for field in kind}
    if pa.types.is_map(kind):
        return [(_with_times(a, kind.key_type), _with_times(b, kind.item_type)) for a, b in value]
    return [_with_times(item, kind.value_type) for item in value] if is_list(kind) else value


class PythonValues:
    """Python's times end at microseconds, and pyarrow refuses finer ones unless pandas is there.

    A column that has such a value gives NumPy's times, from then on.
    """

    def __init__(self) -> None:
        self._finer: set[str] = set()

    def column(self, name: str, array: Any) -> list[Any]:
        if name not in self._finer:
            try:
                if str(array.type) == "time64[ns]":
                    array.cast("time64[us]")  # with pandas, pyarrow would cut them short
                return array.to_pylist()  # type: ignore[no-any-return]
            except ValueError as error:
                if "anosecond" not in str(error) and "lose data" not in str(error):
                    raise
                self._finer.add(name)
        counts = array.cast(_with_integers(array.type)).to_pylist()
        return [_with_times(value, array.type) for value in counts]

    def rows(self, batch: Any) -> list[dict[str, Any]]:
        # Filling the dicts a column at a time takes a third of the time of `dict(zip(...))`.
        rows: list[dict[str, Any]] = [{} for _ in range(batch.num_rows)]
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            for row, value in zip(rows, self.column(name, array), strict=True):
                row[name] = value
        return rows
