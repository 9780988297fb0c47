"""Opens one file of `from_tokens`: a Megatron index, an .npy array, or bare tokens."""

import io
import math
import os
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdbs import _core
from sdbs._errors import CorruptDataError

_COMPRESSED = (".gz", ".zst", ".bz2", ".xz", ".zip", ".npz")
# llm.c and nanoGPT's speed runs put 256 int32 before the tokens: a mark, a version and a count.
_HEADER_BYTES = 1024
_HEADER_DTYPES: dict[tuple[int, int], np.dtype[Any]] = {
    (20240520, 1): np.dtype("u2"),
    (20240801, 7): np.dtype("u4"),
}
_SCANNED_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class TokenFile:
    path: str
    tokens: NDArray[Any]  # mapped, and flat
    index: NDArray[np.uint8] | None = None  # Megatron's
    documents: int = 0  # in that
    row: int = 0  # the length of a row, if it is a table


def parts(path: str) -> list[str]:
    """The files that `path` stands for."""
    return [path, path.removesuffix(".idx") + ".bin"] if path.endswith(".idx") else [path]


def _mapped(path: str) -> NDArray[np.uint8]:
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"from_tokens maps its files, and {path} is not a regular file")
    with open(path, "rb") as file:
        return _core.map_read_only(file.fileno(), os.fstat(file.fileno()).st_size)


def _open_megatron(path: str) -> TokenFile:
    index, data = map(_mapped, parts(path))
    kind, size, documents = _core.describe_megatron(os.fsencode(path), index, len(data))
    if len(data) % size:
        raise CorruptDataError(f"{path} is damaged: its tokens do not end on a whole item")
    return TokenFile(path, data.view(f"{kind}{size}"), index, documents)


def _open_npy(path: str, data: NDArray[np.uint8]) -> TokenFile:
    header, npy = io.BytesIO(data[:65_536].tobytes()), np.lib.format
    try:
        first = npy.read_magic(header) == (1, 0)
        read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(header)
    except Exception as error:  # it parses Python source, and so fails in many ways
        raise CorruptDataError(f"{path} has a damaged .npy header: {error}") from None
    if dtype.kind not in "iu" or not dtype.isnative:
        raise ValueError(f"{path} holds {dtype}, and token ids are integers in native byte order")
    if len(shape) not in (1, 2) or (fortran_order and len(shape) == 2):
        raise ValueError(
            f"{path} has shape {shape}{' in Fortran order' * fortran_order}: from_tokens takes "
            "one axis, or rows in C order"
        )
    size, data = math.prod(shape) * dtype.itemsize, data[header.tell() :]
    if len(data) != size:
        raise CorruptDataError(
            f"{path} has {len(data):,} bytes of tokens, but its shape {shape} needs {size:,}"
        )
    return TokenFile(path, data.view(dtype), row=shape[1] if len(shape) == 2 else 0)


def _open_flat(path: str, data: NDArray[np.uint8], dtype: np.dtype[Any] | None) -> TokenFile:
    mark, version, count = struct.unpack("<iii", data[:12].tobytes().ljust(12))
    if stated := _HEADER_DTYPES.get((mark, version)):
        if len(data) != _HEADER_BYTES + count * stated.itemsize:
            raise CorruptDataError(
                f"{path} has {len(data):,} bytes, but its header says {count:,} tokens of {stated}"
            )
        return TokenFile(path, data[_HEADER_BYTES:].view(stated))
    if dtype is None:
        index = os.path.splitext(path)[0] + ".idx"
        cure = f"name its index, {index}" if os.path.isfile(index) else "pass dtype=np.uint16, say"
        raise ValueError(f"{path} does not say what its tokens' dtype is: {cure}")
    if len(data) % dtype.itemsize:
        raise CorruptDataError(
            f"{path} has {len(data):,} bytes, which is no whole number of {dtype}: it was cut "
            "off, or has another dtype"
        )
    return TokenFile(path, data.view(dtype))


def open_file(path: str, dtype: np.dtype[Any] | None) -> TokenFile:
    if path.endswith(_COMPRESSED):
        raise ValueError(f"from_tokens maps its files, and {path} is compressed: unpack it first")
    if path.endswith(".idx"):
        opened = _open_megatron(path)
    else:
        # Some corpora are bare tokens in files named .npy, so this goes by the content.
        data = _mapped(path)
        is_npy = data[:6].tobytes() == np.lib.format.MAGIC_PREFIX
        opened = _open_npy(path, data) if is_npy else _open_flat(path, data, dtype)
    if dtype is not None and opened.tokens.dtype != dtype:
        raise ValueError(
            f"{path} says that its tokens are {opened.tokens.dtype}, not {dtype}: leave out dtype="
        )
    return opened


def document_ends(tokens: NDArray[Any], separator: int) -> NDArray[np.int64]:
    """Where each document ends: after each separator, and at the end of the file."""
    ends = [
        np.flatnonzero(tokens[start : start + _SCANNED_AT_ONCE] == separator) + (start + 1)
        for start in range(0, len(tokens), _SCANNED_AT_ONCE)
    ]
    unended = len(tokens) and tokens[-1] != separator
    return np.concatenate([*ends, np.array([len(tokens)] if unended else [], np.int64)])
