"""Parquet files as a stream of Python values."""

from collections.abc import Iterator, Sequence
from typing import Any

from sdbs import _storage
from sdbs._errors import CorruptDataError
from sdbs._readers import parquet_file, storage
from sdbs._storage import DEFAULT, File, Options
from sdbs._tables.python_values import PythonValues

_MOST_ROWS_AT_ONCE = 1024
_MOST_BYTES_AHEAD = 128 << 20  # of a remote file; a larger row group is fetched as it is read
_REMOTE_BUFFER_BYTES = 4 << 20

_Rows = Iterator[list[dict[str, Any]]]


def rows(
    path: str, *, columns: Sequence[str] | None, compression: str | None, options: Options = DEFAULT
) -> _Rows:
    file = _storage.look_up_file(path, options)
    if file and not parquet_file.is_packed(file, compression):
        with parquet_file.opened(file) as source:
            yield from _rows_of(path, file, source, columns)
    else:
        with parquet_file.unpacked(file or path, compression, options) as source:
            yield from _rows_of(path, None, source, columns)


def _rows_of(path: str, file: File | None, source: Any, columns: Sequence[str] | None) -> _Rows:
    if not (metadata := parquet_file.footer(path, source)):
        return
    remote = file is not None and file.remote
    with parquet_file.reporting_damage(path, "in its footer"):
        # Without a buffer, a whole row group would be read at once.
        buffer_size = _REMOTE_BUFFER_BYTES if remote else storage.BLOCK_BYTES
        parquet = parquet_file.reader(source, metadata, buffer_size=buffer_size)
        names = parquet.schema_arrow.names
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    parquet_file.check_columns(path, names, columns)
    first, values = 1, PythonValues()
    for index, group in enumerate(groups):
        with parquet_file.reporting_damage(path, f"rows {first} to {first + group.num_rows - 1}"):
            if file and remote:
                source.expect(_ranges_ahead(groups[index : index + 3], columns, file.size))
            parquet_file.warn_of_far_dates(path, source, metadata, [index], columns)
            for batch in _batches(parquet, index, columns):
                parquet_file.check_unchanged(file, source)
                yield values.rows(batch)
        first += group.num_rows


def _ranges_ahead(
    groups: list[Any], columns: Sequence[str] | None, size: int
) -> Iterator[tuple[int, int]]:
    total = 0
    for group in groups:
        ranges = parquet_file.stored_ranges(group, columns, size)
        total += sum(stop - start for start, stop in ranges)
        if total > _MOST_BYTES_AHEAD:
            return
        yield from ranges


def _batches(parquet: Any, index: int, columns: Sequence[str] | None) -> Iterator[Any]:
    group = parquet.metadata.row_group(index)
    size = 4 * storage.BLOCK_BYTES * group.num_rows // max(1, group.total_byte_size)
    size = min(max(1, size), _MOST_ROWS_AT_ONCE)
    count = 0
    for batch in parquet.iter_batches(size, [index], columns, use_threads=False):
        batch.validate(full=True)
        count += batch.num_rows
        # To pyarrow, "a.b" also names the field b of a column a.
        yield batch.select(list(columns)) if columns else batch
    if count != group.num_rows:
        raise CorruptDataError(f"{count} of these rows are there")
