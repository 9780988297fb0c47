"""Opens files whose chunks are decoded into tables, and loads those for the core."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sdbs import _core
from sdbs._files import pools
from sdbs._ragged import Ragged
from sdbs._storage import File


class Chunk(NamedTuple):
    rows: int
    nbytes: int  # an estimate of its size once decoded


class Loaded(NamedTuple):
    table: Any  # an element whose leaves are columns: arrays, or Ragged
    nbytes: int  # the memory that it holds


class TableFile(Protocol):
    """One opened file. It holds no descriptor, and is never pickled."""

    @property
    def chunks(self) -> Sequence[Chunk]: ...

    def load(self, chunk: int) -> Loaded:
        """Called on many threads at once, also ahead of need."""


TableFormat: TypeAlias = Callable[[Sequence[File]], Sequence[TableFile]]


class TableOpener:
    kind = "table_chunks"

    def __init__(self, op: str, format: TableFormat) -> None:
        self._op = op
        self._format = format

    def open(self, files: list[File]) -> pools.Opened:
        return TableHost(self._op, files, self._format(files))


class TableHost:
    """See sdbs_tables_host in csrc/core/files/tables.h."""

    def __init__(self, op: str, files: list[File], tables: Sequence[TableFile]) -> None:
        self.files = files
        self.rows = [sum(chunk.rows for chunk in table.chunks) for table in tables]
        self._op = op
        self._places = [(t, at) for t in tables for at, chunk in enumerate(t.chunks) if chunk.rows]
        self._threads = pools.fetch_threads(any(file.remote for file in files))
        self._memory = 0

    def start(self, memory: int) -> Any:
        self._memory = memory
        sizes = tuple(file.chunks[at] for file, at in self._places)
        return _core.open_table_chunks(self, sizes, memory, self._threads)

    def load(self, chunk: int) -> Loaded:
        file, at = self._places[chunk]
        return file.load(at)

    def pick(self, loaded: Loaded, places: bytes) -> Any:
        rows = np.frombuffer(places, np.int64)
        return _core.map_leaves(loaded.table, lambda column, _: _copy_rows(column, rows))

    def warn(self) -> None:
        pools.warn_of_rereading(self._op, self._memory)


def _copy_rows(column: Any, rows: NDArray[np.int64]) -> Any:
    if not isinstance(column, Ragged):
        return column[rows]
    data, starts, ends, content = column.parts()
    starts, lengths = starts[rows], np.maximum(-1, ends[rows] - starts[rows])
    parts = [
        data[start : start + max(0, size)] for start, size in zip(starts, lengths, strict=True)
    ]
    new_starts = np.cumsum([0, *map(len, parts[:-1])])
    return Ragged(np.concatenate(parts), new_starts, new_starts + lengths, content)
