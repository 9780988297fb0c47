"""What `from_arrays` is given, as columns with one number of rows."""

import math
import reprlib
import sys
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdbs import _core
from sdbs._ragged import Ragged
from sdbs._tables import frames
from sdbs._tables.missing import Gaps, check_fill

# A smaller HDF5 dataset is simply read, and so its file may then be written again.
_WORTH_MAPPING_BYTES = 16 << 20
_WORTH_A_WARNING_BYTES = 1 << 30


def columns_of(arrays: Any, fill: Any) -> tuple[Any, int]:
    """`arrays` with each leaf an array or a `Ragged`, and their length."""
    gaps = Gaps(check_fill(fill))
    lengths: dict[int, str] = {}

    def convert(leaf: Any, field: str) -> Any:
        if frames.is_table(leaf):
            return frames.table(leaf, field, gaps)
        return frames.column(leaf, gaps) if frames.is_column(leaf) else _as_array(leaf, field)

    def check(column: NDArray[Any] | Ragged, field: str) -> NDArray[Any] | Ragged:
        if isinstance(column, Ragged):
            lengths.setdefault(len(column), field)
            return column
        if column.ndim == 0:
            raise ValueError(f"{field} is the scalar {column}, which has no rows")
        if (size := column.itemsize * math.prod(column.shape[1:])) > _core.MAX_ROW_BYTES:
            raise ValueError(f"{field} has rows of {size:,} bytes, past the limit of 1 GiB")
        lengths.setdefault(len(column), field)
        return column.view()  # its shape is ours, whatever is later done to the original's

    columns = _core.map_leaves(_core.map_leaves(arrays, convert), check)
    if not lengths:
        raise ValueError(f"from_arrays needs at least one array, not {columns!r}")
    if len(lengths) > 1:
        listed = " and ".join(f"{field} has {length}" for length, field in lengths.items())
        raise ValueError(f"the arrays must have the same number of rows, but {listed}")
    return columns, next(iter(lengths))


def _list_as_array(values: list[Any], field: str) -> NDArray[Any]:
    if all(isinstance(value, str | bytes | None) for value in values):
        return np.array(values, object)
    if all(isinstance(value, int | float | complex | np.number | np.bool_) for value in values):
        return np.array(values)
    raise TypeError(
        f"{field} is a list of {reprlib.repr(values)}: pass several arrays as a tuple, "
        "and a list of elements to sdbs.from_sequence"
    )


def _as_array(leaf: Any, field: str) -> Any:
    if isinstance(leaf, list):
        return _list_as_array(leaf, field)
    if isinstance(leaf, np.ndarray) and hasattr(leaf, "filled"):
        raise TypeError(f"{field} is a masked array, whose mask would be lost: use .filled()")
    if not hasattr(leaf, "__array__"):
        raise TypeError(
            f"{field} is {reprlib.repr(leaf)}, not an array, CPU tensor or DataFrame: "
            "for other objects use sdbs.from_sequence"
        )
    if (h5py := sys.modules.get("h5py")) and isinstance(leaf, h5py.Dataset):
        return _of_hdf5(leaf, field)
    try:
        return leaf if isinstance(leaf, np.memmap) else np.asarray(leaf)
    except (RuntimeError, TypeError) as error:
        if (narrow := _of_narrow_floats(leaf, field)) is not None:
            return narrow
        raise TypeError(f"{field} cannot be viewed as a NumPy array: {error}") from error


def _of_hdf5(dataset: Any, field: str) -> Any:
    """One that lies in its file as NumPy would lay it out is mapped."""
    if dataset.nbytes < _WORTH_MAPPING_BYTES:
        return np.asarray(dataset)
    file, offset = dataset.file, dataset.id.get_offset()
    native = dataset.id.get_type() == sys.modules["h5py"].h5t.py_create(dataset.dtype)
    whole = offset is not None and dataset.id.get_storage_size() == dataset.nbytes
    if whole and native and dataset.dtype.kind in "biufc" and file.driver == "sec2":
        file.flush()
        # By its descriptor, since a relative name may lead elsewhere by now.
        path = f"/proc/self/fd/{file.id.get_vfd_handle()}"
        return np.memmap(path, dataset.dtype, "r", offset, dataset.shape)
    if dataset.nbytes >= _WORTH_A_WARNING_BYTES:
        warnings.warn(
            f"{field} is stored in chunks, so all its {dataset.nbytes:,} bytes are read now: to "
            "read each row when it is needed, use sdbs.from_sequence",
            stacklevel=6,
        )
    return np.asarray(dataset)


def _of_narrow_floats(tensor: Any, field: str) -> Any:
    """NumPy has bfloat16 and float8 only through ml_dtypes."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(tensor, torch.Tensor) and tensor.is_floating_point()):
        return None
    if not tensor.is_cpu or tensor.requires_grad or tensor.layout != torch.strided:
        return None
    name = str(tensor.dtype).removeprefix("torch.")
    try:
        import ml_dtypes
    except ModuleNotFoundError:
        raise TypeError(f"{field} is {name}, which NumPy lacks: install ml_dtypes") from None
    bits = tensor.view(torch.int16 if tensor.element_size() == 2 else torch.int8).numpy()
    return bits.view(getattr(ml_dtypes, name)) if hasattr(ml_dtypes, name) else None
