"""`Dataset.pack`."""

import copy
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sdbs import _arguments, _core
from sdbs._graph import Context, Graph
from sdbs._ops.from_tokens import integer_dtype
from sdbs._ops.stage import Count, Description, SplitSize, Stage, Varies, no_files
from sdbs._process_local import ProcessLocal
from sdbs._sequences import fields, planning
from sdbs._sequences.stored import Latest

_DOCUMENTS_IN_A_SPLIT = 4096  # so that few rows are padded because a split ended


class Pack(Stage):
    op = "pack"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_CONTENT
    keeps_position = False
    files = no_files
    has_rows_at_hand = True

    def __init__(
        self,
        length: int,
        mode: str,
        separator: int | None,
        pad: Any,
        add: tuple[str, ...],
        dtype: np.dtype[Any],
        streams: bool,
    ) -> None:
        self.length = length
        self.mode = mode
        self.separator = separator
        self.pad = pad
        self.add = add
        self.dtype = dtype
        self.streams = streams
        self._measures = False
        self._latest = ProcessLocal(Latest)

    @property
    def params(self) -> dict[str, Any]:
        return {
            "length": self.length,
            "mode": self.mode,
            "separator": self.separator,
            "pad": self.pad,
            "add": self.add,
            "dtype": self.dtype.name,
        }

    def arguments(self) -> str:
        return str(self.length) + (f", mode={self.mode!r}" if self.mode != "split" else "")

    @property
    def runs_per_split(self) -> bool:
        return self.streams

    def split_size(self, size: SplitSize) -> SplitSize:
        least = max(size.least, _DOCUMENTS_IN_A_SPLIT * size.per_element)
        return size._replace(least=least, final=True)

    @property
    def repeated_by_ranks(self) -> bool:
        return self.streams

    def order_fields(self) -> tuple[int | str, ...]:
        return self.length, self.mode, str(self.separator), int(self.streams)

    def identity(self) -> dict[str, Any]:
        return {**self.params, "streams": self.streams}

    def _measurer(self) -> Stage:
        measurer = copy.copy(self)
        measurer._measures = True
        return measurer

    def _plan(self, context: Context) -> Any:
        whole = self.mode == "whole"
        return planning.get_plan(
            context,
            self._latest.get(),
            ("pack", self.separator, whole and self.length),
            self._measurer,
            lambda lengths: _core.plan_packing(lengths, self.length, whole),
        )

    def for_core(self, context: Context) -> Description:
        has_plan = not (self.streams or self._measures)
        unsized = has_plan and not planning.is_needed(context)
        separates = self.separator is not None
        return {
            "kind": "pack",
            "length": self.length,
            "whole": self.mode == "whole",
            "separates": separates,
            "separator": self.separator or 0,
            "adds_labels": "labels" in self.add,
            "tidy": fields.tidy,
            "describe": fields.PackedRow(self.pad, self.add, self.dtype, separates),
            "streams": self.streams,
            "measures": self._measures,
            "plan": self._plan(context) if has_plan and not unsized else None,
            "unsized": unsized,
        }


def _added(add: Any) -> tuple[str, ...]:
    names = [add] if isinstance(add, str) else [] if add is None else add
    if not isinstance(names, Iterable):
        raise TypeError(f"add must be names among {fields.ADDED}, not {reprlib.repr(add)}")
    names = list(names)
    for name in names:
        _arguments.choice("each name in add", name, fields.ADDED)
    return tuple(name for name in fields.ADDED if name in names)


def _check_room(
    dtype: np.dtype[Any], length: int, separator: int | None, add: tuple[str, ...]
) -> None:
    extremes = {"labels": fields.IGNORED_LABEL, "position_ids": length - 1, "segment_ids": length}
    needed = {"the separator": separator or 0, **{name: extremes[name] for name in add}}
    for name, value in needed.items():
        if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            raise ValueError(
                f"dtype {dtype} cannot hold {value}, for {name}: pack with a wider, signed dtype"
            )


def pack_stage(
    graph: Graph, length: Any, mode: Any, separator: Any, pad: Any, add: Any, dtype: Any
) -> Pack:
    length = _arguments.integer("length", length, 1, _core.MAX_PACK_LENGTH)
    _arguments.choice("mode", mode, ("split", "whole"))
    if separator is not None:
        separator = _arguments.integer("separator", separator)
    pad = _arguments.pad(pad)
    values = pad.values() if isinstance(pad, Mapping) else [pad]
    if any(value is None or isinstance(value, tuple | Mapping) for value in values):
        raise TypeError(f"pad must be a number, or a dict with one per field, not {pad!r}")
    add, dtype = _added(add), integer_dtype(dtype)
    _check_room(dtype, length, separator, add)
    return Pack(length, mode, separator, pad, add, dtype, streams=not planning.can_plan(graph))
