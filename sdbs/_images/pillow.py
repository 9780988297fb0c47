"""Decodes, with Pillow, whatever libjpeg-turbo does not. The core crops and resizes the result."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdbs import _optional
from sdbs._errors import CorruptDataError


def _pillow(module: str) -> Any:
    return _optional.load(f"PIL.{module}", needed_for="decoding this picture", extra="images")


def _pixels(image: Any, upright: bool) -> NDArray[np.uint8]:
    has_16_bits = "I;16" in image.mode or (image.mode == "I" and image.format in ("PNG", "PPM"))
    if upright:
        image = _pillow("ImageOps").exif_transpose(image)
    # Pillow would clip deeper pixels to 255, which turns most such pictures white.
    if has_16_bits:
        return np.asarray(np.asarray(image) >> 8, np.uint8)
    if image.mode in ("I", "F"):
        raise ValueError("its pixels have 32 bits and no known range: scale them in a map()")
    if image.mode not in ("L", "LA", "RGB", "RGBA"):
        # Dropping a palette's transparency in one step would warn.
        image = image.convert("RGBA" if "transparency" in image.info else "RGB")
    return np.asarray(image)


def _complaint(error: Exception) -> str:
    """Pillow reports damage with errors of many classes."""
    if isinstance(error, MemoryError | ImportError):
        raise error
    return str(error) or type(error).__name__


def pixels_of_opened(image: Any, *, upright: bool) -> NDArray[np.uint8]:
    """Pillow opens lazily, so the damage in a user's own `Image` may only show here."""
    try:
        return _pixels(image, upright)
    except Exception as error:
        name = getattr(image, "filename", None) or "a picture"
        raise CorruptDataError(f"{name} cannot be loaded: {_complaint(error)}") from error


def decode(data: bytes, *, reduction: int = 1, upright: bool = False) -> NDArray[np.uint8] | str:
    """The pixels, or what is wrong with `data`."""
    pillow = _pillow("Image")
    pillow.init()
    # Pillow decodes EPS by running it, as a program, in Ghostscript.
    formats = [name for name in pillow.ID if name != "EPS"]
    try:
        with pillow.open(io.BytesIO(data), formats=formats) as image:
            if reduction > 1:
                image.draft(None, (image.width // reduction, image.height // reduction))
            return _pixels(image, upright)
    except pillow.UnidentifiedImageError:
        return f"it is in no format that Pillow knows, and starts with {data[:16]!r}"
    except Exception as error:
        return _complaint(error)
