"""Writes pixels as a PNG, so that showing pictures needs no other package."""

import struct
import zlib

import numpy as np
from numpy.typing import NDArray

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels


def _chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def encode(pixels: NDArray[np.uint8]) -> bytes:
    """`pixels` has height, width and channels."""
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, _COLOUR_TYPES[channels], 0, 0, 0)
    # Filter 2 stores each row as its difference from the one above, which compresses better.
    rows = np.diff(pixels.reshape(height, -1), axis=0, prepend=np.uint8(0))
    data = zlib.compress(np.insert(rows, 0, 2, axis=1).tobytes())
    chunks = _chunk(b"IHDR", header), _chunk(b"IDAT", data), _chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)
