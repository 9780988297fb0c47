"""`Dataset.bucket`."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdbs import _arguments, _core
from sdbs._graph import Context, Graph
from sdbs._ops.stage import Count, Description, SplitSize, Stage, Varies, no_files
from sdbs._process_local import ProcessLocal
from sdbs._sequences import columns, fields, planning
from sdbs._sequences.stored import Latest, Words

_ROWS_IN_A_SPLIT = 16_384  # so that few batches are short because a split ended


class Bucket(Stage):
    op = "bucket"
    inputs = 1
    varies_by_epoch = Varies.ORDER
    changes_count = Count.BY_CONTENT
    keeps_position = False
    files = no_files
    gathers = True

    def __init__(
        self,
        budget: tuple[int, int | None, int],
        lengths: NDArray[np.int64] | None,
        pad: Any,
        seed: int,
        streams: bool,
    ) -> None:
        self.max_tokens, self.max_rows, self.multiple = budget
        self.lengths = lengths
        self.pad = pad
        self.seed = seed
        self.streams = streams
        self._digest = "" if lengths is None else columns.digest(lengths)
        self._measures = False
        self._latest = ProcessLocal(Latest)

    @property
    def params(self) -> dict[str, Any]:
        return {
            "max_tokens": self.max_tokens,
            "lengths": self.lengths,
            "max_rows": self.max_rows,
            "multiple": self.multiple,
            "pad": self.pad,
            "seed": self.seed,
        }

    def arguments(self) -> str:
        return str(self.max_tokens)

    @property
    def runs_per_split(self) -> bool:
        return self.streams

    def split_size(self, size: SplitSize) -> SplitSize:
        return size._replace(least=max(size.least, _ROWS_IN_A_SPLIT * size.per_element), final=True)

    @property
    def repeated_by_ranks(self) -> bool:
        return self.streams

    @property
    def _budget(self) -> tuple[int, int, int]:
        return self.max_tokens, self.max_rows or self.max_tokens, self.multiple

    def order_fields(self) -> tuple[int | str, ...]:
        return *self._budget, self.seed, self._digest[:16] or int(self.streams)

    def identity(self) -> dict[str, Any]:
        return {**self.params, "lengths": self._digest, "streams": self.streams}

    def _make_plan(self, lengths: Iterable[Any]) -> Words:
        return _core.plan_buckets(lengths, *self._budget)

    def _measurer(self) -> Stage:
        measurer = copy.copy(self)
        measurer._measures = True
        return measurer

    def _plan(self, context: Context) -> Words | None:
        if self.lengths is not None:
            return self._latest.get().get((), partial(self._make_plan, [self.lengths]))
        if not planning.is_needed(context):
            return None
        own = "bucket", self._budget
        return planning.get_plan(context, self._latest.get(), own, self._measurer, self._make_plan)

    def for_core(self, context: Context) -> Description:
        has_plan = not (self.streams or self._measures)
        plan = self._plan(context) if has_plan else None
        return {
            "kind": "bucket",
            **dict(zip(("max_tokens", "max_rows", "multiple"), self._budget, strict=True)),
            "seed": self.seed,
            "tidy": fields.with_arrays,
            "pads": partial(fields.bucket_pads, self.pad),
            "streams": self.streams,
            "measures": self._measures,
            "lengths": self.lengths,
            "plan": plan,
            "unsized": has_plan and plan is None,
        }


def bucket_stage(
    graph: Graph, max_tokens: Any, lengths: Any, max_rows: Any, multiple: Any, pad: Any, seed: Any
) -> Bucket:
    max_tokens = _arguments.integer("max_tokens", max_tokens, least=1)
    max_rows = None if max_rows is None else _arguments.integer("max_rows", max_rows, least=1)
    multiple = _arguments.integer("multiple", multiple, least=1)
    if multiple > max_tokens:
        raise ValueError(f"no row padded to multiple={multiple} fits in max_tokens={max_tokens}")
    if pad is None:
        raise TypeError("pad must be the value to fill with, as in pad=0, not None")
    if lengths is not None:
        lengths = columns.numbers("lengths", lengths, "iu", "integers").astype(np.int64)
        if len(lengths) and lengths.min() < 0:
            raise ValueError(f"row {lengths.argmin()} has the negative length {lengths.min()}")
        lengths.flags.writeable = False
        columns.check_in_place(graph, "bucket(lengths=...)", "a length")
    streams = lengths is None and not planning.can_plan(graph)
    budget = max_tokens, max_rows, multiple
    return Bucket(budget, lengths, _arguments.pad(pad), _arguments.seed(seed), streams)
