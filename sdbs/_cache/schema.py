"""What the rows of one cache must share: their structure, dtypes and ranks.

A schema is JSON: a list for a tuple, an object for a mapping, words for a leaf, and null where only
None or an empty list has been seen. Its words are stored in caches, so they must not change.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

# JSON files write 1.0 as 1, and arithmetic mixes Python's numbers with NumPy's.
_ALIKE = [{"int", "float"}, {"int", "int64"}, {"float", "float64"}, {"datetime", "Timestamp"}]
_MISSING = ("NoneType", "NaTType", "NAType")  # the last two are pandas's


def describe(element: Any) -> Any:
    if type(element).__name__ in _MISSING or (type(element) is list and not element):
        return None
    if isinstance(element, tuple):
        return [describe(item) for item in element]
    if isinstance(element, Mapping):
        return {_key_text(key): describe(item) for key, item in element.items()}
    for kind in (str, bytes):
        if isinstance(element, kind):
            return kind.__name__
    if not (hasattr(element, "dtype") and hasattr(element, "ndim")):
        return type(element).__name__
    return (
        f"{_dtype_name(element)} of rank {element.ndim}" if element.ndim else _dtype_name(element)
    )


def _dtype_name(array: Any) -> str:
    if not isinstance(array.dtype, np.dtype):  # PyTorch's names are NumPy's, and it has more
        return str(array.dtype).removeprefix("torch.")
    native = array.dtype if array.dtype.isbuiltin else array.dtype.newbyteorder("=")
    return {"U": "str", "S": "bytes"}.get(native.kind) or str(native)


def _key_text(key: Any) -> str:
    return repr(key.item() if isinstance(key, np.generic) else key)


def _in_words(schema: Any) -> str:
    if isinstance(schema, list):
        return f"a tuple of {len(schema)}"
    return f"a mapping with keys {', '.join(schema)}" if isinstance(schema, dict) else str(schema)


def merge(known: Any, new: Any, field: str = "") -> Any:
    """`known`, with what `new` says of its Nones. Raises if the two disagree."""
    if known is None or new is None:
        return new if known is None else known
    if isinstance(known, list) and isinstance(new, list) and len(known) == len(new):
        return [merge(known[i], item, f"{field}[{i}]") for i, item in enumerate(new)]
    if isinstance(known, dict) and isinstance(new, dict) and known.keys() == new.keys():
        return {key: merge(item, new[key], f"{field}[{key}]") for key, item in known.items()}
    leaves = isinstance(known, str) and isinstance(new, str)
    if leaves and (known == new or {known, new} in _ALIKE):
        return known
    fix = "one dtype and rank, as np.asarray(x, dtype) does" if leaves else "the same fields"
    raise ValueError(
        f"{'field ' + field if field else 'the element'} is {_in_words(new)} in this row and "
        f"{_in_words(known)} in another of the same cache: give every row {fix} (None may stand "
        "for any value), in a map before cache()"
    )


def text(element: Any) -> bytes:
    return json.dumps(describe(element)).encode()


def admit(element: Any, stored: bytes, known: Any) -> Any:
    """`known`, with what the stored schema and `element` add to it. Raises if they disagree."""
    return merge(merge(json.loads(stored), known), describe(element))
