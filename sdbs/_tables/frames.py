"""Tells whose table or column something is, and converts those of pandas."""

import importlib.util
import numbers
import sys
from typing import Any

import numpy as np

from sdbs._tables.missing import Gaps


def _is(thing: Any, module: str, *classes: str) -> bool:
    """Without importing the module: nobody has an object of a class that is not loaded."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(thing, tuple(getattr(loaded, c) for c in classes))


def is_table(thing: Any) -> bool:
    return hasattr(thing, "columns") and hasattr(thing, "__array__")


def is_column(thing: Any) -> bool:
    return (
        _is(thing, "pyarrow", "Array", "ChunkedArray")
        or _is(thing, "pandas", "Series")
        or _is(thing, "polars", "Series")
    )


def table(frame: Any, field: str, gaps: Gaps) -> dict[Any, Any]:
    names = list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)
    if len(set(names)) != len(names):
        raise ValueError(f"{field} has repeated column names, {names}: rename them")
    return {name: column(frame[name], each) for name, each in gaps.of_fields(names).items()}


def column(values: Any, gaps: Gaps) -> Any:
    if (in_arrow := _in_arrow(values)) is not None:
        from sdbs._tables import arrow

        return arrow.column(in_arrow, gaps)
    if _is(values, "pandas", "Series"):
        return _of_pandas(values, gaps)
    if _is(values, "polars", "Series") and values.dtype.is_integer() and values.null_count():
        return gaps.filled(values.fill_null(0).to_numpy(), values.is_null().to_numpy())
    return values.to_numpy()


def _in_arrow(values: Any) -> Any:
    if _is(values, "pyarrow", "Array", "ChunkedArray"):
        return values
    if _is(values, "pandas", "Series") and getattr(values.dtype, "storage", "").startswith(
        "pyarrow"
    ):
        return values.array.__arrow_array__()
    if _is(values, "polars", "Series") and str(values.dtype) != "Object":
        return values.to_arrow() if importlib.util.find_spec("pyarrow") else None
    return None


def _of_pandas(series: Any, gaps: Gaps) -> Any:
    if not series.hasnans:
        return series.to_numpy(getattr(series.dtype, "numpy_dtype", None))
    missing = series.isna().to_numpy()
    if hasattr(series.dtype, "numpy_dtype"):  # Int64 and its like, which have a mask
        dtype = series.dtype.numpy_dtype
        return gaps.filled(series.to_numpy(dtype, na_value=dtype.type(0)), missing)
    if hasattr(series, "cat") and len(series.cat.categories):
        array = series.cat.categories.to_numpy()[series.cat.codes.to_numpy()]
    else:
        array = series.to_numpy()
    if array.dtype != object:
        return gaps.filled(array, missing) if gaps.named or hasattr(series, "cat") else array
    present = array[~missing]
    if len(present) and isinstance(present[0], numbers.Real) and not hasattr(series, "cat"):
        return array
    # pandas marks missing text with NaN, which is a number.
    return np.where(missing, np.array(gaps.fill if gaps.named else None, object), array)
