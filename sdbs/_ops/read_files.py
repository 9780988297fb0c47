"""`sdbs.read_lines` and the other streams of records. The formats are in sdbs/_readers/."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from sdbs import _core, _origins, _paths
from sdbs._fingerprint.released import ReleasedFunction
from sdbs._graph import Context, bind
from sdbs._ops.stage import (
    Count,
    Description,
    SplitSize,
    Stage,
    Varies,
)
from sdbs._storage import Options

_MOST_FILES_SEARCHED = 100_000
_MOST_RECORDS = 2**34  # in one file: a larger number comes from the origin of another

_OPEN_AS_RELEASED = ReleasedFunction("sdbs._readers", "_open")
_FORMATS_AS_RELEASED = {
    "read_lines": ReleasedFunction("sdbs._readers.framed", "lines"),
    "read_jsonl": ReleasedFunction("sdbs._readers.framed", "json_lines"),
    "read_tfrecord": ReleasedFunction("sdbs._readers.framed", "tfrecords"),
    "read_tar": ReleasedFunction("sdbs._readers.tar", "samples"),
    "read_parquet": ReleasedFunction("sdbs._readers.parquet", "rows"),
}


class ReadFiles(Stage):
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_CONTENT
    runs_per_split = True
    keeps_position = False
    calls_python = True
    origins_only_count = False

    def __init__(
        self,
        op: str,
        open: Callable[[str], Iterator[list[Any]]],
        interleave: int,
        options: dict[str, Any],
        storage_options: Options,
    ) -> None:
        """`open(path)` yields lists of records. `options` holds all that decides what they are."""
        self._op = op
        self._open = open
        self.interleave = interleave
        self.options = options
        self.storage_options = storage_options

    @property
    def op(self) -> str:
        return self._op

    @property
    def params(self) -> dict[str, Any]:
        return {**self.options, "interleave": self.interleave}

    def order_fields(self) -> tuple[int | str, ...]:
        return (self.interleave,)

    def files(self, context: Context) -> Iterable[str]:
        paths = context.inputs()
        if all(stage.only_chooses for stage in paths):
            return ()  # their sources have listed them
        plan = bind(paths, running=True)
        return () if plan.endless else map(_paths.text, _core.Pass(plan))

    def record_of(self, context: Context, origin: int, salt: int) -> str | None:
        listing = context.inputs()
        if not all(stage.only_chooses or stage.holds_only_data for stage in listing):
            return None  # the user's functions would run again
        paths = _core.Pass(bind(listing, running=True))
        for path in itertools.islice(paths, _MOST_FILES_SEARCHED):
            if (number := _origins.number_within(salt, paths.origin, origin)) < _MOST_RECORDS:
                return f"record {number + 1} of {_paths.unsigned(_paths.text(path))}"
        return None

    def identity(self) -> dict[str, Any]:
        function = partial(_OPEN_AS_RELEASED, _FORMATS_AS_RELEASED[self.op], self.options)
        return {
            **self.options,
            "interleave": self.interleave,
            "function": function,
            "chunked": True,
            "files": True,
            "count": self.interleave,
            "kind": "expand",
            "inputs": 1,
        }

    def for_core(self, context: Context) -> Description:
        return {
            "kind": "expand",
            "function": self._open,
            "lanes": self.interleave,
            "chunked": True,
            "reads_files": True,
        }

    def split_size(self, size: SplitSize) -> SplitSize:
        return SplitSize(least=self.interleave, final=True, exact=True)
