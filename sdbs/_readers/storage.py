"""The content of a local or remote file, and the report of where it is damaged."""

import os
from collections.abc import Generator
from contextlib import closing
from typing import Any

from sdbs import _arguments, _storage
from sdbs._errors import CorruptDataError, FileChangedError
from sdbs._readers.compression import decompressed
from sdbs._storage import DEFAULT, File, Options, urls

COMPRESSIONS = ("infer", None, "gzip", "zlib", "bz2", "xz", "zstd")
BLOCK_BYTES = 256 * 1024

# A decompressor takes the GIL back after each call, which is slow while other files are parsed.
_BLOCKS_PER_CALL = 4
_TENSORFLOW_SPELLINGS = {"GZIP": "gzip", "ZLIB": "zlib", "": None}
_BY_SUFFIX = {
    **dict.fromkeys([".gz", ".tgz", ".gzip"], "gzip"),
    **dict.fromkeys([".zz", ".zlib"], "zlib"),
    **dict.fromkeys([".bz2", ".tbz2"], "bz2"),
    **dict.fromkeys([".xz", ".txz"], "xz"),
    **dict.fromkeys([".zst", ".zstd", ".tzst"], "zstd"),
}


def damaged(path: str, place: str, problem: object) -> CorruptDataError:
    if isinstance(problem, FileChangedError):
        return FileChangedError(*problem.args)
    return CorruptDataError(f"{urls.unsigned(path)}, {place}: {problem}")


def check_compression(compression: Any) -> str | None:
    """The user's argument, in the spelling of `COMPRESSIONS`."""
    if isinstance(compression, str):
        compression = _TENSORFLOW_SPELLINGS.get(compression, compression)
    _arguments.choice("compression", compression, COMPRESSIONS)
    return None if compression is None else str(compression)


def compression_of(path: str, compression: str | None) -> str | None:
    if compression != "infer":
        return compression
    return _BY_SUFFIX.get(os.path.splitext(urls.file_name(path))[1].lower())


def blocks(
    file: str | File, compression: str | None, options: Options = DEFAULT
) -> Generator[bytes, None, None]:
    """The file's content. Damage raises after the bytes before it, and leaves the place unsaid."""
    compression = compression_of(file if isinstance(file, str) else file.path, compression)
    with closing(_storage.stream(file, options, BLOCK_BYTES)) as stored:
        if compression is None:
            yield from stored
        else:
            yield from decompressed(stored, compression, _BLOCKS_PER_CALL * BLOCK_BYTES)
