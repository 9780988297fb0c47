"""Which fields a packed row has, and what pads each field of `pack` and `bucket`.

The core asks these once for each kind of element, and otherwise only about an odd one.
"""

import reprlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sdbs import _core
from sdbs._padding import padding_item

IGNORED_LABEL = -100
ADDED = ("labels", "position_ids", "segment_ids")

Fields: TypeAlias = dict[str, NDArray[Any]]


def _as_array(value: Any, name: str) -> NDArray[Any]:
    if isinstance(value, list) or hasattr(value, "__array__"):
        try:
            array = np.asarray(value)
        except ValueError:  # a ragged list
            array = np.empty((), object)
        if array.ndim == 1 and (array.dtype.kind in "biuf" or not array.size):
            return np.ascontiguousarray(array, array.dtype.newbyteorder("=") if array.size else int)
    shape = getattr(value, "shape", ())
    found = f"an array of shape {tuple(shape)}" if len(shape) > 1 else reprlib.repr(value)
    if name != "the element":
        cure = "drop that field in a map before pack()"
    elif isinstance(value, str | bytes):
        cure = "tokenise it first"
    else:
        cure = "give it the token ids, or a dict of fields of one length"
    raise TypeError(f"pack() takes 1-D arrays or lists of numbers, and {name} is {found}: {cure}")


def tidy(element: Any) -> Fields:
    """A document as arrays that lie in one piece, without an attention mask."""
    if not isinstance(element, Mapping):
        return {"input_ids": _as_array(element, "the element")}
    fields = {name: _as_array(value, f"field {name!r}") for name, value in element.items()}
    lengths = {len(array): name for name, array in fields.items()}
    if len(lengths) > 1:
        listed = " and ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise ValueError(
            f"pack() needs the fields of a document to be of one length, but {listed}: drop a "
            "field that does not have a value for each token"
        )
    if not (fields.pop("attention_mask", np.ones(1)) == 1).all():
        raise ValueError(
            "this document's attention_mask is not all ones, so pack() would train on its "
            "padding: tokenise without padding"
        )
    if not fields:
        raise ValueError(f"pack() finds no field to pack in {reprlib.repr(element)}")
    return fields


def pads_by_name(pad: Any, names: list[Any], arrays: list[Any]) -> dict[Any, Any]:
    """The pad value of each of `names`, of which `arrays` are those that can be padded."""
    pads = {name: IGNORED_LABEL if name == "labels" else 0 for name in names}
    if isinstance(pad, Mapping):
        if unknown := [name for name in pad if name not in pads]:
            raise ValueError(f"pad has a value for {unknown[0]!r}, but the fields are {names}")
        return {**pads, **pad}
    # A single value is for the ids. In a mask it would be wrong.
    ids = ["input_ids"] if "input_ids" in pads else [name for name in arrays if name != "labels"]
    if pad and len(ids) > 1:
        raise ValueError(
            f"pad={pad!r} would fill both {ids[0]!r} and {ids[1]!r}, which is wrong for a mask: "
            f"give one value per field, as in pad={{{ids[0]!r}: {pad!r}}}"
        )
    return {**pads, **dict.fromkeys(ids, pad)}


def with_arrays(element: Any) -> Any:
    """The same, with a plain array for each leaf that a batch would make an array of."""

    def convert(leaf: Any, field: str) -> Any:
        if not (isinstance(leaf, list) or (hasattr(leaf, "__array__") and hasattr(leaf, "shape"))):
            return leaf
        try:
            array = np.asarray(leaf)
        except ValueError:  # a ragged list
            return leaf
        is_numbers = array.dtype.kind in "biufc" and (array.size or not isinstance(leaf, list))
        return array.astype(array.dtype.newbyteorder("="), copy=False) if is_numbers else leaf

    return _core.map_leaves(element, convert)


def bucket_pads(pad: Any, element: Any) -> Any:
    """What `batch` would take as `pad` for elements like this one."""
    if not isinstance(element, Mapping) or isinstance(pad, tuple):
        return pad
    arrays = [
        name
        for name, value in element.items()
        if isinstance(value, list | tuple | Mapping) or getattr(value, "ndim", 0) > 0
    ]
    return pads_by_name(pad, list(element), arrays)


class PackedRow:
    """Describes a packed row as a dict of arrays, each of which holds its field's pad value."""

    def __init__(
        self, pad: Any, add: tuple[str, ...], dtype: np.dtype[Any], separates: bool
    ) -> None:
        self._pad, self._add, self._dtype, self._separates = pad, add, dtype, separates
        self._first: list[dict[str, str]] = []

    def _check(self, fields: Fields) -> None:
        for name, array in fields.items():
            if not isinstance(name, str) or not name.isprintable():
                raise TypeError(f"pack() needs fields that are named by text, not {name!r}")
            if name in self._add and name != "labels":
                raise ValueError(
                    f"this document has {name} already: drop that field, or leave it out of add="
                )
            if array.itemsize > 8 or (
                name in ("input_ids", "labels") and array.dtype.kind not in "iu"
            ):
                raise TypeError(
                    f"pack() cannot take {name} of dtype {array.dtype}: convert them to integers"
                )
        labels_from_ids = "labels" in self._add and "labels" not in fields
        if "input_ids" not in fields and (self._separates or labels_from_ids):
            asked = "a separator" if self._separates else "labels"
            raise ValueError(
                f"pack() needs a field named input_ids to add {asked}, and this document has "
                f"{list(fields)}: rename the field of ids"
            )

    def __call__(self, element: Any) -> Fields:
        fields = tidy(element)
        self._check(fields)
        dtypes = {
            name: self._dtype if array.dtype.kind in "iu" else array.dtype
            for name, array in fields.items()
        }
        if "labels" in self._add:
            dtypes["labels"] = self._dtype
        # In one order, whatever that of the document's own fields.
        names = sorted(dtypes, key=lambda name: (name != "input_ids", name))
        shown = {name: dtypes[name].name for name in names}
        self._first.append(shown)
        if shown != self._first[0]:
            raise ValueError(
                f"pack() needs the same fields and kinds of number in every document, but this one "
                f"would pack as {shown} and another as {self._first[0]}"
            )
        pad = self._pad
        if isinstance(pad, Mapping):
            pad = {name: value for name, value in pad.items() if name != "attention_mask"}
        pads = pads_by_name(pad, names, names)
        row = {
            name: padding_item(pads[name], dtypes[name], f"field {name!r}", None).reshape(1)
            for name in names
        }
        counted = (name for name in self._add if name != "labels")
        return {**row, **{name: np.zeros(1, self._dtype) for name in counted}}
