"""The datasets that read records from files.

A format is a function from a path to an iterator of lists of records. The engine does the rest:
interleaving, threads and sharding. A list may be empty. The engine can stop only between lists,
so each comes from about one block of the file.
"""

import functools
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from sdbs import _paths
from sdbs._dataset import Dataset
from sdbs._paths import Patterns
from sdbs._readers import framed, parquet, parquet_file, storage, tar
from sdbs._sources import from_files
from sdbs._storage import Options

_Format = Callable[..., Iterator[list[Any]]]


def _reader(
    op: str,
    read: _Format,
    files: Patterns | Dataset,
    interleave: int,
    storage_options: Mapping[str, Any] | None,
    **params: Any,
) -> Dataset:
    params["compression"] = storage.check_compression(params["compression"])
    options = options_for(files, storage_options)
    paths = files if isinstance(files, Dataset) else from_files(files, storage_options=options)
    open = functools.partial(_open, read, params, options)
    return paths._read(op, open, options, interleave=interleave, **params)


def _open(
    read: _Format, params: dict[str, Any], options: Options, path: Any
) -> Iterator[list[Any]]:
    return read(_paths.text(path), options=options, **params)


def options_for(files: Patterns | Dataset, given: Mapping[str, Any] | Options | None) -> Options:
    """Those that were given, or else those of `from_files`, if the paths are still its own."""
    stages = files._graph if given is None and isinstance(files, Dataset) else ()
    if not all(stage.only_chooses for stage in stages):  # credentials must not reach other hosts
        return Options(given)
    return Options(next((each.storage_options for each in stages if each.storage_options), given))


def read_lines(
    files: Patterns | Dataset,
    *,
    encoding: str = "utf-8-sig",
    interleave: int = 1,
    compression: str | None = "infer",
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """A stream of each file's lines, as `str`, without their LF, CRLF or CR.

    Damage raises `CorruptDataError` with the file and the line, after the lines before it.

    Args:
        files: What `from_files` takes, or a dataset of paths.
        encoding: Any of Python's. The default is UTF-8, with or without a byte-order mark.
        interleave: How many files are read in turn, one record each.
        compression: "gzip", "zlib", "bz2", "xz", "zstd" or None. "infer" goes by each name.
        storage_options: For the fsspec file system of a URL, such as `{"anon": True}`.
    """
    if not isinstance(encoding, str):
        raise TypeError(f"encoding must be a name such as 'utf-8', not {reprlib.repr(encoding)}")
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"encoding must be one of Python's for text, not {encoding!r}") from None
    return _reader(
        "read_lines",
        framed.lines,
        files,
        interleave,
        storage_options,
        encoding=encoding,
        compression=compression,
    )


def read_jsonl(
    files: Patterns | Dataset,
    *,
    interleave: int = 1,
    compression: str | None = "infer",
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """A stream of what `json.loads` gives for each line that is not blank.

    The arguments are those of `read_lines`. The files are UTF-8.
    """
    return _reader(
        "read_jsonl", framed.json_lines, files, interleave, storage_options, compression=compression
    )


def read_tfrecord(
    files: Patterns | Dataset,
    *,
    interleave: int = 1,
    compression: str | None = "infer",
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """A stream of TFRecords, as `bytes` whose checksums were verified. See `parse_example`.

    The arguments are those of `read_lines`.
    """
    return _reader(
        "read_tfrecord",
        framed.tfrecords,
        files,
        interleave,
        storage_options,
        compression=compression,
    )


def read_tar(
    files: Patterns | Dataset,
    *,
    interleave: int = 1,
    compression: str | None = "infer",
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """A stream of WebDataset samples: `{"__key__": "v1.0/a", "seg.png": b"...", "cls": b"..."}`.

    Adjacent members whose names agree up to the first dot of the base name make one sample, and
    suffixes are lower-cased. Members without a dot, hidden ones and folders are skipped. Links to
    other members are followed. A key that comes back warns: `from_tar` reads such archives.
    The arguments are those of `read_lines`.
    """
    return _reader(
        "read_tar", tar.samples, files, interleave, storage_options, compression=compression
    )


def read_parquet(
    files: Patterns | Dataset,
    *,
    columns: Iterable[str] | None = None,
    interleave: int = 1,
    compression: str | None = "infer",
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """A stream of one dict of Python values per row, with None for a null. Needs pyarrow.

    `columns` names those to read, which every file must have. The other arguments are those of
    `read_lines`; `compression` is that of a whole file, not Parquet's own.
    """
    parquet_file.library()
    names = None if columns is None else parquet_file.column_names(columns)
    return _reader(
        "read_parquet",
        parquet.rows,
        files,
        interleave,
        storage_options,
        columns=names,
        compression=compression,
    )
