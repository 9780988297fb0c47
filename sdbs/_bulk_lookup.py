"""`__getitems__`, by which a PyTorch dataset hands over many rows for about the price of one.

How many rows are asked for at once depends on timing, so it is used only where a row is the same
alone as among others.
"""

import sys
from collections.abc import Mapping
from typing import Any

from sdbs._thread_safety.guard import Guard


def _is_instance(thing: Any, module: str, name: str) -> bool:
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def _has_nulls(array: Any) -> bool:
    """Of an Arrow array, at any depth."""
    array = getattr(array, "storage", array)
    if hasattr(array, "values"):
        return bool(array.null_count) or _has_nulls(array.values)
    fields = map(array.field, range(array.type.num_fields)) if hasattr(array, "field") else ()
    return bool(array.null_count) or any(map(_has_nulls, fields))


def _formats_rows_apart(table: Any) -> bool:
    """A transform may pad a row to its neighbours, and a null makes floats of their integers."""
    kind = table.format["type"]
    if kind not in ("numpy", "torch"):
        return kind is None
    return not any(_has_nulls(chunk) for column in table.data.columns for chunk in column.chunks)


def can_look_up_in_bulk(rows: Any) -> bool:
    return getattr(type(rows), "__getitems__", None) is not None and _gives_the_same(rows)


def _gives_the_same(rows: Any) -> bool:
    if getattr(rows, "__getitems__", None) is None:
        return True  # whatever holds it asks for one row at a time
    names = {"__getitem__", "__getitems__"}
    if "__getitems__" not in next(vars(k) for k in type(rows).__mro__ if names & vars(k).keys()):
        return False  # a subclass changed `__getitem__` alone
    if _is_instance(rows, "datasets", "Dataset"):
        return _formats_rows_apart(rows)
    if _is_instance(rows, "torch.utils.data", "Subset"):
        return _gives_the_same(rows.dataset)
    if _is_instance(rows, "torch.utils.data", "StackDataset"):
        parts = rows.datasets
        return all(map(_gives_the_same, parts.values() if isinstance(parts, Mapping) else parts))
    return True


class BulkLookup:
    """Returns the rows for the first few indices, or none to have them looked up one by one."""

    def __init__(self, rows: Any, guarded: Any, guard: Guard) -> None:
        self._rows, self._guarded, self._guard = rows, guarded, guard
        self._may_open_files = guarded is not rows
        self._was_tried = self._refused = False

    def __call__(self, indices: list[int]) -> tuple[Any, ...]:
        try:
            return () if self._refused else self._look_up(indices)
        except Exception:  # one by one, it is raised again for the row that it belongs to
            return ()

    def _look_up(self, indices: list[int]) -> tuple[Any, ...]:
        if self._may_open_files:
            # The guard sees what the first lookup opens, and whether calls must then take turns.
            first = self._guarded[indices[0]]
            self._refused = self._guard.reason is not None
            self._may_open_files = self._refused
            return (first,)
        # Some return a collated batch, whose number of fields could equal any one number of rows.
        asked = indices if self._was_tried else indices[:1]
        rows = self._rows.__getitems__(asked[:])
        if not isinstance(rows, list | tuple) or len(rows) != len(asked):
            self._refused = True
            return ()
        if self._was_tried:
            return tuple(rows)
        self._was_tried = True
        others = self._look_up(indices[1:]) if len(indices) > 2 else ()
        return (*rows, *others) if others else ()
