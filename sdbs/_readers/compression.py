"""Decompresses a file's blocks."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from sdbs import _optional
from sdbs._errors import CorruptDataError


class _Inflater:
    """zlib's decompressor, with the interface of the others."""

    def __init__(self, window_bits: int) -> None:
        import zlib

        self._state = zlib.decompressobj(window_bits)
        self._error_type = zlib.error
        self._failure: Exception | None = None
        self.needs_input = True
        self.eof = False
        self.unused_data = b""

    def decompress(self, data: bytes, most: int) -> bytes:
        if self._failure:
            raise self._failure
        data = self._state.unconsumed_tail + data
        before = self._state.copy()
        try:
            block = self._state.decompress(data, most)
        except self._error_type as error:
            self._failure, self.needs_input = error, False
            return self._before_damage(before, data)
        self.eof, self.unused_data = self._state.eof, self._state.unused_data
        self.needs_input = len(block) < most and not self._state.unconsumed_tail
        return block

    def _before_damage(self, state: Any, data: bytes) -> bytes:
        """A call that fails returns nothing, so this goes over its data again, byte by byte."""
        pieces = []
        try:
            for at in range(len(data)):
                pieces.append(state.decompress(data[at : at + 1]))
        except self._error_type:
            pass
        return b"".join(pieces)


def _library(compression: str) -> tuple[Callable[[], Any], type[Exception]]:
    """What makes a decompressor, and its error. Python can be built without any of these."""
    if compression in ("gzip", "zlib"):
        import zlib

        bits = zlib.MAX_WBITS + (16 if compression == "gzip" else 0)
        return lambda: _Inflater(bits), zlib.error
    if compression == "bz2":
        import bz2

        return bz2.BZ2Decompressor, OSError
    if compression == "xz":
        import lzma

        return lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ), lzma.LZMAError
    name = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    zstd = _optional.load(name, needed_for="reading zstd", extra="zstd")
    window = zstd.DecompressionParameter.window_log_max
    options = {window: window.bounds()[1]}  # large dumps are made with `zstd --long=31`
    return lambda: zstd.ZstdDecompressor(options=options), zstd.ZstdError


def decompressed(stored: Iterator[bytes], compression: str, block_bytes: int) -> Iterator[bytes]:
    """Streams may follow one another. bz2.open and lzma.open would end quietly at a damaged one."""
    if not (data := next(stored, b"")):
        return
    new_decompressor, library_error = _library(compression)
    advice = " (if it is not compressed so, pass compression=)"
    while True:
        decompressor = new_decompressor()
        while not decompressor.eof:
            if decompressor.needs_input and not (data := data or next(stored, b"")):
                raise CorruptDataError(f"the {compression} data is cut off")
            try:
                block = decompressor.decompress(data, block_bytes)
            except library_error as error:
                raise CorruptDataError(f"bad {compression} data: {error}{advice}") from error
            data = b""
            if block:
                advice = ""
                yield block
        data = decompressor.unused_data
        while not (data := data.lstrip(b"\0")):  # as bsdtar pads what it writes to a pipe
            if not (data := next(stored, b"")):
                return
