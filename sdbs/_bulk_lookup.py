"""`__getitems__`, by which a PyTorch dataset hands over many rows for about the price of one.

How many rows are asked for at once depends on timing, so it is used only where a row is the same
alone as among others.
"""

import sys
from collections.abc import Mapping
from typing import Any

from sdbs._thread_safety import turns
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


def _is_cast_in_a_batch(kind: Any) -> bool:
    """The "numpy" format makes a batch's scalars int64 or float32, and leaves a lone row's be."""
    types = sys.modules["pyarrow"].types
    return types.is_primitive(kind) and not (types.is_int64(kind) or types.is_float32(kind))


def _formats_rows_apart(table: Any) -> bool:
    """A transform may pad a row to its neighbours, and a null makes floats of their integers."""
    kind = table.format["type"]
    if kind not in ("numpy", "torch"):
        return kind is None
    if kind == "numpy" and any(map(_is_cast_in_a_batch, table.data.schema.types)):
        return False
    return not any(_has_nulls(chunk) for column in table.data.columns for chunk in column.chunks)


def can_look_up_in_bulk(rows: Any) -> bool:
    # Inside another pipeline's function, each lookup must go through the guard.
    if getattr(type(rows), "__getitems__", None) is None or turns.is_inside_a_call():
        return False
    names = {"__getitem__", "__getitems__"}
    if "__getitems__" not in next(vars(k) for k in type(rows).__mro__ if names & vars(k).keys()):
        return False  # a subclass changed `__getitem__` alone
    if _is_instance(rows, "datasets", "Dataset"):
        return _formats_rows_apart(rows)
    if _is_instance(rows, "torch.utils.data", "Subset"):
        return can_look_up_in_bulk(rows.dataset)
    if _is_instance(rows, "torch.utils.data", "StackDataset"):
        parts = rows.datasets.values() if isinstance(rows.datasets, Mapping) else rows.datasets
        return all(map(can_look_up_in_bulk, parts))
    return True


class BulkLookup:
    """Returns a tuple of rows, which is empty if they are to be looked up one by one."""

    def __init__(self, rows: Any, guard: Guard) -> None:
        self._rows, self._guard = rows, guard
        self._gives_rows: bool | None = None  # some return a batch that is collated already

    def _fetch(self, indices: list[int]) -> tuple[Any, ...]:
        rows = self._rows.__getitems__(indices[:])
        if isinstance(rows, list | tuple) and len(rows) == len(indices):
            return tuple(rows)
        self._gives_rows = False
        return ()

    def _try(self, indices: list[int]) -> tuple[Any, ...]:
        """A collated batch has as many fields for any number of rows, so this asks for two."""
        if len(indices) < 3 or not (first := self._fetch(indices[:1])):
            return ()
        if not (others := self._fetch(indices[1:])):
            return ()
        self._gives_rows = True
        return first + others

    def __call__(self, indices: list[int]) -> tuple[Any, ...]:
        if self._gives_rows is False or self._guard.may_take_turns:
            return ()
        try:
            return self._fetch(indices) if self._gives_rows else self._try(indices)
        except Exception:  # one by one, it is raised again for the row that it belongs to
            return ()
