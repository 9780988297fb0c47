"""What the core asks Python about a picture. csrc/core/image/load.h lists the questions."""

import os
import reprlib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from sdbs import _core
from sdbs._errors import CorruptDataError
from sdbs._images import pillow

_CHANNELS = (1,), (2,), (3,), (4,)


def jpeg_decoder() -> object | None:
    """libjpeg-turbo's, unless sdbs was built without it."""
    try:
        from sdbs._jpeg import decoder
    except ImportError:
        return None
    return decoder


def _array(value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype != np.uint8:
        raise TypeError(f"load_image takes pixels as uint8, not as {array.dtype}")
    if array.ndim == 1 or (array.size and (array.ndim == 2 or array.shape[2:] in _CHANNELS)):
        return np.ascontiguousarray(array)
    if array.ndim == 4:
        cure = "call load_image() before batch()"
    elif array.ndim == 3 and array.shape[:1] in _CHANNELS and array.size:
        cure = "move its channels last"
    else:
        cure = "there may be 1 to 4 channels, and no side of 0"
    raise ValueError(
        f"load_image takes pixels as (height, width, channels), not as {array.shape}: {cure}"
    )


def _unwrapped(value: Any) -> Any:
    """Hugging Face keeps a picture as {"bytes", "path"}, of which either may be None."""
    if isinstance(value, Mapping) and ("bytes" in value or "path" in value):
        return value.get("path") if value.get("bytes") is None else value["bytes"]
    return value


def path_in(value: Any) -> str | None:
    """The path or URL that a field's value is, if it is one."""
    value = _unwrapped(value)
    return str(os.fsdecode(value)) if isinstance(value, str | os.PathLike) else None


def _content(value: Any, exif: bool) -> Any:
    if (value := _unwrapped(value)) is None:
        raise CorruptDataError("a picture cannot be loaded: its field is None")
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if (module := sys.modules.get("PIL.Image")) and isinstance(value, module.Image):
        return pillow.pixels_of_opened(value, upright=exif)
    if isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        raise TypeError("load_image takes one picture at a time: call it before batch()")
    if hasattr(value, "__array__") and np.ndim(value):
        return _array(value)
    if isinstance(value, Mapping | tuple) and value:
        fields = list(value) if isinstance(value, Mapping) else list(range(len(value)))
        raise TypeError(f"tell load_image which field holds the picture: one of {fields}")
    raise TypeError(
        f"load_image takes a path, a URL, encoded bytes or uint8 pixels, not {reprlib.repr(value)}"
    )


def _read(path: str) -> bytes:
    from sdbs._readers import storage  # that package needs Dataset, which needs this module

    blocks, size = [], 0
    for block in storage.blocks(path, None):
        if (size := size + len(block)) > _core.MAX_ROW_BYTES:
            raise CorruptDataError(f"{path} cannot be loaded: the file is past the limit of 1 GiB")
        blocks.append(block)
    return b"".join(blocks)


def answer(value: Any, question: str, *, exif: bool) -> Any:
    if question == "path":
        return None if (path := path_in(value)) is None else os.fsencode(path)
    if question == "content":
        return _content(value, exif)
    if question == "read":
        return _read(value)
    if question == "upright":
        return pillow.decode(value, upright=True)
    return pillow.decode(value, reduction=int(question))
