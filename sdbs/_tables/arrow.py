"""Arrow's columns as typed memory: no Python object for a number, a text or a list of numbers."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sdbs._ragged import Content, Ragged
from sdbs._tables.missing import Gaps
from sdbs._tables.python_values import PythonValues, is_list

_TEXT = {"string", "large_string", "string_view"}
_BINARY = {"binary", "large_binary", "binary_view"}


def columns(table: Any, gaps: Gaps) -> dict[str, Any]:
    fields = gaps.of_fields(table.column_names)
    return {name: column(table[name], each) for name, each in fields.items()}


def column(array: Any, gaps: Gaps) -> Any:
    """An array, a `Ragged`, or for a struct a dict of these."""
    if isinstance(array, pa.ChunkedArray):
        array = _in_one_piece(array)
    kind = array.type
    if _is_dense(kind):
        return _dense(array, gaps)
    if isinstance(kind, pa.BaseExtensionType):
        return column(array.storage, gaps)
    if pa.types.is_dictionary(kind):
        return _categories(array, gaps)
    if pa.types.is_struct(kind):
        fields = gaps.of_fields(field.name for field in kind)
        if len(fields) != kind.num_fields:
            raise ValueError(f"{gaps} has two fields of one name: rename them")
        return dict(zip(fields, map(column, array.flatten(), fields.values()), strict=True))
    if _content(kind):
        return _strings(array, gaps)
    if is_list(kind) and _is_dense(kind.value_type):
        items, starts, ends, item_gaps = _items(array, gaps)
        return Ragged(_dense(items, item_gaps), starts, ends, "array")
    cells = _arrays(array, gaps) if _holds_numbers(kind) else PythonValues().column("", array)
    return np.fromiter(cells, object, len(array))


def _widened(kind: Any) -> Any:
    """`kind` with offsets of 64 bits, which joined chunks may need."""
    if content := _content(kind):
        return pa.large_string() if content == "text" else pa.large_binary()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_widened(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_widened(kind.value_type))
    return kind


def _in_one_piece(chunked: Any) -> Any:
    if chunked.num_chunks == 1:
        return chunked.chunk(0)
    if chunked.num_chunks == 0:
        return pa.nulls(0, chunked.type)
    if pa.types.is_dictionary(chunked.type):  # together they may outgrow the type of the indices
        return _in_one_piece(pa.chunked_array(each.dictionary_decode() for each in chunked.chunks))
    return pa.concat_arrays(chunked.cast(_widened(chunked.type)).chunks)


def _missing(array: Any) -> NDArray[np.bool_]:
    if not array.null_count:
        return np.zeros(len(array), bool)
    return array.is_null().to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]


def _content(kind: Any) -> Content | None:
    if str(kind) in _BINARY or pa.types.is_fixed_size_binary(kind):
        return None if pa.types.is_decimal(kind) else "bytes"
    return "text" if str(kind) in _TEXT else None


def _is_dense(kind: Any) -> bool:
    """Whether its values are numbers or times in one shape, and so make one NumPy array."""
    if isinstance(kind, pa.BaseExtensionType):
        return _is_dense(kind.storage_type)
    if pa.types.is_dictionary(kind) or pa.types.is_fixed_size_list(kind):
        return _is_dense(kind.value_type)
    tests = ("integer", "floating", "boolean", "date", "timestamp", "duration")
    return any(getattr(pa.types, "is_" + test)(kind) for test in tests)


def _holds_numbers(kind: Any) -> bool:
    return _is_dense(kind) or (is_list(kind) and _holds_numbers(kind.value_type))


def _dense(array: Any, gaps: Gaps) -> NDArray[Any]:
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        stored = _dense(array.storage, gaps).reshape(len(array), *kind.shape)
        return stored.transpose(
            0, *(axis + 1 for axis in kind.permutation or range(len(kind.shape)))
        )
    if isinstance(kind, pa.BaseExtensionType):
        return _dense(array.storage, gaps)
    if pa.types.is_dictionary(kind):
        return _dense(array.dictionary_decode(), gaps)
    if pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        items = array.values.slice(array.offset * size, len(array) * size)
        if array.null_count:  # each item of a missing list is missing
            items = items.take(pa.array(np.arange(len(items)), mask=_missing(array).repeat(size)))
        flat = _dense(items, gaps.of_items(lambda item: item // size))
        return flat.reshape(len(array), size, *flat.shape[1:])
    if not array.null_count:
        return array.to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]
    # The same values without their mask, since pyarrow would turn integers with nulls into floats.
    unmasked = pa.Array.from_buffers(kind, len(array), [None, array.buffers()[1]], 0, array.offset)
    return gaps.filled(unmasked.to_numpy(zero_copy_only=False), _missing(array))


def _strings(array: Any, gaps: Gaps) -> Ragged:
    content: Content = _content(array.type) or "bytes"
    array = array.cast(_widened(array.type))
    if (filler := gaps.text(str if content == "text" else bytes)) is not None:
        array = array.fill_null(filler)
    _, offsets, data = array.buffers()
    edges = np.zeros(1, np.int64)
    if len(array):
        edges = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    ends = np.where(_missing(array), -1, edges[1:]) if array.null_count else edges[1:]
    return Ragged(data or b"", edges[:-1], ends, content)


def _categories(array: Any, gaps: Gaps) -> Any:
    """Rows point into the dictionary's text, which is not copied."""
    if gaps.named or not _content(array.type.value_type) or not len(array.dictionary):
        return column(array.dictionary_decode(), gaps)
    known = _strings(array.dictionary, gaps)
    codes = array.indices.fill_null(0).to_numpy()
    ends = np.where(_missing(array.indices), -1, known.ends[codes])
    return Ragged(known.data, known.starts[codes], ends, known.content)


def _items(array: Any, gaps: Gaps) -> tuple[Any, NDArray[np.int64], NDArray[np.int64], Gaps]:
    """The items of lists, where each list starts and ends among them, and the items' gaps."""
    lengths = array.value_lengths().fill_null(0).to_numpy()
    ends = np.cumsum(lengths, dtype=np.int64)
    item_gaps = gaps.of_items(lambda item: int(np.searchsorted(ends, item, "right")))
    return array.flatten(), ends - lengths, np.where(_missing(array), -1, ends), item_gaps


def _arrays(array: Any, gaps: Gaps) -> list[Any]:
    """Lists of lists of numbers: an array for each row that has a shape, and otherwise a list."""
    items, starts, ends, item_gaps = _items(array, gaps)
    inner = _dense(items, item_gaps) if _is_dense(items.type) else _arrays(items, item_gaps)
    spans = zip(starts.tolist(), ends.tolist(), strict=True)
    empty = _no_rows(items, item_gaps)
    return [None if end < 0 else _stacked(inner[start:end], empty) for start, end in spans]


def _no_rows(array: Any, gaps: Gaps) -> NDArray[Any]:
    """An empty array with the dtype and the rank of rows that have a shape."""
    if _is_dense(array.type):
        return _dense(array[:0], gaps)
    return _no_rows(array.flatten(), gaps)[None][:0]


def _stacked(parts: Any, empty: NDArray[Any]) -> Any:
    if isinstance(parts, np.ndarray):
        return parts
    if not parts:
        return empty
    arrays = all(isinstance(part, np.ndarray) for part in parts)
    alike = arrays and all(a.shape == b.shape for a, b in itertools.pairwise(parts))
    return np.stack(parts) if alike else parts
