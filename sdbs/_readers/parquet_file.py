"""Opens a Parquet file with pyarrow, and fetches from a remote one only what will be read."""

import collections
import contextlib
import os
import reprlib
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sdbs import _optional, _storage
from sdbs._errors import CorruptDataError
from sdbs._readers import storage
from sdbs._storage import File, Options, local, urls

_MAGIC = b"PAR1"
_TRAILER_BYTES = 8  # the footer's length, and the magic
_GAP_SHARE = 32  # two ranges are fetched as one if the gap is no more than this part of them


def library(module: str = "pyarrow.parquet") -> Any:
    return _optional.load(module, needed_for="reading Parquet", extra="parquet")


def column_names(columns: Any) -> tuple[str, ...]:
    listed = isinstance(columns, Iterable) and not isinstance(columns, str)
    names = list(columns) if listed else []
    if not listed or not all(isinstance(name, str) for name in names):
        raise TypeError(f"columns must be a list of names, not {reprlib.repr(columns)}")
    if not names:
        raise ValueError("columns is empty: name some, or pass None for all")
    return tuple(dict.fromkeys(map(str, names)))


def check_columns(path: str, names: list[str], columns: Sequence[str] | None) -> None:
    """pyarrow would quietly leave out a missing column, and all but one of a name."""
    counts = collections.Counter(names)
    for column in columns or names:
        if counts[column] == 0:
            listing = ", ".join(map(reprlib.repr, names[:50])) + ", ..." * (len(names) > 50)
            raise ValueError(f"{urls.unsigned(path)} has no column {column!r}, only {listing}")
        if counts[column] > 1:
            raise ValueError(
                f"{urls.unsigned(path)} has {counts[column]} columns named {column!r}, and a dict "
                "holds only one: rename them, or pass columns= without that name"
            )


@contextlib.contextmanager
def reporting_damage(path: str, place: str) -> Iterator[None]:
    arrow_error = library("pyarrow").ArrowException
    try:
        yield
    except (arrow_error, CorruptDataError, OSError, UnicodeError, OverflowError) as error:
        # pyarrow's decoders raise OSError too, but with neither a number nor a subclass.
        if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
            raise
        raise storage.damaged(path, place, error) from error


def is_packed(file: File, compression: str | None) -> bool:
    """People name a file "a.parquet.gz" for the compression of its pages, too."""
    if storage.compression_of(file.path, compression) is None:
        return False
    return _storage.read(file, 0, len(_MAGIC)) != _MAGIC


@contextlib.contextmanager
def opened(file: File) -> Iterator[Any]:
    """What pyarrow reads. Damage that comes from a change to the file is reported as that."""
    if file.remote:
        with _storage.open_file(file) as remote:
            yield remote
        return
    with library("pyarrow").OSFile(os.fsencode(file.path)) as source:
        try:
            yield source
        except CorruptDataError:
            check_unchanged(file, source)
            raise


def check_unchanged(file: File | None, source: Any) -> None:
    if file and not file.remote:
        try:
            status = os.fstat(source.fileno())
        except AttributeError:  # which an older pyarrow's `fileno` raises
            status = os.stat(file.path)
        local.check(file.path, status, file.size, file.version)


@contextlib.contextmanager
def unpacked(file: File | str, compression: str | None, options: Options) -> Iterator[Any]:
    """A temporary copy, of a file that can only be read from start to end."""
    with tempfile.TemporaryFile() as copy:
        try:
            copy.writelines(storage.blocks(file, compression, options))
        except CorruptDataError as error:
            path = file if isinstance(file, str) else file.path
            raise storage.damaged(path, f"byte {copy.tell()}", error) from error.__cause__
        yield copy


def footer(path: str, source: Any) -> Any:
    """None for a file of no bytes. pyarrow itself would fetch 64 KiB, however small the footer."""
    if not (size := source.seek(0, os.SEEK_END)):
        return None
    with reporting_damage(path, "in its footer"):
        source.seek(max(0, size - _TRAILER_BYTES))
        tail = source.read(_TRAILER_BYTES)
        length = int.from_bytes(tail[:4], "little")
        if tail[4:] == _MAGIC and length <= size - _TRAILER_BYTES:
            source.seek(size - _TRAILER_BYTES - length)
            tail = source.read(length) + tail
        return library().read_metadata(library("pyarrow").BufferReader(_MAGIC + tail))


def reader(source: Any, metadata: Any, *, buffer_size: int = 0) -> Any:
    return library().ParquetFile(
        source,
        metadata=metadata,
        buffer_size=buffer_size,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def _is_chosen(leaf: str, columns: Sequence[str] | None) -> bool:
    return columns is None or leaf in columns or any(leaf.startswith(c + ".") for c in columns)


def warn_of_far_dates(
    path: str, source: Any, metadata: Any, groups: list[int], columns: Sequence[str] | None
) -> None:
    """pyarrow reads Spark's INT96 times as nanoseconds, which wrap around without a word."""
    leaves = (leaf.path for leaf in metadata.schema if leaf.physical_type == "INT96")
    if not (names := [leaf for leaf in leaves if _is_chosen(leaf, columns)]):
        return
    coarse = library().ParquetFile(source, metadata=metadata, coerce_int96_timestamp_unit="ms")
    for name in names:
        table = coarse.read_row_groups(groups, [name], False)
        try:
            table.cast(reader(source, metadata).read_row_groups([], [name]).schema)
        except library("pyarrow").ArrowInvalid:
            warnings.warn(
                f"column {name!r} of {urls.unsigned(path)} has INT96 times outside the years 1678 "
                "to 2261, which arrive as wrong dates: write it as TIMESTAMP_MICROS, or pass "
                "columns= without it",
                stacklevel=1,
            )


def chosen_chunks(group: Any, columns: Sequence[str] | None) -> list[Any]:
    """The column chunks of a row group that hold `columns`."""
    chunks = map(group.column, range(group.num_columns))
    return [chunk for chunk in chunks if _is_chosen(chunk.path_in_schema, columns)]


def stored_ranges(group: Any, columns: Sequence[str] | None, size: int) -> list[tuple[int, int]]:
    """Where a row group's `columns` lie in a file of `size` bytes. Neighbours are joined."""
    spans = []
    for chunk in chosen_chunks(group, columns):
        pages = (chunk.data_page_offset, chunk.dictionary_page_offset)
        start = min((page for page in pages if page and page > 0), default=0)
        spans.append((start, min(start + chunk.total_compressed_size, size)))
    joined: list[tuple[int, int]] = []
    for start, stop in sorted(spans):
        if joined and (start - joined[-1][1]) * _GAP_SHARE <= stop - start:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined
