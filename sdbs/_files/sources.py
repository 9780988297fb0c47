"""The indexed datasets of lines, JSON lines, TFRecords and tar samples."""

import codecs
import os
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from sdbs import _arguments
from sdbs._dataset import Dataset
from sdbs._files.records import RecordOpener
from sdbs._files.scanning import Format, Kind
from sdbs._files.source import file_source
from sdbs._paths import Patterns
from sdbs._readers import options_for, storage

OPS = {
    Kind.LINES: "from_lines",
    Kind.JSON_LINES: "from_jsonl",
    Kind.TFRECORDS: "from_tfrecord",
    Kind.TAR_SAMPLES: "from_tar",
}


def _source(
    kind: Kind,
    files: Patterns | Dataset,
    compression: str | None,
    storage_options: Mapping[str, Any] | None,
    index: str | os.PathLike[str] | None,
    memory: int | str | None,
    **more: Any,
) -> Dataset:
    format = Format(kind, storage.check_compression(compression), more.get("encoding", "utf-8-sig"))
    options = options_for(files, storage_options)
    folder = None if index is None else _arguments.folder("index", index)
    opener = RecordOpener(OPS[kind], format, more.get("suffixes"), folder)
    more["compression"] = format.compression
    return file_source(OPS[kind], files, opener, memory, options, more)


def encoding_name(encoding: Any) -> str:
    """Python's own spelling of it."""
    if not isinstance(encoding, str):
        raise TypeError(f"encoding must be a name such as 'utf-8', not {reprlib.repr(encoding)}")
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"encoding must be one of Python's for text, not {encoding!r}") from None
    return codecs.lookup(encoding).name


def _suffix_names(suffixes: Any) -> tuple[str, ...]:
    listed = isinstance(suffixes, Iterable) and not isinstance(suffixes, str)
    names = list(suffixes) if listed else []
    if not listed or not all(isinstance(name, str) for name in names):
        raise TypeError(
            f'suffixes must be a list such as ["jpg", "cls"], not {reprlib.repr(suffixes)}'
        )
    return tuple(sorted({name.removeprefix(".").lower() for name in names}))


def from_lines(
    files: Patterns | Dataset,
    *,
    encoding: str = "utf-8-sig",
    compression: str | None = "infer",
    storage_options: Mapping[str, Any] | None = None,
    index: str | os.PathLike[str] | None = None,
    memory: int | str | None = None,
) -> Dataset:
    """The rows of `read_lines`, in its order, but indexed: they are read where they lie.

    Each file is scanned once per machine, when it is first needed.

    Args:
        files: What `from_files` takes, or a dataset of paths that is the same in every epoch.
        encoding: Any of Python's. The default is UTF-8, with or without a byte-order mark.
        compression: As for `read_lines`. A compressed file is unpacked whole.
        storage_options: For fsspec.
        index: The folder for indexes. By default `SDBS_INDEX_DIR`, or the user's cache folder.
        memory: For chunks of compressed and remote files: bytes, or as in "4GiB".
    """
    how = compression, storage_options, index, memory
    return _source(Kind.LINES, files, *how, encoding=encoding_name(encoding))


def from_jsonl(
    files: Patterns | Dataset,
    *,
    compression: str | None = "infer",
    storage_options: Mapping[str, Any] | None = None,
    index: str | os.PathLike[str] | None = None,
    memory: int | str | None = None,
) -> Dataset:
    """The rows of `read_jsonl`, indexed. The arguments are those of `from_lines`."""
    return _source(Kind.JSON_LINES, files, compression, storage_options, index, memory)


def from_tfrecord(
    files: Patterns | Dataset,
    *,
    compression: str | None = "infer",
    storage_options: Mapping[str, Any] | None = None,
    index: str | os.PathLike[str] | None = None,
    memory: int | str | None = None,
) -> Dataset:
    """The rows of `read_tfrecord`, indexed. The arguments are those of `from_lines`."""
    return _source(Kind.TFRECORDS, files, compression, storage_options, index, memory)


def from_tar(
    files: Patterns | Dataset,
    *,
    suffixes: Iterable[str] | None = None,
    compression: str | None = "infer",
    storage_options: Mapping[str, Any] | None = None,
    index: str | os.PathLike[str] | None = None,
    memory: int | str | None = None,
) -> Dataset:
    """The samples of `read_tar`, indexed. A sample's members need not be adjacent.

    With `suffixes`, as in `["jpg", "cls"]`, other members are not read. The other arguments are
    those of `from_lines`.
    """
    names = None if suffixes is None else _suffix_names(suffixes)
    how = compression, storage_options, index, memory
    return _source(Kind.TAR_SAMPLES, files, *how, suffixes=names)
